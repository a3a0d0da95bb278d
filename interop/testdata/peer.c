/*
 * A libibverbs peer that does what the interop tests tell it to.
 *
 *	peer TCP-PORT
 *
 * Each TCP connection gets a process of its own, with one region, one type 2
 * window, one CQ and one QP. A command is a line: a name from the table at the
 * end, then unsigned decimal numbers. The answer is "ok" and the command's
 * results, or "error" and a reason, after which the process exits. Enumerations
 * have the values of libibverbs, and offsets count from the start of the region.
 */
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PORT = 1, QUEUE_DEPTH = 512, MAX_ARGS = 16 };

/* The kernel's right to flush. rdma-core 44 passes it on but has no name for it. */
enum { ACCESS_FLUSH_GLOBAL = 1 << 8 };

/* rxe marks an invalidation with the kernel's flag, which is not IBV_WC_WITH_INV. */
enum { WITH_INVALIDATE = IBV_WC_WITH_INV | 1 << 2 };

static const int remote_rights =
	IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | ACCESS_FLUSH_GLOBAL;

static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_mw *mw;
static struct ibv_qp *qp;

/* Where a UD QP sends. */
static struct ibv_ah *dest_ah;
static uint32_t dest_qpn, dest_qkey;

/* The chain that "stage" builds and "post" posts. */
static struct ibv_send_wr chain[QUEUE_DEPTH];
static struct ibv_sge chain_sges[QUEUE_DEPTH];
static int staged;

__attribute__((noreturn, format(printf, 1, 2)))
static void fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	printf("error ");
	vprintf(format, args);
	printf("\n");
	va_end(args);
	exit(1);
}

/* made is for calls that return NULL and set errno. */
static void *made(void *object, const char *what)
{
	if (!object)
		fail("%s: %s", what, strerror(errno));
	return object;
}

/* check is for calls that return an errno. */
static void check(int err, const char *what)
{
	if (err)
		fail("%s: %s", what, strerror(err));
}

static char *memory(uint64_t offset, uint64_t length)
{
	if (offset > mr->length || length > mr->length - offset)
		fail("%" PRIu64 " bytes at %" PRIu64 " are outside the region", length, offset);
	return (char *)mr->addr + offset;
}

static struct ibv_sge piece(uint64_t offset, uint64_t length)
{
	return (struct ibv_sge){ (uintptr_t)memory(offset, length), length, mr->lkey };
}

/* route takes GID-INDEX DEST-GID-HIGH DEST-GID-LOW. */
static struct ibv_ah_attr route(const uint64_t *arg)
{
	return (struct ibv_ah_attr){
		.is_global = 1, .port_num = PORT,
		.grh = { .sgid_index = arg[0], .dgid.global = { htobe64(arg[1]), htobe64(arg[2]) }, .hop_limit = 64 },
	};
}

/* open QP-TYPE REGION-SIZE QKEY -> QPN ADDRESS RKEY. Leaves the QP in INIT. */
static void do_open(const uint64_t *arg)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "list devices");
	if (!devices[0])
		fail("there is no RDMA device");
	struct ibv_context *context = made(ibv_open_device(devices[0]), "open device");
	struct ibv_pd *pd = made(ibv_alloc_pd(context), "allocate PD");
	void *buf = mmap(NULL, arg[1], PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	check(buf == MAP_FAILED ? errno : 0, "map memory");
	mr = made(ibv_reg_mr(pd, buf, arg[1], IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | remote_rights),
		  "register memory");
	mw = made(ibv_alloc_mw(pd, IBV_MW_TYPE_2), "allocate window");
	cq = made(ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, NULL, 0), "create CQ");

	struct ibv_qp_init_attr_ex init = {
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = pd,
		.send_ops_flags = arg[0] == IBV_QPT_RC ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0,
		.qp_type = arg[0], .send_cq = cq, .recv_cq = cq,
		.cap = { .max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	qp = made(ibv_create_qp_ex(context, &init), "create QP");
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = remote_rights, .qkey = arg[2] };
	int rights = arg[0] == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights), "to INIT");
	printf("ok %u %" PRIuPTR " %u\n", qp->qp_num, (uintptr_t)buf, mr->rkey);
}

/* connect GID-INDEX DEST-GID-HIGH DEST-GID-LOW DEST-QPN RECV-PSN SEND-PSN MTU-BYTES READ-DEPTH TIMEOUT */
static void do_connect(const uint64_t *arg)
{
	struct ibv_qp_attr attr = {
		.ah_attr = route(arg),
		.dest_qp_num = arg[3], .rq_psn = arg[4], .sq_psn = arg[5],
		.path_mtu = IBV_MTU_256 + __builtin_ctzll(arg[6] / 256),
		.max_rd_atomic = arg[7], .max_dest_rd_atomic = arg[7],
		/* To rxe both counts mean "for ever", so a slow host cannot fail a request. */
		.retry_cnt = 7, .rnr_retry = 7,
		.timeout = arg[8],
		.min_rnr_timer = 18, /* 5 ms */
	};

	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER), "to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC), "to RTS");
	puts("ok");
}

/* aim GID-INDEX DEST-GID-HIGH DEST-GID-LOW DEST-QPN DEST-QKEY. This is connect for UD. */
static void do_aim(const uint64_t *arg)
{
	struct ibv_ah_attr to = route(arg);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };

	dest_ah = made(ibv_create_ah(qp->pd, &to), "create AH");
	dest_qpn = arg[3];
	dest_qkey = arg[4];
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE), "to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), "to RTS");
	puts("ok");
}

/* store OFFSET LENGTH. The bytes follow the command. */
static void do_store(const uint64_t *arg)
{
	if (fread(memory(arg[0], arg[1]), 1, arg[1], stdin) != arg[1])
		fail("the bytes to store ended early");
	puts("ok");
}

/* load OFFSET LENGTH. The bytes follow the answer. */
static void do_load(const uint64_t *arg)
{
	const char *bytes = memory(arg[0], arg[1]);

	puts("ok");
	fwrite(bytes, 1, arg[1], stdout);
}

/* recv ID OFFSET LENGTH */
static void do_recv(const uint64_t *arg)
{
	struct ibv_sge sge = piece(arg[1], arg[2]);
	struct ibv_recv_wr *bad, wr = { .wr_id = arg[0], .sg_list = &sge, .num_sge = sge.length > 0 };

	check(ibv_post_recv(qp, &wr, &bad), "post receive");
	puts("ok");
}

/* stage ID OPCODE FLAGS OFFSET LENGTH REMOTE-ADDRESS RKEY IMMEDIATE COMPARE-OR-ADD SWAP.
 * A SEND with invalidate invalidates RKEY. */
static void do_stage(const uint64_t *arg)
{
	if (staged == QUEUE_DEPTH)
		fail("the chain is full");
	struct ibv_send_wr *wr = &chain[staged];
	struct ibv_sge *sge = &chain_sges[staged];

	*sge = piece(arg[3], arg[4]);
	*wr = (struct ibv_send_wr){
		.wr_id = arg[0], .opcode = arg[1], .send_flags = arg[2],
		.sg_list = sge, .num_sge = sge->length > 0, .imm_data = htonl(arg[7]),
	};
	switch (wr->opcode) {
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
		wr->wr.ud.ah = dest_ah;
		wr->wr.ud.remote_qpn = dest_qpn;
		wr->wr.ud.remote_qkey = dest_qkey;
		break;
	case IBV_WR_SEND_WITH_INV:
		wr->invalidate_rkey = arg[6];
		break;
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
	case IBV_WR_RDMA_READ:
		wr->wr.rdma.remote_addr = arg[5];
		wr->wr.rdma.rkey = arg[6];
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		wr->wr.atomic.remote_addr = arg[5];
		wr->wr.atomic.rkey = arg[6];
		wr->wr.atomic.compare_add = arg[8];
		wr->wr.atomic.swap = arg[9];
		break;
	default:
		fail("unknown opcode %d", wr->opcode);
	}
	if (staged++)
		wr[-1].next = wr;
	puts("ok");
}

/* post */
static void do_post(const uint64_t *arg)
{
	struct ibv_send_wr *bad;

	(void)arg;
	if (!staged)
		fail("nothing is staged");
	check(ibv_post_send(qp, chain, &bad), "post send");
	staged = 0;
	puts("ok");
}

/* bind OFFSET LENGTH -> RKEY. Posts a signalled bind of the window, with its next key. */
static void do_bind(const uint64_t *arg)
{
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
		.bind_mw = {
			.mw = mw, .rkey = ibv_inc_rkey(mw->rkey),
			.bind_info = { mr, (uintptr_t)memory(arg[0], arg[1]), arg[1], IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ },
		},
	};

	check(ibv_post_send(qp, &wr, &bad), "post bind");
	mw->rkey = wr.bind_mw.rkey;
	printf("ok %u\n", mw->rkey);
}

/* atomic_write ID FLAGS OFFSET REMOTE-ADDRESS RKEY. It cannot be staged, as ibv_post_send lacks it. */
static void do_atomic_write(const uint64_t *arg)
{
	struct ibv_qp_ex *ex = made(ibv_qp_to_qp_ex(qp), "extend QP");

	ibv_wr_start(ex);
	ex->wr_id = arg[0];
	ex->wr_flags = arg[1];
	ibv_wr_atomic_write(ex, arg[4], arg[3], memory(arg[2], 8));
	check(ibv_wr_complete(ex), "post atomic write");
	puts("ok");
}

/* wait SECONDS -> ID STATUS OPCODE BYTE-LEN HAS-IMMEDIATE IMMEDIATE INVALIDATED-KEY SOURCE-QPN, of the next completion */
static void do_wait(const uint64_t *arg)
{
	time_t deadline = time(NULL) + arg[0];
	struct ibv_wc wc;
	int n;

	/* Spinning would take an emulated processor away from the driver. */
	while ((n = ibv_poll_cq(cq, 1, &wc)) == 0 && time(NULL) < deadline)
		usleep(1000);
	if (n != 1)
		fail("%s", n ? "cannot poll the CQ" : "no completion in time");
	printf("ok %" PRIu64 " %d %d %u %d %u %u %u\n", wc.wr_id, wc.status, wc.opcode, wc.byte_len,
	       !!(wc.wc_flags & IBV_WC_WITH_IMM), ntohl(wc.imm_data),
	       wc.wc_flags & WITH_INVALIDATE ? wc.invalidated_rkey : 0, wc.src_qp);
}

/* poll -> 1 if it found a completion, which it discards, and else 0 */
static void do_poll(const uint64_t *arg)
{
	struct ibv_wc wc;
	int n = ibv_poll_cq(cq, 1, &wc);

	(void)arg;
	if (n < 0)
		fail("cannot poll the CQ");
	printf("ok %d\n", n);
}

static const struct command {
	const char *name;
	int args;
	void (*run)(const uint64_t *arg);
} commands[] = {
	{ "open", 3, do_open },
	{ "connect", 9, do_connect },
	{ "aim", 5, do_aim },
	{ "store", 2, do_store },
	{ "load", 2, do_load },
	{ "recv", 3, do_recv },
	{ "stage", 10, do_stage },
	{ "post", 0, do_post },
	{ "bind", 2, do_bind },
	{ "atomic_write", 5, do_atomic_write },
	{ "wait", 1, do_wait },
	{ "poll", 0, do_poll },
	{ 0 },
};

static void obey(char *line)
{
	const char *name = strtok(line, " \n");
	const struct command *c = commands;
	uint64_t arg[MAX_ARGS];
	int n = 0;

	if (!name)
		fail("empty command");
	while (c->name && strcmp(c->name, name))
		c++;
	if (!c->name)
		fail("unknown command %s", name);
	for (char *word; n < MAX_ARGS && (word = strtok(NULL, " \n"));) {
		char *end;

		arg[n++] = strtoull(word, &end, 10);
		if (*end)
			fail("%s is not a number", word);
	}
	if (n != c->args)
		fail("%s takes %d numbers, not %d", name, c->args, n);
	if (!qp != (c->run == do_open))
		fail("open must come first, and once");
	c->run(arg);
}

static void serve(int conn)
{
	char line[512];
	int on = 1;

	setsockopt(conn, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
	dup2(conn, STDIN_FILENO);
	dup2(conn, STDOUT_FILENO);
	while (fgets(line, sizeof line, stdin)) {
		obey(line);
		fflush(stdout);
	}
}

int main(int argc, char **argv)
{
	if (argc != 2)
		fail("usage: peer TCP-PORT");
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_port = htons(atoi(argv[1])) };
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (bind(listener, (struct sockaddr *)&addr, sizeof addr) || listen(listener, 16))
		check(errno, "listen");
	/* This loads the provider once, which is slow under emulation. */
	ibv_free_device_list(made(ibv_get_device_list(NULL), "list devices"));
	signal(SIGCHLD, SIG_IGN);
	/* The caller's command ends when connections can be made. */
	check(daemon(1, 0) ? errno : 0, "detach");
	for (;;) {
		int conn = accept(listener, NULL, NULL);

		if (conn < 0)
			continue;
		if (fork() == 0) {
			close(listener);
			serve(conn);
			return 0;
		}
		close(conn);
	}
}
