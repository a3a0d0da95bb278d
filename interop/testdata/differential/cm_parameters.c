// What the two sides of rdma_cm tell each other, and what that makes of their QPs.
#include <infiniband/sa.h>

#include "cm.h"

static int port;

static void answer_param(const char *name, const char *what)
{
	struct rdma_conn_param *p = &last.param.conn;
	printf("%s, %s: %d bytes of \"%s\", resources %d, depth %d, flow control %d, retries %d and %d, SRQ %d, QP %#x\n", name, what, p->private_data_len,
	       last_data, p->responder_resources, p->initiator_depth, p->flow_control, p->retry_count, p->rnr_retry_count, p->srq, p->qp_num);
}

static void answer_attributes(const char *name, const char *side, struct rdma_cm_id *id)
{
	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT}, rtr = {.qp_state = IBV_QPS_RTR}, rts = {.qp_state = IBV_QPS_RTS};
	int masks[3];
	MUST(!rdma_init_qp_attr(id, &init, masks) && !rdma_init_qp_attr(id, &rtr, masks + 1) && !rdma_init_qp_attr(id, &rts, masks + 2));
	printf("%s, the %s's INIT: mask %#x, port %d, rights %#x, Q_Key %#x\n", name, side, masks[0], init.port_num, init.qp_access_flags, init.qkey);
	printf("%s, the %s's RTR: mask %#x, MTU %d, QP %#x, reads %d, RNR timer %d, class %d, hops %d\n", name, side, masks[1], rtr.path_mtu,
	       rtr.dest_qp_num, rtr.max_dest_rd_atomic, rtr.min_rnr_timer, rtr.ah_attr.grh.traffic_class, rtr.ah_attr.grh.hop_limit);
	printf("%s, the %s's RTS: mask %#x, timeout %d, retries %d and %d, reads %d\n", name, side, masks[2], rts.timeout, rts.retry_cnt,
	       rts.rnr_retry, rts.max_rd_atomic);
}

static void answer_path(const char *name, const char *side, struct rdma_cm_id *id)
{
	struct ibv_sa_path_rec *p = id->route.path_rec;
	MUST(id->route.num_paths == 1);
	printf("%s, the %s's path: MTU %d, class %d, hops %d, life %d, rate %d, P_Key %#x\n", name, side, p->mtu, p->traffic_class, p->hop_limit,
	       p->packet_life_time, p->rate, p->pkey);
}

static void handshake(const char *name, struct rdma_cm_id *c, struct rdma_conn_param request, struct rdma_conn_param reply)
{
	answer_path(name, "client", c);
	MUST(!rdma_connect(c, &request));
	struct rdma_cm_id *s = await(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	answer_param(name, "the request");
	answer_path(name, "server", s);
	MUST(!rdma_accept(s, &reply));
	await(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	answer_param(name, "the reply");
	answer_attributes(name, "client", c);
	answer_attributes(name, "server", s);
	MUST(!rdma_establish(c));
	await(server, RDMA_CM_EVENT_ESTABLISHED);
	MUST(!rdma_destroy_id(c));
	MUST(!rdma_destroy_id(await(server, RDMA_CM_EVENT_DISCONNECTED)));
}

static void plain_handshake(const char *name, struct rdma_cm_id *c)
{
	struct rdma_conn_param request = *new_param();
	handshake(name, c, request, *new_param());
}

static struct rdma_cm_id *tcp_id(void)
{
	return new_id(client, RDMA_PS_TCP);
}

static struct rdma_cm_id *with(struct rdma_cm_id *id, int option, uint8_t value)
{
	MUST(!set_byte(id, option, value));
	return id;
}

static void connections(void)
{
	port = port_of(listening(bound(with(new_id(server, RDMA_PS_TCP), RDMA_OPTION_ID_TOS, 32), own, 0)));
	handshake("usual", routed(tcp_id(), port), (struct rdma_conn_param){"hello", 5, 2, 3, 1, 4, 5, 1, 0x71},
		  (struct rdma_conn_param){"welcome", 7, 1, 2, 0, 6, 3, 0, 0x72});
	handshake("out of range", routed(tcp_id(), port), (struct rdma_conn_param){NULL, 0, 0, 0, 2, 9, 200, 2, 0x7000073},
		  (struct rdma_conn_param){NULL, 0, 0, 0, 3, 9, 8, 4, 0xffffff});
	handshake("without QP numbers", routed(tcp_id(), port), (struct rdma_conn_param){0}, (struct rdma_conn_param){.qp_num = 1});
	plain_handshake("a type of service", routed(with(tcp_id(), RDMA_OPTION_ID_TOS, 104), port));
	plain_handshake("a late type of service", with(routed(tcp_id(), port), RDMA_OPTION_ID_TOS, 104));
	plain_handshake("a late timeout", with(routed(tcp_id(), port), RDMA_OPTION_ID_ACK_TIMEOUT, 8));
	const uint8_t timeouts[] = {0, 10, 14, 15, 16, 20, 31};
	for (size_t i = 0; i < sizeof timeouts; i++) {
		char name[20];
		snprintf(name, sizeof name, "timeout %d", timeouts[i]);
		plain_handshake(name, routed(with(tcp_id(), RDMA_OPTION_ID_ACK_TIMEOUT, timeouts[i]), port));
	}
}

static void own_path(void)
{
	struct rdma_cm_id *id = resolved(tcp_id(), port);
	struct ibv_path_data data = {.path = {
		.sgid = id->route.addr.addr.ibaddr.sgid, .dgid = id->route.addr.addr.ibaddr.dgid, .flowlabel_hoplimit = htonl(64), .tclass = 8,
		.reversible_numpath = 0x81, .pkey = 0xffff, .mtu = 0x80 | IBV_MTU_512, .packetlifetime = 0x80 | 18,
	}};
	answer_call("a path without flags", rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data));
	data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	answer_call("part of a path", rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data - 1));
	MUST(!rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data));
	plain_handshake("the program's path", await(client, RDMA_CM_EVENT_ROUTE_RESOLVED));
}

static void options(void)
{
	struct rdma_cm_id *id = tcp_id();
	int value = 0;
	answer_call("an unknown option", set_flag(id, 99, 0));
	answer_call("an unknown level", rdma_set_option(id, 9, 0, &value, 1));
	answer_call("an option of the wrong size", set_flag(id, RDMA_OPTION_ID_TOS, 0));
	answer_call("an option at a bad address", rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, (void *)8, 1));
	answer_call("a huge option", rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, 1 << 30));
	answer_call("one family after resolving", set_flag(resolved(id, port), RDMA_OPTION_ID_AFONLY, 1));
	answer_call("a timeout for datagrams", set_byte(new_id(client, RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, 14));
}

static void enhanced_establishment(void)
{
	struct ibv_ece heard;
	struct rdma_cm_id *c = routed(tcp_id(), port);
	MUST(!rdma_set_local_ece(c, &(struct ibv_ece){.vendor_id = 0x123456, .options = 0x89abcdef}) && !rdma_connect(c, new_param()));
	struct rdma_cm_id *s = await(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	MUST(!rdma_get_remote_ece(s, &heard));
	printf("the request's ECE: vendor %#x, options %#x\n", heard.vendor_id, heard.options);
	MUST(!rdma_set_local_ece(s, &(struct ibv_ece){.vendor_id = 0x654321, .options = 7}) && !rdma_accept(s, new_param()));
	MUST(!rdma_get_remote_ece(await(client, RDMA_CM_EVENT_CONNECT_RESPONSE), &heard));
	printf("the reply's ECE: vendor %#x, options %#x\n", heard.vendor_id, heard.options);

	calling(tcp_id(), port);
	MUST(!rdma_reject_ece(await(server, RDMA_CM_EVENT_CONNECT_REQUEST), "no", 2));
	answer_event("rejecting an ECE", client, LONG);
	answer_param("rejecting an ECE", "the rejection");
}

static void too_much_data(const char *name, enum rdma_port_space space, uint8_t most)
{
	static char data[255];
	struct rdma_cm_id *id = routed(new_id(client, space), 1);
	struct rdma_conn_param param = {.private_data = data, .private_data_len = most + 1, .responder_resources = 1, .qp_num = 9};
	printf("%s, a request with too much: %s\n", name, errno_name(rdma_connect(id, &param) ? errno : 0));
	answer_attributes(name, "failed client", id);
	param.private_data_len = most;
	printf("%s, a request with the most: %s\n", name, errno_name(rdma_connect(id, &param) ? errno : 0));
	MUST(!rdma_destroy_id(id));
}

static void answer_datagram(const char *question)
{
	struct rdma_ud_param *p = &last.param.ud;
	printf("%s: %d bytes of \"%s\", QP %#x, Q_Key %#x, global %d, hops %d, class %d\n", question, p->private_data_len, last_data, p->qp_num, p->qkey,
	       p->ah_attr.is_global, p->ah_attr.grh.hop_limit, p->ah_attr.grh.traffic_class);
}

static void datagrams(void)
{
	struct rdma_cm_id *listener = listening(bound(new_id(server, RDMA_PS_UDP), own, 0));
	struct rdma_cm_id *c = routed(with(new_id(client, RDMA_PS_UDP), RDMA_OPTION_ID_TOS, 104), port_of(listener));
	MUST(!rdma_connect(c, &(struct rdma_conn_param){"hello", 5, .qp_num = 0x71}));
	struct rdma_cm_id *s = await(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	answer_datagram("a request for datagrams");
	printf("its paths: %d\n", s->route.num_paths);
	MUST(!rdma_accept(s, &(struct rdma_conn_param){"welcome", 7, .qp_num = 0x72}));
	await(client, RDMA_CM_EVENT_ESTABLISHED);
	answer_datagram("its reply");
}

static void multicast(void)
{
	struct sockaddr *group = address("239.1.2.3", 0);
	struct rdma_cm_id *id = new_id(client, RDMA_PS_UDP);
	answer_call("joining without a device", rdma_join_multicast(id, group, NULL));
	answer_call("joining with RC", rdma_join_multicast(bound(tcp_id(), own, 0), group, NULL));
	answer_call("joining with a route", rdma_join_multicast(routed(new_id(client, RDMA_PS_UDP), 1), group, NULL));
	answer_call("joining the wildcard", rdma_join_multicast(bound(id, own, 0), address("0.0.0.0", 0), NULL));
	answer_call("leaving before joining", rdma_leave_multicast(id, group));
	MUST(!rdma_join_multicast(id, group, NULL));
	await(client, RDMA_CM_EVENT_MULTICAST_JOIN);
	answer_datagram("joining");
	answer_call("joining twice", rdma_join_multicast(id, group, NULL));
	MUST(readable(client, LONG) && !rdma_leave_multicast(id, group));
	answer_event("the unread event of a group that was left", client, SHORT);
}

int main(int argc, char **argv)
{
	set_up(argc, argv);
	connections();
	own_path();
	options();
	enhanced_establishment();
	too_much_data("RC", RDMA_PS_TCP, 56);
	too_much_data("UD", RDMA_PS_UDP, 180);
	datagrams();
	multicast();
}
