// Work requests with odd arguments, and the slots that they take.
#include "verbs.h"

static struct ibv_qp *a, *b;
static struct ibv_mr *local, *remote;

static void new_pair(enum ibv_qp_type type)
{
	a = new_qp(type, new_cq(31, NULL));
	b = new_qp(type, new_cq(31, NULL));
	connect_qps(a, b);
}

// TRY has a new RC QP post a good request of 8 bytes, as the assignments change it.
#define TRY(question, opcode, assignments) \
	do { \
		struct ibv_sge sges[2] = {start_of(local, 8), start_of(local, 8)}; \
		struct ibv_send_wr wr = request(opcode, sges, remote->addr, remote->rkey); \
		new_pair(IBV_QPT_RC); \
		assignments; \
		printf("%s: %s\n", question, outcome(a, wr)); \
	} while (0)

static void ask_about_arguments(void)
{
	TRY("an empty WRITE without a key", IBV_WR_RDMA_WRITE, (wr.num_sge = 0, wr.wr.rdma.rkey = 0));
	TRY("an empty READ without a key", IBV_WR_RDMA_READ, (wr.num_sge = 0, wr.wr.rdma.rkey = 0));
	TRY("an empty SGE without a key", IBV_WR_RDMA_WRITE, (wr.num_sge = 2, sges[0] = (struct ibv_sge){0}));
	TRY("inline data without a key", IBV_WR_RDMA_WRITE, (wr.send_flags |= IBV_SEND_INLINE, sges->lkey = 0));
	TRY("too much inline data", IBV_WR_RDMA_WRITE, (wr.send_flags |= IBV_SEND_INLINE, sges->length = 33));
	TRY("an empty inline WRITE", IBV_WR_RDMA_WRITE, (wr.send_flags |= IBV_SEND_INLINE, wr.num_sge = 0));
	TRY("a fenced and solicited WRITE", IBV_WR_RDMA_WRITE, wr.send_flags |= IBV_SEND_FENCE | IBV_SEND_SOLICITED);
	TRY("a bad lkey", IBV_WR_RDMA_WRITE, sges->lkey ^= 1);
	TRY("a bad lkey, unsignaled", IBV_WR_RDMA_WRITE, (sges->lkey ^= 1, wr.send_flags = 0));
	TRY("a bad rkey", IBV_WR_RDMA_WRITE, wr.wr.rdma.rkey ^= 1);
	TRY("a READ beyond its region", IBV_WR_RDMA_READ, wr.wr.rdma.remote_addr += PAGE - 7);
	TRY("a READ into a region without local writes", IBV_WR_RDMA_READ, sges[0] = start_of(new_region(0), 8));
	TRY("a misaligned atomic", IBV_WR_ATOMIC_FETCH_AND_ADD, wr.wr.atomic.remote_addr += 4);
	TRY("an atomic of 4 bytes", IBV_WR_ATOMIC_FETCH_AND_ADD, sges->length = 4);
	TRY("an atomic of 16 bytes", IBV_WR_ATOMIC_FETCH_AND_ADD, sges->length = 16);
	TRY("a SEND longer than its receive", IBV_WR_SEND, post_receive(b, start_of(remote, 4)));
	TRY("a SEND to a receive with a bad lkey", IBV_WR_SEND, post_receive(b, (struct ibv_sge){(uintptr_t)remote->addr, 8, 0}));
	TRY("a WRITE in ERR", IBV_WR_RDMA_WRITE, move_to(a, IBV_QPS_ERR));
	TRY("a WRITE to a QP that has gone", IBV_WR_RDMA_WRITE, ibv_destroy_qp(b));
}

static struct ibv_qp_ex *new_extended_qp(uint64_t operations)
{
	struct ibv_cq *cq = new_cq(7, NULL);
	struct ibv_qp *qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {7, 7, 1, 1, 64}, .sq_sig_all = 1, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = operations});
	MUST(qp);
	connect_qps(qp, new_qp(IBV_QPT_RC, cq));
	return ibv_qp_to_qp_ex(qp);
}

static void ask_about_newer_posts(void)
{
	struct ibv_qp_ex *qp = new_extended_qp(IBV_QP_EX_WITH_RDMA_WRITE);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_INLINE;
	ibv_wr_rdma_write(qp, remote->rkey, (uintptr_t)remote->addr);
	ibv_wr_set_inline_data(qp, "inline", 7);
	MUST(!ibv_wr_complete(qp));
	printf("inline data by ibv_wr_*: %s", ibv_wc_status_str(next_completion(qp->qp_base.send_cq).status));
	printf(", %.7s\n", (char *)remote->addr);

	qp = new_extended_qp(IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
	ibv_wr_start(qp);
	ibv_wr_atomic_fetch_add(qp, remote->rkey, (uintptr_t)remote->addr + 4, 1);
	ibv_wr_set_sge(qp, local->lkey, (uintptr_t)local->addr, 8);
	MUST(!ibv_wr_complete(qp));
	printf("a misaligned atomic by ibv_wr_*: %s\n", ibv_wc_status_str(next_completion(qp->qp_base.send_cq).status));
}

static void answer_completion(const char *question, struct ibv_cq *cq)
{
	struct ibv_wc wc = next_completion(cq);
	printf("%s: %s, opcode %d, %u bytes, immediate %#x\n", question, ibv_wc_status_str(wc.status), wc.opcode, wc.byte_len,
	       wc.wc_flags & IBV_WC_WITH_IMM ? wc.imm_data : 0);
}

static void ask_about_completions(void)
{
	struct ibv_sge sge = start_of(local, 8);
	struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, &sge, remote->addr, remote->rkey);
	wr.imm_data = 0x1234;
	new_pair(IBV_QPT_RC);
	MUST(!post_receive(b, start_of(remote, 64)) && !strcmp(outcome(a, wr), "success"));
	answer_completion("the receive of a SEND", b->recv_cq);
	wr.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
	MUST(!post_receive(b, (struct ibv_sge){0}) && !strcmp(outcome(a, wr), "success"));
	answer_completion("the receive of a WRITE", b->recv_cq);
	MUST(!post(a, request(IBV_WR_RDMA_READ, &sge, remote->addr, remote->rkey)));
	answer_completion("a READ", a->send_cq);
	MUST(!post(a, request(IBV_WR_ATOMIC_CMP_AND_SWP, &sge, remote->addr, remote->rkey)));
	answer_completion("an atomic", a->send_cq);

	new_pair(IBV_QPT_UD);
	wr.opcode = IBV_WR_SEND;
	wr.wr.ud.ah = ibv_create_ah(pd, &own_address), wr.wr.ud.remote_qpn = b->qp_num, wr.wr.ud.remote_qkey = QKEY;
	MUST(!post_receive(b, start_of(remote, 64)) && !strcmp(outcome(a, wr), "success"));
	struct ibv_wc wc = next_completion(b->recv_cq);
	printf("a datagram: %u bytes, flags %#x, from its sender %d\n", wc.byte_len, wc.wc_flags, wc.src_qp == a->qp_num);
	answer_made("an AH to answer it", ibv_create_ah_from_wc(pd, &wc, remote->addr, 1));
}

static void ask_about_windows(void)
{
	struct ibv_mr *mr = new_region(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_sge sge = start_of(local, 8);
	new_pair(IBV_QPT_RC);
	MUST(mw && !ibv_bind_mw(b, mw, &(struct ibv_mw_bind){0, IBV_SEND_SIGNALED, {mr, (uintptr_t)mr->addr, 64, IBV_ACCESS_REMOTE_WRITE}}));
	answer_completion("a bind", b->send_cq);
	printf("a WRITE through the window: %s\n", outcome(a, request(IBV_WR_RDMA_WRITE, &sge, mr->addr, mw->rkey)));
	answer_errno("deregistering its region", ibv_dereg_mr(mr));
	printf("a WRITE after that: %s\n", outcome(a, request(IBV_WR_RDMA_WRITE, &sge, mr->addr, mw->rkey)));
	answer_errno("freeing the bound window", ibv_dealloc_mw(mw));
	answer_errno("deregistering its region then", ibv_dereg_mr(mr));
}

// await_unpolled waits for a CQ to hold n completions, which it tells by refusing to shrink.
// One of n - 1 must be rounded up to hold them.
static void await_unpolled(struct ibv_cq *cq, int n)
{
	int size = cq->cqe;
	while (!ibv_resize_cq(cq, n - 1))
		MUST(!ibv_resize_cq(cq, size));
}

static void fill_with_unpolled(struct ibv_send_wr wr)
{
	new_pair(IBV_QPT_RC);
	for (int i = 0; i < 7; i++)
		MUST(!post(a, wr));
	await_unpolled(a->send_cq, 7);
}

static void ask_about_slots(void)
{
	struct ibv_send_wr empty = request(IBV_WR_RDMA_WRITE, NULL, NULL, 0);
	fill_with_unpolled(empty);
	answer_errno("a post when a full queue's completions are unpolled", post(a, empty));
	fill_with_unpolled(empty);
	struct ibv_cq *cq = a->send_cq;
	MUST(!move_to(a, IBV_QPS_RESET) && !ibv_destroy_qp(a));
	printf("completions that outlast its reset and its end: %d\n", ibv_poll_cq(cq, 16, (struct ibv_wc[16]){0}));

	new_pair(IBV_QPT_RC);
	for (int i = 0; i < 7; i++)
		MUST(!post_receive(b, (struct ibv_sge){0}) && !post(a, request(IBV_WR_SEND, NULL, NULL, 0)));
	await_unpolled(b->recv_cq, 7);
	answer_errno("a receive when a full queue's completions are unpolled", post_receive(b, (struct ibv_sge){0}));

	new_pair(IBV_QPT_RC);
	empty.send_flags = 0;
	for (int i = 0; i < 6; i++)
		MUST(!post(a, empty));
	empty.opcode = IBV_WR_SEND;
	MUST(!post_receive(b, (struct ibv_sge){0}) && !post(a, empty));
	next_completion(b->recv_cq);
	MUST(!strcmp(outcome(b, request(IBV_WR_RDMA_READ, NULL, NULL, 0)), "success")); // so the ACKs have arrived
	answer_errno("a post when a full queue's requests were unsignaled", post(a, empty));
}

int main(void)
{
	open_device();
	struct ibv_qp *early = new_qp(IBV_QPT_RC, new_cq(7, NULL));
	answer_errno("a receive in RESET", post_receive(early, (struct ibv_sge){0}));
	local = new_region(RIGHTS);
	remote = new_region(RIGHTS);
	ask_about_arguments();
	ask_about_newer_posts();
	ask_about_completions();
	ask_about_windows();
	ask_about_slots();
}
