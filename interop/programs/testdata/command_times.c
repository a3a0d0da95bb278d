// command_times NAME COUNT gives a pair of commands, or one, COUNT times. For each it prints the
// mean time in nanoseconds, and its name.
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <time.h>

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

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{"mr_4k", small_region}, {"mr_1m", large_region}, {"arm", arm}, {"pd", make_pd}, {"cq", make_cq}, {"qp", make_qp}, {"modify", modify}, {0},
	};
	CHECK(argc == 3 && (count = atol(argv[2])) > 0);
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
	CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 64, NULL, NULL, 0)));
	return run_case(cases, 2, argv);
}
