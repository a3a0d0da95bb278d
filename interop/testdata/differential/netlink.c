// RDMA netlink: what each request is answered with, and the errors of bad ones.
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

#include "answer.h"

#define CMD(name) RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##name)
#define ATTR(name) RDMA_NLDEV_ATTR_##name

static int sock;
static uint32_t device_index;
static struct {
	struct nlmsghdr header;
	char attributes[1024];
} request;

static void begin(int type, int flags)
{
	request.header = (struct nlmsghdr){NLMSG_HDRLEN, type, NLM_F_REQUEST | flags, request.header.nlmsg_seq + 1, 0};
}

static void put(int type, const void *value, int length)
{
	char *end = (char *)&request + request.header.nlmsg_len;
	memcpy(end, &(struct nlattr){NLA_HDRLEN + length, type}, NLA_HDRLEN);
	memcpy(end + NLA_HDRLEN, value, length);
	request.header.nlmsg_len += NLA_ALIGN(NLA_HDRLEN + length);
}

static void put_number(int type, uint32_t value)
{
	put(type, &value, sizeof value);
}

static void put_string(int type, const char *value)
{
	put(type, value, strlen(value) + 1);
}

// begin_on names the device, and a port unless that is zero.
static void begin_on(int type, int flags, int port)
{
	begin(type, flags);
	put_number(ATTR(DEV_INDEX), device_index);
	if (port)
		put_number(ATTR(PORT_INDEX), port);
}

// print_attributes gives the type and the length of each, in the order of their types.
static void print_attributes(const struct nlmsghdr *m)
{
	for (int type = 1; type < 128; type++)
		for (unsigned at = NLMSG_HDRLEN; at < m->nlmsg_len;) {
			const struct nlattr *a = (const void *)((const char *)m + at);
			if ((a->nla_type & NLA_TYPE_MASK) == type && type == ATTR(NDEV_NAME))
				printf(" %d", type);
			else if ((a->nla_type & NLA_TYPE_MASK) == type)
				printf(" %d/%d", a->nla_type, a->nla_len);
			at += NLA_ALIGN(a->nla_len);
		}
}

// ask prints the replies to the request. Of a dump it prints only the end, since rxe has
// resources of the kernel's.
static void ask(const char *question)
{
	static struct nlmsghdr replies[2048];
	MUST(send(sock, &request, request.header.nlmsg_len, 0) == request.header.nlmsg_len);
	printf("%s: sent", question);
	bool dumping = false;
	for (int n; (n = recv(sock, replies, sizeof replies, dumping ? 0 : MSG_DONTWAIT)) > 0;)
		for (struct nlmsghdr *m = replies; NLMSG_OK(m, n); m = NLMSG_NEXT(m, n)) {
			MUST(m->nlmsg_seq == request.header.nlmsg_seq);
			dumping = m->nlmsg_flags & NLM_F_MULTI && m->nlmsg_type != NLMSG_DONE;
			if (dumping)
				continue;
			printf(", type %#x flags %#x", m->nlmsg_type, m->nlmsg_flags);
			if (m->nlmsg_type < NLMSG_MIN_TYPE)
				printf(" length %d %s", m->nlmsg_len, errno_name(*(int *)NLMSG_DATA(m)));
			else
				print_attributes(m);
		}
	printf("\n");
}

static void ask_every_command(void)
{
	char question[80];
	for (int op = 0; op < 32; op++)
		for (int dump = 0; dump < 2; dump++)
			for (int port = -1; port < 3; port++) {
				int type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, op), flags = dump ? NLM_F_DUMP : 0;
				if (port < 0)
					begin(type, flags);
				else
					begin_on(type, flags, port);
				sprintf(question, "command %d%s for %s", op, dump ? " as a dump" : "", (char *[]){"nothing", "the device", "port 1", "port 2"}[port + 1]);
				ask(question);
			}
	for (int client = 0; client < 7; client++) {
		begin(RDMA_NL_GET_TYPE(client, 1), NLM_F_ACK);
		sprintf(question, "client %d", client);
		if (client != RDMA_NL_IWCM) // whose answer depends on the modules that are loaded
			ask(question);
	}
}

static void ask_with_every_attribute(void)
{
	char question[80], zeros[128] = {0};
	for (int type = 0; type < 110; type++)
		for (int *length = (int[]){0, 1, 3, 4, 8, 17, 18, 33, 34, 65, 66, 128, -1}; *length >= 0; length++) {
			begin(CMD(SYS_GET), 0);
			put(type, zeros, *length);
			sprintf(question, "attribute %d of %d bytes", type, *length);
			ask(question);
		}
}

static void ask_for_files(void)
{
	char question[80];
	for (char **name = (char *[]){"uverbs", "rdma_cm", "absent", "a name that is too long by a few bytes", NULL}; *name; name++)
		for (int port = -1; port < 3; port++) {
			if (port < 0)
				begin(CMD(GET_CHARDEV), 0);
			else
				begin_on(CMD(GET_CHARDEV), 0, port);
			put_string(ATTR(CHARDEV_TYPE), *name);
			sprintf(question, "file %s with port %d", *name, port);
			ask(question);
		}
}

static void ask_oddly(void)
{
	begin(CMD(SYS_GET), NLM_F_ACK);
	ask("with an acknowledgement");
	begin(CMD(GET), NLM_F_ACK | NLM_F_DUMP);
	ask("a dump with an acknowledgement");
	begin(CMD(SYS_GET), NLM_F_ACK);
	request.header.nlmsg_flags &= ~NLM_F_REQUEST;
	ask("no request");
	begin(NLMSG_NOOP, NLM_F_ACK);
	ask("a control message");
	begin_on(CMD(GET), 0, 0);
	request.attributes[0] = 100;
	ask("an attribute longer than its message");
	begin(CMD(GET), 0);
	put_number(ATTR(DEV_INDEX), 1000);
	ask("an absent device");
	begin(CMD(GET_CHARDEV), 0);
	put(ATTR(CHARDEV_TYPE), "rdma_cm", 7);
	ask("a string without its end");
}

static void ask_for_a_qp(const char *question, uint32_t number, int port)
{
	begin_on(CMD(RES_QP_GET), 0, port);
	put_number(ATTR(RES_LQPN), number);
	ask(question);
}

static void ask_for_resources(struct ibv_context *context)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	MUST(pd && cq);
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	struct ibv_qp *rc = ibv_create_qp(pd, &init);
	init.qp_type = IBV_QPT_UD;
	struct ibv_qp *ud = ibv_create_qp(pd, &init);
	MUST(rc && ud);
	ask_for_a_qp("a new QP", rc->qp_num, 1);
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	MUST(!ibv_modify_qp(rc, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS));
	MUST(!ibv_modify_qp(ud, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY));
	ask_for_a_qp("an RC QP", rc->qp_num, 1);
	ask_for_a_qp("a UD QP", ud->qp_num, 1);
	ask_for_a_qp("a QP without its port", rc->qp_num, 0);
	ask_for_a_qp("an absent QP", 2, 1);
	attr.qp_state = IBV_QPS_RESET;
	MUST(!ibv_modify_qp(rc, &attr, IBV_QP_STATE));
	ask_for_a_qp("a QP that has been reset", rc->qp_num, 1);

	begin_on(CMD(STAT_GET), 0, 1);
	put_number(ATTR(STAT_RES), ATTR(RES_QP));
	put_number(ATTR(STAT_MODE), 0);
	ask("the mode of QPs' counters");
	put_number(ATTR(STAT_COUNTER_ID), 0);
	ask("a set of counters");
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	MUST(devices && devices[0]);
	device_index = ibv_get_device_index(devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	sock = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
	MUST(context && sock >= 0);
	printf("fork: %d\n", ibv_is_fork_initialized());
	ask_every_command();
	ask_with_every_attribute();
	ask_for_files();
	ask_oddly();
	ask_for_resources(context);
}
