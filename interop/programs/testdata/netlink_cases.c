// What libibverbs learns from RDMA netlink, and resources for the rdma tool to show.
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { PAGE = 4096, MANY = 20000 };

static struct ibv_pd *new_pd(int device)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK(list && list[device]);
	struct ibv_context *context = ibv_open_device(list[device]);
	CHECK(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	CHECK(pd);
	return pd;
}

static struct ibv_qp *new_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .srq = srq, .cap = {1, 1, 1, 1, 0}, .qp_type = type};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);
	CHECK(qp);
	return qp;
}

static void initialize(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX;
	CHECK(!ibv_modify_qp(qp, &attr, mask | (qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
}

static void order(void)
{
	int n;
	struct ibv_device **list = ibv_get_device_list(&n);
	CHECK(list);
	for (int i = 0; i < n; i++)
		printf("%d %s\n", ibv_get_device_index(list[i]), ibv_get_device_name(list[i]));
}

// Were the kernel taken for an old one, ibv_fork_init would keep registered pages from the child.
static void fork_with_region(void)
{
	if (ibv_is_fork_initialized() != IBV_FORK_UNNEEDED)
		CHECK(!ibv_fork_init());
	volatile char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(page != MAP_FAILED);
	page[0] = 'x';
	CHECK(ibv_reg_mr(new_pd(0), (void *)page, PAGE, IBV_ACCESS_LOCAL_WRITE));
	pid_t child = fork();
	if (child == 0)
		_exit(page[0] != 'x');
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// hold_some has on rxe1 a PD, a CQ, a region, an SRQ, an RC QP with that and a UD QP without.
static void hold_some(void)
{
	static char buffer[1000];
	struct ibv_pd *pd = new_pd(1);
	struct ibv_cq *cq = ibv_create_cq(pd->context, 15, NULL, NULL, 0);
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}});
	CHECK(cq && srq);
	CHECK(!ibv_dereg_mr(ibv_reg_mr(pd, buffer, 1, 0)));
	CHECK(ibv_reg_mr(pd, buffer, sizeof buffer, 0));
	struct ibv_qp *rc = new_qp(pd, cq, srq, IBV_QPT_RC), *ud = new_qp(pd, cq, NULL, IBV_QPT_UD);
	initialize(rc);
	initialize(ud);
	printf("%u %u ready\n", rc->qp_num, ud->qp_num);
	pause();
}

static void hold_many(void)
{
	struct ibv_pd *pd = new_pd(0);
	static char byte;
	for (int i = 0; i < MANY; i++)
		CHECK(ibv_reg_mr(pd, &byte, 1, 0));
	puts("ready");
	pause();
}

int main(int argc, char **argv)
{
	const struct test_case cases[] = {{"order", order}, {"fork", fork_with_region}, {"some", hold_some}, {"many", hold_many}, {0}};
	return run_case(cases, argc, argv);
}
