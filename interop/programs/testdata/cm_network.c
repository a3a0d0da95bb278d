// cm_network NAME succeeds if the device knows of the hosts and addresses around it.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>

#include "check.h"

static struct rdma_event_channel *channel;

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;
	CHECK((channel || (channel = rdma_create_event_channel())) && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static struct rdma_cm_id *expect(enum rdma_cm_event_type type, int status)
{
	struct rdma_cm_event *event;
	CHECK(!rdma_get_cm_event(channel, &event) && event->event == type && event->status == status);
	struct rdma_cm_id *id = event->id;
	CHECK(!rdma_ack_cm_event(event));
	return id;
}

// A server can listen at the address of any interface, and a client reaches it there.
static void machine_address(void)
{
	struct ifaddrs *a;
	CHECK(!getifaddrs(&a));
	while (a && (!a->ifa_addr || a->ifa_addr->sa_family != AF_INET || a->ifa_flags & IFF_LOOPBACK))
		a = a->ifa_next;
	struct rdma_cm_id *listener = new_id(), *client = new_id();
	CHECK(a && !rdma_bind_addr(listener, a->ifa_addr) && listener->verbs && !rdma_listen(listener, 1));
	CHECK(!rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 5000));
	CHECK(!rdma_resolve_route(expect(RDMA_CM_EVENT_ADDR_RESOLVED, 0), 5000));
	CHECK(!rdma_connect(expect(RDMA_CM_EVENT_ROUTE_RESOLVED, 0), &(struct rdma_conn_param){.qp_num = 9}));
	struct rdma_cm_id *request = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	CHECK(!memcmp(rdma_get_local_addr(request), rdma_get_local_addr(listener), sizeof(struct sockaddr_in)));
}

// Nothing can be addressed to a host that is not there, and the failures leave all as it was.
static void absent_host(void)
{
	struct sockaddr_in absent = {.sin_family = AF_INET, .sin_addr = {inet_addr("127.0.0.200")}};
	struct sockaddr_in present = {.sin_family = AF_INET, .sin_addr = {inet_addr("127.0.0.1")}};
	struct rdma_cm_id *id = new_id();
	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&absent, 10));
	expect(RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&present, 10));
	expect(RDMA_CM_EVENT_ADDR_RESOLVED, 0);

	const int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	struct ibv_qp_attr rtr = {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = 9, .ah_attr = {.is_global = 1, .port_num = 1}};
	CHECK(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC}));
	CHECK(inet_pton(AF_INET6, "::ffff:127.0.0.200", &rtr.ah_attr.grh.dgid));
	CHECK(!ibv_create_ah(id->pd, &rtr.ah_attr) && errno == ETIMEDOUT);
	CHECK(ibv_modify_qp(id->qp, &rtr, mask) == ETIMEDOUT);
	CHECK(inet_pton(AF_INET6, "::ffff:127.0.0.1", &rtr.ah_attr.grh.dgid) && !ibv_modify_qp(id->qp, &rtr, mask));
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {{"machine_address", machine_address}, {"absent_host", absent_host}, {0}};
	return run_case(cases, argc, argv);
}
