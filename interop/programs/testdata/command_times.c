// command_times NAME COUNT repeats some calls COUNT times. Each line that it prints has a time in
// nanoseconds, and what has taken that long: unless it says otherwise, one call on average.
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static long count;

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

// TIME has two commands take turns. Each is an expression that is true if it has succeeded.
#define TIME(first_name, first, second_name, second) \
	do { \
		double firsts = 0, seconds = 0; \
		for (long i = 0; i < count; i++) { \
			double start = now(); \
			CHECK(first); \
			double middle = now(); \
			CHECK(second); \
			firsts += middle - start, seconds += now() - middle; \
		} \
		printf("%.0f %s\n%.0f %s\n", firsts / count, first_name, seconds / count, second_name); \
	} while (0)

static void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
	CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 64, NULL, NULL, 0)));
}

static void register_bytes(size_t size)
{
	void *buf = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	struct ibv_mr *mr;
	TIME("register", (mr = ibv_reg_mr(pd, buf, size, IBV_ACCESS_LOCAL_WRITE)), "deregister", !ibv_dereg_mr(mr));
}

static void small_region(void) { register_bytes(4096); }
static void large_region(void) { register_bytes(1 << 20); }

static void arm(void) { TIME("arm_solicited", !ibv_req_notify_cq(cq, 1), "arm", !ibv_req_notify_cq(cq, 0)); }

static void make_pd(void) { TIME("create", (pd = ibv_alloc_pd(context)), "destroy", !ibv_dealloc_pd(pd)); }

static void make_cq(void) { TIME("create", (cq = ibv_create_cq(context, 64, NULL, NULL, 0)), "destroy", !ibv_destroy_cq(cq)); }

static struct ibv_qp *create_qp(void)
{
	struct ibv_qp_init_attr config = {.send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	return ibv_create_qp(pd, &config);
}

static void make_qp(void)
{
	struct ibv_qp *qp;
	TIME("create", (qp = create_qp()), "destroy", !ibv_destroy_qp(qp));
}

static void modify(void)
{
	struct ibv_qp *qp = create_qp();
	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1}, reset = {.qp_state = IBV_QPS_RESET};
	CHECK(qp);
	TIME("init", !ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	     "reset", !ibv_modify_qp(qp, &reset, IBV_QP_STATE));
}

// write_to_self returns the longest time that one of its WRITEs has taken.
static double write_to_self(useconds_t nap)
{
	static char buf[128];
	open_device();
	struct ibv_mr *mr = ibv_reg_mr(pd, buf, sizeof buf, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp *qp = create_qp();
	CHECK(mr && qp);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num, .timeout = 14, .retry_cnt = 7, .ah_attr = {.is_global = 1, .port_num = 1},
	};
	CHECK(!ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));

	struct ibv_sge sge = {(uintptr_t)buf, 64, mr->lkey};
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {(uintptr_t)buf + 64, mr->rkey},
	};
	double longest = 0;
	for (long i = 0; i < count; i++) {
		struct ibv_wc wc;
		double start = now();
		CHECK(!ibv_post_send(qp, &wr, &bad));
		while (!ibv_poll_cq(cq, 1, &wc))
			if (nap)
				usleep(nap);
		CHECK(wc.status == IBV_WC_SUCCESS);
		double taken = now() - start;
		longest = taken > longest ? taken : longest;
	}
	return longest;
}

// poll_in_many has processes open the device and poll, which takes processors from the supervisor.
static void poll_in_many(useconds_t nap)
{
	enum { PROCESSES = 64 };
	double *waits = mmap(NULL, PROCESSES * sizeof *waits, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	double start = now(), longest = 0;
	for (int i = 0; i < PROCESSES; i++) {
		pid_t child = fork();
		CHECK(child >= 0);
		if (!child) {
			waits[i] = write_to_self(nap);
			exit(0);
		}
	}
	for (int i = 0, status; i < PROCESSES; i++)
		CHECK(wait(&status) > 0 && !status);
	for (int i = 0; i < PROCESSES; i++)
		longest = waits[i] > longest ? waits[i] : longest;
	printf("%.0f write\n%.0f longest_wait\n", (now() - start) / PROCESSES / count, longest);
}

static void napping(void) { poll_in_many(50); }
static void spinning(void) { poll_in_many(0); }

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{"mr_4k", small_region}, {"mr_1m", large_region}, {"arm", arm}, {"pd", make_pd}, {"cq", make_cq}, {"qp", make_qp}, {"modify", modify},
		{"napping", napping}, {"spinning", spinning}, {0},
	};
	CHECK(argc == 3 && (count = atol(argv[2])) > 0);
	open_device();
	return run_case(cases, 2, argv);
}
