// The set-up that the programs about verbs share.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "answer.h"

enum { PAGE = 4096, GID_INDEX = 1, QKEY = 7 };
enum { RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };
// What an RC QP needs to move to each state.
enum {
	TO_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
	TO_RTR = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	TO_RTS = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_device_attr limits;
static struct ibv_ah_attr own_address = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = GID_INDEX, .hop_limit = 64}};

static inline void open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	MUST(list && list[0]);
	MUST(context = ibv_open_device(list[0]));
	MUST(pd = ibv_alloc_pd(context));
	MUST(!ibv_query_device(context, &limits));
	MUST(!ibv_query_gid(context, 1, GID_INDEX, &own_address.grh.dgid));
	ibv_free_device_list(list);
}

static inline void answer_whether(const char *question, int yes)
{
	printf("%s: %s\n", question, yes ? "yes" : "no");
}

static inline char *new_pages(size_t bytes, int sharing)
{
	char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
	MUST(pages != MAP_FAILED);
	return pages;
}

static inline struct ibv_mr *new_region(int access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, new_pages(PAGE, MAP_PRIVATE), PAGE, access);
	MUST(mr);
	return mr;
}

static inline struct ibv_cq *new_cq(int depth, struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq = ibv_create_cq(context, depth, NULL, channel, 0);
	MUST(cq);
	return cq;
}

static inline struct ibv_qp_init_attr qp_config(enum ibv_qp_type type, struct ibv_cq *cq)
{
	return (struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = {7, 7, 2, 2, 32}};
}

static inline struct ibv_qp *new_qp(enum ibv_qp_type type, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr config = qp_config(type, cq);
	struct ibv_qp *qp = ibv_create_qp(pd, &config);
	MUST(qp);
	return qp;
}

// good_attr has a good value for each attribute.
static inline struct ibv_qp_attr good_attr(enum ibv_qp_state state, uint32_t peer)
{
	return (struct ibv_qp_attr){
		.qp_state = state, .port_num = 1, .qp_access_flags = RIGHTS, .qkey = QKEY, .ah_attr = own_address, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer, .max_dest_rd_atomic = 4, .max_rd_atomic = 4, .min_rnr_timer = 1, .timeout = 15, .retry_cnt = 6, .rnr_retry = 7,
	};
}

// bring takes a QP from RESET to a state, up to RTS.
static inline void bring(struct ibv_qp *qp, enum ibv_qp_state last, uint32_t peer)
{
	static const int masks[][4] = {
		[IBV_QPT_RC] = {0, TO_INIT, TO_RTR, TO_RTS},
		[IBV_QPT_UC] = {0, TO_INIT, TO_RTR & ~(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER), IBV_QP_STATE | IBV_QP_SQ_PSN},
		[IBV_QPT_UD] = {0, (TO_INIT & ~IBV_QP_ACCESS_FLAGS) | IBV_QP_QKEY, IBV_QP_STATE, IBV_QP_STATE | IBV_QP_SQ_PSN},
	};
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++) {
		struct ibv_qp_attr attr = good_attr(state, peer);
		MUST(!ibv_modify_qp(qp, &attr, masks[qp->qp_type][state]));
	}
}

static inline void connect_qps(struct ibv_qp *a, struct ibv_qp *b)
{
	bring(a, IBV_QPS_RTS, b->qp_num);
	bring(b, IBV_QPS_RTS, a->qp_num);
}

static inline int move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

static inline struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	MUST(!ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &(struct ibv_qp_init_attr){0}));
	return attr;
}

static inline struct ibv_sge start_of(struct ibv_mr *mr, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)mr->addr, length, mr->lkey};
}

// request returns a signaled one. An atomic adds 1, or swaps 1 for 0.
static inline struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *local, void *remote, uint32_t rkey)
{
	struct ibv_send_wr wr = {.opcode = opcode, .sg_list = local, .num_sge = local != NULL, .send_flags = IBV_SEND_SIGNALED};
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = (uintptr_t)remote;
		wr.wr.atomic.rkey = rkey;
		wr.wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		wr.wr.atomic.swap = 1;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)remote;
		wr.wr.rdma.rkey = rkey;
	}
	return wr;
}

static inline int post(struct ibv_qp *qp, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;
	return ibv_post_send(qp, &wr, &bad);
}

static inline int post_receive(struct ibv_qp *qp, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad;
	return ibv_post_recv(qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1}, &bad);
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(100);
	return wc;
}

// outcome posts a request, and returns the errno of the post or else the status of the completion.
static inline const char *outcome(struct ibv_qp *qp, struct ibv_send_wr wr)
{
	int error = post(qp, wr);
	return error ? errno_name(error) : ibv_wc_status_str(next_completion(qp->send_cq).status);
}

static inline void await_input(int fd)
{
	MUST(poll(&(struct pollfd){fd, POLLIN}, 1, -1) == 1);
}

static inline int has_input(int fd)
{
	return poll(&(struct pollfd){fd, POLLIN}, 1, 0);
}
