// memory_cases NAME has registered memory or queues meet the end of a process, or a limit. It succeeds if
// libibverbs has answered as it should.
#define _GNU_SOURCE
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { PAGE = 4096, RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

// Each process has one end. What the server tells the client of its own is in shared memory.
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static char *buffer;
static struct { uint32_t qpn, rkey; uint64_t address; } *server;
static int ready[2], done[2];

static void *map(size_t bytes, int sharing)
{
	void *p = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(p != MAP_FAILED);
	return p;
}

static void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)));
}

static struct ibv_qp *create_qp(struct ibv_cq *cq, struct ibv_qp_cap cap)
{
	return ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = IBV_QPT_RC, .sq_sig_all = 1});
}

static void create_end(int sharing)
{
	open_device();
	buffer = map(PAGE, sharing);
	CHECK((mr = ibv_reg_mr(pd, buffer, PAGE, RIGHTS)) && (cq = ibv_create_cq(context, 8, NULL, NULL, 0)));
	CHECK((qp = create_qp(cq, (struct ibv_qp_cap){4, 4, 1, 1, 0})));
}

static void connect_to(uint32_t peer)
{
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = RIGHTS, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer,
		.max_dest_rd_atomic = 1, .max_rd_atomic = 1, .timeout = 14, .retry_cnt = 3, .rnr_retry = 7, .ah_attr = {.is_global = 1, .port_num = 1},
	};
	CHECK(!ibv_query_gid(context, 1, 0, &a.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	a.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	a.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void post_receive(void)
{
	struct ibv_sge sge = {(uintptr_t)buffer, 8, mr->lkey};
	struct ibv_recv_wr *bad;
	CHECK(!ibv_post_recv(qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1}, &bad));
}

static enum ibv_wc_status next_status(void)
{
	struct ibv_wc wc;
	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(100);
	return wc.status;
}

// run moves 8 bytes between the start of the buffer and an offset in the server's.
static enum ibv_wc_status run(enum ibv_wr_opcode opcode, size_t offset)
{
	struct ibv_sge sge = {(uintptr_t)buffer, 8, mr->lkey};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode};
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic = (typeof(wr.wr.atomic)){server->address + offset, 1, 0, server->rkey};
	else
		wr.wr.rdma = (typeof(wr.wr.rdma)){server->address + offset, server->rkey};
	CHECK(!ibv_post_send(qp, &wr, &bad));
	return next_status();
}

static void tell(int pipe[2]) { CHECK(write(pipe[1], "", 1) == 1); }
static void await(int pipe[2]) { CHECK(read(pipe[0], &(char){0}, 1) == 1); }

// await_success reaps any process, since this one is a subreaper.
static void await_success(void)
{
	int status;
	CHECK(wait(&status) > 0 && status == 0);
}

// start_server returns 0 in a new process that is connected to this one, and has a receive posted.
static pid_t start_server(int sharing)
{
	CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1) && !pipe(ready) && !pipe(done));
	server = map(PAGE, MAP_SHARED);
	create_end(MAP_PRIVATE);
	uint32_t client = qp->qp_num;
	pid_t pid = fork();
	if (pid) {
		await(ready);
		connect_to(server->qpn);
		return pid;
	}
	create_end(sharing);
	connect_to(client);
	post_receive();
	server->qpn = qp->qp_num, server->rkey = mr->rkey, server->address = (uintptr_t)buffer;
	tell(ready);
	return 0;
}

static void become_daemon(void)
{
	if (fork())
		_exit(0);
}

// The memory passes to a child, and after it has been used there, to a grandchild.
static void shared_daemon(void)
{
	if (!start_server(MAP_SHARED)) {
		for (int generation = 1; generation <= 2; generation++) {
			become_daemon();
			CHECK(next_status() == IBV_WC_SUCCESS);
			CHECK(buffer[0] == generation && buffer[8] == generation && *(uint64_t *)(buffer + 16) == (uint64_t)generation);
			post_receive();
		}
		exit(0);
	}
	for (int generation = 1; generation <= 2; generation++) {
		await_success();
		CHECK(run(IBV_WR_RDMA_READ, 8) == IBV_WC_SUCCESS && buffer[0] == generation - 1);
		CHECK(run(IBV_WR_ATOMIC_FETCH_AND_ADD, 16) == IBV_WC_SUCCESS);
		buffer[0] = generation;
		CHECK(run(IBV_WR_RDMA_WRITE, 8) == IBV_WC_SUCCESS && run(IBV_WR_SEND, 0) == IBV_WC_SUCCESS);
	}
	await_success();
}

static void daemon_without_the_pages(int sharing)
{
	if (!start_server(sharing)) {
		if (sharing == MAP_SHARED)
			CHECK(mmap(buffer, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
		become_daemon();
		CHECK(next_status() == IBV_WC_LOC_PROT_ERR && !buffer[0]);
		await(done);
		exit(0);
	}
	await_success();
	buffer[0] = 1;
	CHECK(run(IBV_WR_SEND, 0) == IBV_WC_RETRY_EXC_ERR);
	tell(done);
	await_success();
}

static void private_daemon(void) { daemon_without_the_pages(MAP_PRIVATE); }
static void remapped_daemon(void) { daemon_without_the_pages(MAP_SHARED); }

// An exiting process loses its memory before its descriptors. Here that moment lasts: the server calls
// exec, and keeps its context's descriptor.
static void exiting_peer(void)
{
	const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD};
	for (size_t i = 0; i < sizeof opcodes / sizeof *opcodes; i++) {
		pid_t pid = start_server(MAP_PRIVATE);
		if (!pid) {
			CHECK(!fcntl(context->cmd_fd, F_SETFD, 0) && dup2(ready[1], 1) == 1 && dup2(done[0], 0) == 0);
			execlp("sh", "sh", "-c", "echo; read line", NULL);
			exit(1);
		}
		await(ready);
		CHECK(run(opcodes[i], 0) == IBV_WC_RETRY_EXC_ERR);
		CHECK(!kill(pid, SIGKILL) && waitpid(pid, NULL, 0) == pid);
	}
}

static void beyond_inherited_memlock(void)
{
	struct rlimit limit;
	open_device();
	CHECK(!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur < 16 * PAGE);
	CHECK(ibv_reg_mr(pd, map(16 * PAGE, MAP_PRIVATE), 16 * PAGE, RIGHTS));
}

static void on_demand(void)
{
	unsigned char resident;
	open_device();
	buffer = map(1ull << 40, MAP_PRIVATE);
	CHECK(!ibv_reg_mr(pd, buffer, 1ull << 40, RIGHTS) && errno == ENOMEM);
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
	CHECK(ibv_reg_mr(pd, buffer, 1ull << 40, RIGHTS | IBV_ACCESS_ON_DEMAND));
	CHECK(!mincore(buffer, PAGE, &resident) && !(resident & 1));
}

static void as_root(void)
{
	struct ibv_qp_attr a = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 1u << 31};
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
	create_end(MAP_PRIVATE);
	CHECK((qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD})));
	CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
}

static void advertised_queues(void)
{
	struct ibv_device_attr d;
	open_device();
	CHECK(!ibv_query_device(context, &d) && d.max_cqe >= 32767);
	for (int i = 0; i < 4; i++)
		CHECK((cq = ibv_create_cq(context, d.max_cqe, NULL, NULL, 0)));
	CHECK((qp = create_qp(cq, (struct ibv_qp_cap){d.max_qp_wr, d.max_qp_wr, d.max_sge, d.max_sge, 0})) && !ibv_destroy_qp(qp));
	CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {d.max_srq_wr, d.max_srq_sge, 0}}));
}

static void classic_cq(void)
{
	create_end(MAP_PRIVATE);
	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
}

static void extended_cqs(void)
{
	open_device();
	for (int i = 0; i < 2; i++) {
		struct ibv_cq_ex *extended = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 1});
		CHECK(extended && create_qp(ibv_cq_ex_to_cq(extended), (struct ibv_qp_cap){1, 1, 1, 1, 0}));
	}
}

int main(int argc, char **argv)
{
#define CASE(f) {#f, f}
	static const struct test_case cases[] = {
		CASE(shared_daemon), CASE(private_daemon), CASE(remapped_daemon), CASE(exiting_peer), CASE(beyond_inherited_memlock),
		CASE(on_demand), CASE(as_root), CASE(advertised_queues), CASE(classic_cq), CASE(extended_cqs), {0},
	};
	return run_case(cases, argc, argv);
}
