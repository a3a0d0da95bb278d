// Who may have a port of rdma_cm, and who gets the requests for it.
#include "cm.h"

static int port = 7000; // each question takes the next

static struct rdma_cm_id *tcp_id(void)
{
	return new_id(server, RDMA_PS_TCP);
}

static struct rdma_cm_id *with(int option, int value)
{
	struct rdma_cm_id *id = tcp_id();
	MUST(!set_flag(id, option, value));
	return id;
}

static void clash(const char *question, struct rdma_cm_id *first, const char *held, struct rdma_cm_id *second, const char *asked)
{
	bound(first, held, ++port);
	answer_call(question, rdma_bind_addr(second, address(asked, port)));
	MUST(!rdma_destroy_id(first) && !rdma_destroy_id(second));
}

static void clashes(void)
{
	const int reuse = RDMA_OPTION_ID_REUSEADDR, only = RDMA_OPTION_ID_AFONLY;
	clash("one address twice", tcp_id(), own, tcp_id(), own);
	clash("the wildcard twice", tcp_id(), "0.0.0.0", tcp_id(), "0.0.0.0");
	clash("an address after the wildcard", tcp_id(), "0.0.0.0", tcp_id(), own);
	clash("the wildcard after an address", tcp_id(), own, tcp_id(), "0.0.0.0");
	clash("both wildcards", tcp_id(), "0.0.0.0", tcp_id(), "::");
	clash("both wildcards, IPv6 only", tcp_id(), "0.0.0.0", with(only, 1), "::");
	clash("both wildcards, IPv4 for both versions", with(only, 0), "0.0.0.0", with(only, 1), "::");
	clash("an address after the IPv6 wildcard", tcp_id(), "::", tcp_id(), own);
	clash("IPv6 localhost after the IPv4 wildcard", tcp_id(), "0.0.0.0", tcp_id(), "::1");
	clash("both reuse", with(reuse, 1), own, with(reuse, 1), own);
	clash("the first reuses", with(reuse, 1), own, tcp_id(), own);
	clash("the second reuses", tcp_id(), own, with(reuse, 1), own);
	clash("TCP and UDP", tcp_id(), own, new_id(server, RDMA_PS_UDP), own);

	struct rdma_cm_id *first = bound(tcp_id(), "0.0.0.0", ++port), *second = with(reuse, 1);
	answer_call("reuse after binding", set_flag(first, reuse, 1));
	answer_call("no reuse after binding", set_flag(first, reuse, 0));
	answer_call("binding beside that", rdma_bind_addr(second, address(own, port)));
	answer_call("listening on a shared port", rdma_listen(first, 1));
	MUST(!rdma_destroy_id(second));
	answer_call("listening once it is alone", rdma_listen(first, 1));
	answer_call("listening again", rdma_listen(first, 1));
	answer_call("reuse while listening", set_flag(first, reuse, 1));
	answer_call("reusing a listener's port", rdma_bind_addr(with(reuse, 1), address(own, port)));
}

static void addresses(void)
{
	struct rdma_cm_id *id = tcp_id();
	answer_call("binding to another host's address", rdma_bind_addr(id, address("10.77.0.99", 0)));
	answer_call("binding to a link-local address without a scope", rdma_bind_addr(id, address("fe80::1", 0)));
	answer_call("binding to a Unix address", rdma_bind_addr(id, (struct sockaddr *)&(struct sockaddr_storage){.ss_family = AF_UNIX}));
	answer_call("binding after failures", rdma_bind_addr(id, address(own, 0)));
	printf("that ID: %s, port %d of the device, dynamic port %d, peer's family %d\n", id->verbs->device->name, id->port_num,
	       port_of(id) >= 32768, rdma_get_peer_addr(id)->sa_family);
	answer_call("binding twice", rdma_bind_addr(id, address(own, 0)));
	answer_call("binding below port 1024", rdma_bind_addr(tcp_id(), address(own, 1000)));
	answer_call("resolving IPv6 from IPv4", rdma_resolve_addr(id, NULL, address("fd77::9", 1), LONG));
	answer_call("resolving without a route", rdma_resolve_addr(tcp_id(), NULL, address("192.0.2.77", 1), LONG));
	MUST(!rdma_resolve_addr(id, NULL, address("192.0.2.77", 1), SHORT));
	answer_event("resolving from the device without a route", server, LONG);
	answer_call("resolving a route first", rdma_resolve_route(id, LONG));
	resolved(id, 1);
	answer_call("resolving twice", rdma_resolve_addr(id, NULL, address(own, 1), LONG));
	answer_call("listening after resolving", rdma_listen(id, 1));
	answer_call("resolving a route in no time", rdma_resolve_route(id, 0));
	answer_event("the event of those failures", server, SHORT);

	id = listening(tcp_id());
	printf("listening without binding: family %d, has a port %d, has a device %d\n", rdma_get_local_addr(id)->sa_family, port_of(id) != 0, id->verbs != NULL);
	answer_call("disconnecting that listener", rdma_disconnect(id));
	answer_call("disconnecting a device's listener", rdma_disconnect(listening(bound(tcp_id(), own, 0))));
}

static void ipoib(void)
{
	struct rdma_cm_id *id;
	answer_call("an unknown port space", rdma_create_id(server, &id, NULL, 0x77));
	id = new_id(server, RDMA_PS_IPOIB);
	answer_call("binding IPoIB to the device", rdma_bind_addr(id, address(own, 0)));
	answer_call("binding IPoIB to the wildcard", rdma_bind_addr(id, address("0.0.0.0", 0)));
	MUST(!rdma_resolve_addr(id, NULL, address(own, 1), LONG));
	answer_event("resolving IPoIB", server, LONG);
}

// ib_id returns one of RDMA_PS_IB that is bound to a port, for which librdmacm has no plainer way.
static struct rdma_cm_id *ib_id(enum ibv_qp_type type)
{
	struct rdma_cm_id *id;
	struct rdma_addrinfo info = {
		.ai_flags = RAI_PASSIVE, .ai_qp_type = type, .ai_port_space = RDMA_PS_IB,
		.ai_src_addr = address(own, port), .ai_src_len = sizeof(struct sockaddr_in),
	};
	MUST(!rdma_create_ep(&id, &info, NULL, NULL) && !rdma_migrate_id(id, server));
	return id;
}

static void call(const char *question, enum rdma_port_space space)
{
	struct rdma_cm_id *id = calling(new_id(client, space), port);
	answer_event(question, client, LONG);
	MUST(!rdma_destroy_id(id));
}

static void requests(void)
{
	port++;
	call("calling a free port", RDMA_PS_TCP);
	call("calling a free port for datagrams", RDMA_PS_UDP);
	bound(tcp_id(), own, ++port);
	call("calling a port that is only bound", RDMA_PS_TCP);
	listening(bound(with(RDMA_OPTION_ID_AFONLY, 1), "::", ++port));
	call("calling a listener for IPv6 only", RDMA_PS_TCP);
	call("calling it in another space", RDMA_PS_IB);

	listening(bound(tcp_id(), own, ++port));
	answer_call("listeners for RC and UC in two spaces", rdma_listen(ib_id(IBV_QPT_UC), 1));
	call("calling a listener for another type", RDMA_PS_IB);

	MUST(!rdma_listen(bound(tcp_id(), own, ++port), 2));
	for (int i = 0; i < 3; i++)
		calling(new_id(client, RDMA_PS_TCP), port);
	answer_event("the clients of a full backlog", client, SHORT);
	for (int i = 0; i < 3; i++)
		await(server, RDMA_CM_EVENT_CONNECT_REQUEST);
}

static void source_ports(void)
{
	const int source = ++port;
	listening(bound(tcp_id(), own, ++port));
	struct rdma_cm_id *id = calling(bound(new_id(client, RDMA_PS_TCP), own, source), port);
	answer_call("resolving from a port in use", rdma_resolve_addr(tcp_id(), address(own, source), address(own, port), LONG));
	MUST(!rdma_accept(await(server, RDMA_CM_EVENT_CONNECT_REQUEST), new_param()));
	MUST(!rdma_establish(await(client, RDMA_CM_EVENT_CONNECT_RESPONSE)) && !rdma_destroy_id(id));
	await(server, RDMA_CM_EVENT_ESTABLISHED);
	await(server, RDMA_CM_EVENT_DISCONNECTED);

	for (int i = 1; i <= 2; i++) {
		id = new_id(client, RDMA_PS_TCP);
		MUST(!set_flag(id, RDMA_OPTION_ID_REUSEADDR, 1));
		calling(bound(id, own, source), port);
		id = await(server, RDMA_CM_EVENT_CONNECT_REQUEST);
		printf("request %d from the port of a destroyed ID: has that port %d\n", i, ntohs(rdma_get_dst_port(id)) == source);
	}
}

int main(int argc, char **argv)
{
	set_up(argc, argv);
	clashes();
	addresses();
	ipoib();
	requests();
	source_ports();
}
