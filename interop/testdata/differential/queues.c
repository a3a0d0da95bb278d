// Creating and resizing CQs, QPs and SRQs.
#include "verbs.h"

static void try_cq(const char *question, int depth, int vector)
{
	struct ibv_cq *cq = answer_made(question, ibv_create_cq(context, depth, NULL, NULL, vector));
	MUST(!cq || !ibv_destroy_cq(cq));
}

static void try_cq_flags(const char *question, uint32_t flags)
{
	answer_made(question, ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = flags}));
}

static void ask_about_cqs(void)
{
	try_cq("a CQ of 0", 0, 0);
	try_cq("a CQ of -1", -1, 0);
	try_cq("a CQ of max_cqe", limits.max_cqe, 0);
	try_cq("a CQ of one more", limits.max_cqe + 1, 0);
	try_cq("a CQ of twice max_cqe", 2 * limits.max_cqe, 0);
	try_cq("a CQ on the last vector", 1, context->num_comp_vectors - 1);
	try_cq("a CQ beyond it", 1, context->num_comp_vectors);
	try_cq_flags("a single-threaded CQ", IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	try_cq_flags("a CQ that ignores overruns", IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
	answer_made("a CQ whose channel is another file", ibv_create_cq(context, 1, NULL, &(struct ibv_comp_channel){context, context->async_fd}, 0));
	answer_made("a CQ whose channel is closed", ibv_create_cq(context, 1, NULL, &(struct ibv_comp_channel){context, 900}, 0));

	struct ibv_cq *cq = new_cq(8, NULL);
	printf("the size of a CQ of 8: %d\n", cq->cqe);
	struct ibv_qp *qp = new_qp(IBV_QPT_RC, cq), *witness = new_qp(IBV_QPT_RC, new_cq(1, NULL));
	connect_qps(qp, witness);
	for (int i = 0; i < 3; i++)
		MUST(!post_receive(qp, (struct ibv_sge){0}) && !strcmp(outcome(witness, request(IBV_WR_SEND, NULL, NULL, 0)), "success"));
	MUST(!strcmp(outcome(witness, request(IBV_WR_RDMA_READ, NULL, NULL, 0)), "success")); // so the receives have completed
	answer_errno("resizing it to 0", ibv_resize_cq(cq, 0));
	answer_errno("resizing it to fewer than it holds", ibv_resize_cq(cq, 2));
	answer_errno("resizing it beyond max_cqe", ibv_resize_cq(cq, limits.max_cqe + 1));
	answer_errno("resizing it to what it holds", ibv_resize_cq(cq, 3));
	printf("its size then, and its completions: %d, %d\n", cq->cqe, ibv_poll_cq(cq, 8, (struct ibv_wc[8]){0}));
	answer_errno("moderating it", ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){IBV_CQ_ATTR_MODERATE, {1, 1}}));
}

static void try_qp(const char *question, enum ibv_qp_type type, struct ibv_qp_cap cap, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr config = qp_config(type, new_cq(1, NULL));
	config.cap = cap;
	config.srq = srq;
	struct ibv_qp *qp = answer_made(question, ibv_create_qp(pd, &config));
	MUST(!qp || !ibv_destroy_qp(qp));
}

static void ask_sizes(const char *question, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr config = qp_config(IBV_QPT_RC, new_cq(1, NULL));
	config.cap = cap;
	struct ibv_qp *qp = ibv_create_qp(pd, &config);
	MUST(qp);
	cap = query(qp).cap;
	MUST(!memcmp(&cap, &config.cap, sizeof cap));
	printf("%s: %u, %u, %u, %u, %u\n", question, cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data);
}

static void ask_about_qps(void)
{
	const struct ibv_qp_cap small = {1, 1, 1, 1};
	ask_sizes("the sizes of a QP of 8, 5, 2, 3, 0", (struct ibv_qp_cap){8, 5, 2, 3, 0});
	ask_sizes("the sizes of a QP of 1, 1, 1, 1, 100", (struct ibv_qp_cap){1, 1, 1, 1, 100});
	ask_sizes("the sizes of a QP of zeros", (struct ibv_qp_cap){0});
	try_qp("a QP of type 0", 0, small, NULL);
	try_qp("a QP of type 1", 1, small, NULL);
	try_qp("a QP of type 77", 77, small, NULL);
	try_qp("a raw QP", IBV_QPT_RAW_PACKET, small, NULL);
	try_qp("an XRC QP", IBV_QPT_XRC_SEND, small, NULL);
	try_qp("a driver's QP", IBV_QPT_DRIVER, small, NULL);
	try_qp("too many sends", IBV_QPT_RC, (struct ibv_qp_cap){limits.max_qp_wr + 1, 1, 1, 1}, NULL);
	try_qp("too many receives", IBV_QPT_RC, (struct ibv_qp_cap){1, limits.max_qp_wr + 1, 1, 1}, NULL);
	try_qp("2^32 - 1 sends", IBV_QPT_RC, (struct ibv_qp_cap){-1, 1, 1, 1}, NULL);
	try_qp("32767 sends and receives", IBV_QPT_RC, (struct ibv_qp_cap){32767, 32767, 1, 1}, NULL);
	try_qp("too many SGEs to send", IBV_QPT_RC, (struct ibv_qp_cap){1, 1, limits.max_sge + 1, 1}, NULL);
	try_qp("too many SGEs to receive", IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 1, limits.max_sge + 1}, NULL);
	try_qp("512 bytes inline", IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 1, 1, 512}, NULL);
	try_qp("513 bytes inline", IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 1, 1, 513}, NULL);

	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1}});
	MUST(srq);
	try_qp("too many receives, with an SRQ", IBV_QPT_RC, (struct ibv_qp_cap){1, -1, 1, -1}, srq);
	try_qp("a UC QP with an SRQ", IBV_QPT_UC, small, srq);
	try_qp("a UD QP with an SRQ", IBV_QPT_UD, small, srq);
	struct ibv_qp_init_attr config = qp_config(IBV_QPT_RC, new_cq(1, NULL));
	config.srq = srq;
	MUST(ibv_create_qp(pd, &config));
	answer_errno("destroying an SRQ in use", ibv_destroy_srq(srq));
}

static struct ibv_srq *try_srq(const char *question, struct ibv_srq_attr attr)
{
	return answer_made(question, ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = attr}));
}

static void modify_srq(const char *question, struct ibv_srq *srq, struct ibv_srq_attr attr, int mask)
{
	int error = ibv_modify_srq(srq, &attr, mask);
	MUST(!ibv_query_srq(srq, &attr));
	printf("%s: %s, and it has %u, %u, %u\n", question, errno_name(error), attr.max_wr, attr.max_sge, attr.srq_limit);
}

static void ask_about_srqs(void)
{
	try_srq("an SRQ of 0", (struct ibv_srq_attr){0, 1});
	try_srq("an SRQ of more than max_srq_wr", (struct ibv_srq_attr){limits.max_srq_wr + 1, 1});
	try_srq("an SRQ with too many SGEs", (struct ibv_srq_attr){1, limits.max_srq_sge + 1});
	answer_made("an extended SRQ", ibv_create_srq_ex(context, &(struct ibv_srq_init_attr_ex){
		.attr = {1, 1}, .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD, .srq_type = IBV_SRQT_BASIC, .pd = pd}));
	modify_srq("an SRQ created with a limit", try_srq("creating one so", (struct ibv_srq_attr){8, 1, 5}), (struct ibv_srq_attr){0}, 0);

	struct ibv_srq *srq = try_srq("an SRQ without SGEs", (struct ibv_srq_attr){8, 0});
	modify_srq("an unknown attribute", srq, (struct ibv_srq_attr){0}, 4);
	modify_srq("a limit beyond its size", srq, (struct ibv_srq_attr){.srq_limit = 16}, IBV_SRQ_LIMIT);
	modify_srq("a limit of its size", srq, (struct ibv_srq_attr){.srq_limit = 15}, IBV_SRQ_LIMIT);
	modify_srq("a size below its limit", srq, (struct ibv_srq_attr){.max_wr = 4}, IBV_SRQ_MAX_WR);
	modify_srq("a size of 0", srq, (struct ibv_srq_attr){0}, IBV_SRQ_MAX_WR);
	modify_srq("a greater size and a lower limit", srq, (struct ibv_srq_attr){.max_wr = 20, .srq_limit = 1}, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT);
	struct ibv_recv_wr *bad;
	for (int i = 0; i < 5; i++)
		MUST(!ibv_post_srq_recv(srq, &(struct ibv_recv_wr){0}, &bad));
	modify_srq("a size below what is posted", srq, (struct ibv_srq_attr){.max_wr = 2}, IBV_SRQ_MAX_WR);
	modify_srq("a size below that, which is rounded up to hold it", srq, (struct ibv_srq_attr){.max_wr = 4}, IBV_SRQ_MAX_WR);
}

int main(void)
{
	open_device();
	ask_about_cqs();
	ask_about_qps();
	ask_about_srqs();
}
