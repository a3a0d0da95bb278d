// The attributes of QPs, addresses, and multicast groups.
#include "verbs.h"

static struct ibv_cq *cq;

// TRY takes a new RC QP to the state before the given one, and then to that with a good value for
// each attribute but those that the assignments change.
#define TRY(question, state, mask, assignments) \
	do { \
		struct ibv_qp *qp = new_qp(IBV_QPT_RC, cq); \
		struct ibv_qp_attr a = good_attr(state, qp->qp_num); \
		bring(qp, state - 1, qp->qp_num); \
		assignments; \
		int error = ibv_modify_qp(qp, &a, mask); \
		printf("%s: %s, state %d\n", question, errno_name(error), query(qp).qp_state); \
	} while (0)

static void ask_about_values(void)
{
	TRY("port 0", IBV_QPS_INIT, TO_INIT, a.port_num = 0);
	TRY("P_Key index 1", IBV_QPS_INIT, TO_INIT, a.pkey_index = 1);
	TRY("no access", IBV_QPS_INIT, TO_INIT, a.qp_access_flags = 0);
	TRY("a region's access flags", IBV_QPS_INIT, TO_INIT, a.qp_access_flags |= IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_RELAXED_ORDERING);
	TRY("an unknown access flag", IBV_QPS_INIT, TO_INIT, a.qp_access_flags = 1 << 15);
	TRY("a missing attribute", IBV_QPS_INIT, TO_INIT & ~IBV_QP_PORT, );
	TRY("a surplus attribute", IBV_QPS_INIT, TO_INIT | IBV_QP_QKEY, );
	TRY("new sizes", IBV_QPS_INIT, TO_INIT | IBV_QP_CAP, );
	TRY("a rate limit", IBV_QPS_RTS, TO_RTS | IBV_QP_RATE_LIMIT, );
	TRY("an unknown attribute", IBV_QPS_INIT, TO_INIT | 1 << 22, );
	TRY("state 7", IBV_QPS_INIT, IBV_QP_STATE, a.qp_state = 7);
	TRY("no GRH", IBV_QPS_RTR, TO_RTR, a.ah_attr.is_global = 0);
	TRY("a path from port 0", IBV_QPS_RTR, TO_RTR, a.ah_attr.port_num = 0);
	TRY("a path from an empty GID", IBV_QPS_RTR, TO_RTR, a.ah_attr.grh.sgid_index = 3);
	TRY("a path to GID 0", IBV_QPS_RTR, TO_RTR, a.ah_attr.grh.dgid = (union ibv_gid){0});
	TRY("a path from IPv4 to IPv6", IBV_QPS_RTR, TO_RTR, a.ah_attr.grh.dgid.raw[0] = 0xfd);
	TRY("a path with InfiniBand's fields", IBV_QPS_RTR, TO_RTR, (a.ah_attr.dlid = 5, a.ah_attr.sl = 3, a.ah_attr.static_rate = 2));
	TRY("an alternate path", IBV_QPS_RTR, TO_RTR | IBV_QP_ALT_PATH, (a.alt_ah_attr = a.ah_attr, a.alt_port_num = 1));
	TRY("MTU code 0", IBV_QPS_RTR, TO_RTR, a.path_mtu = 0);
	TRY("MTU code 6", IBV_QPS_RTR, TO_RTR, a.path_mtu = 6);
	TRY("a peer's QP number of 0", IBV_QPS_RTR, TO_RTR, a.dest_qp_num = 0);
	TRY("a peer's QP number of 1", IBV_QPS_RTR, TO_RTR, a.dest_qp_num = 1);
	TRY("a peer's QP number of 24 ones", IBV_QPS_RTR, TO_RTR, a.dest_qp_num = 0xffffff);
	TRY("a peer's QP number of 25 bits", IBV_QPS_RTR, TO_RTR, a.dest_qp_num |= 1 << 24);
	TRY("a PSN of 32 bits", IBV_QPS_RTR, TO_RTR, a.rq_psn = -1);
	TRY("RNR timer 32", IBV_QPS_RTR, TO_RTR, a.min_rnr_timer = 32);
	TRY("255 READs as responder", IBV_QPS_RTR, TO_RTR, a.max_dest_rd_atomic = 255);
	TRY("255 READs as requester", IBV_QPS_RTS, TO_RTS, a.max_rd_atomic = 255);
	TRY("timeout 32", IBV_QPS_RTS, TO_RTS, a.timeout = 32);
	TRY("8 retries", IBV_QPS_RTS, TO_RTS, a.retry_cnt = 8);
	TRY("8 RNR retries", IBV_QPS_RTS, TO_RTS, a.rnr_retry = 8);
	TRY("the right current state", IBV_QPS_RTS, TO_RTS | IBV_QP_CUR_STATE, a.cur_qp_state = IBV_QPS_RTR);
	TRY("the wrong current state", IBV_QPS_RTS, TO_RTS | IBV_QP_CUR_STATE, a.cur_qp_state = IBV_QPS_INIT);
	TRY("a migration state", IBV_QPS_RTS, TO_RTS | IBV_QP_PATH_MIG_STATE, );
	TRY("no attribute at all", IBV_QPS_SQD, 0, );
	TRY("a timeout in RTS, with no state", IBV_QPS_SQD, IBV_QP_TIMEOUT, );

	struct ibv_qp *ud = new_qp(IBV_QPT_UD, cq);
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 1u << 31};
	answer_errno("a privileged Q_Key", ibv_modify_qp(ud, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
}

static void ask_about_moves(void)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++)
		for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_RTS; from++) {
			printf("the bare moves of type %d from state %d:", type, from);
			for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++) {
				struct ibv_qp *qp = new_qp(type, cq);
				bring(qp, from, qp->qp_num);
				printf(" %s", errno_name(move_to(qp, to)));
				MUST(!ibv_destroy_qp(qp));
			}
			printf("\n");
		}
}

static void ask_about_query(void)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_RC, cq);
	printf("the MTU of a new QP: %d\n", query(qp).path_mtu);
	bring(qp, IBV_QPS_INIT, 0);
	struct ibv_qp_attr a = good_attr(IBV_QPS_RTR, 77);
	a.rq_psn = 0x1000005, a.sq_psn = 6, a.max_rd_atomic = 3, a.max_dest_rd_atomic = 5;
	a.ah_attr.grh.traffic_class = 32, a.ah_attr.grh.flow_label = 9;
	MUST(!ibv_modify_qp(qp, &a, TO_RTR));
	a.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &a, TO_RTS));
	a = query(qp);
	printf("its states: %d, %d, %d\n", a.qp_state, a.cur_qp_state, a.path_mig_state);
	printf("its peer, PSNs and MTU: %u, %u, %u, %d\n", a.dest_qp_num, a.rq_psn, a.sq_psn, a.path_mtu);
	printf("its port and access: %d, %#x\n", a.port_num, a.qp_access_flags);
	printf("its timers and retries: %d, %d, %d, %d\n", a.timeout, a.min_rnr_timer, a.retry_cnt, a.rnr_retry);
	printf("its READs: %d, %d\n", a.max_rd_atomic, a.max_dest_rd_atomic);
	struct ibv_global_route *route = &a.ah_attr.grh;
	printf("its path: %d, %d, %d, %d, %u\n", a.ah_attr.is_global, a.ah_attr.port_num, route->sgid_index, route->traffic_class, route->flow_label);
}

#define TRY_AH(question, assignments) \
	do { \
		struct ibv_ah_attr a = own_address; \
		assignments; \
		answer_made(question, ibv_create_ah(pd, &a)); \
	} while (0)

static const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};

static void ask_about_addresses(void)
{
	TRY_AH("an AH without a GRH", a.is_global = 0);
	TRY_AH("an AH from port 2", a.port_num = 2);
	TRY_AH("an AH from an empty GID", a.grh.sgid_index = 3);
	TRY_AH("an AH to GID 0", a.grh.dgid = (union ibv_gid){0});
	TRY_AH("an AH from IPv4 to IPv6", a.grh.dgid.raw[0] = 0xfd);
	TRY_AH("an AH with no hops", a.grh.hop_limit = 0);
	TRY_AH("an AH to a group", a.grh.dgid = group);
	TRY_AH("an AH from IPv4 to an IPv6 group", a.grh.dgid.raw[0] = 0xff);
}

static void ask_about_groups(void)
{
	static const union ibv_gid ipv6_group = {.raw = {0xff, 0x0e, [15] = 1}};
	struct ibv_qp *qp = new_qp(IBV_QPT_UD, cq);
	answer_errno("attaching an RC QP", ibv_attach_mcast(new_qp(IBV_QPT_RC, cq), &group, 0));
	answer_errno("attaching to a host", ibv_attach_mcast(qp, &own_address.grh.dgid, 0));
	answer_errno("detaching first", ibv_detach_mcast(qp, &group, 0));
	answer_errno("attaching in RESET", ibv_attach_mcast(qp, &group, 0));
	answer_errno("attaching again", ibv_attach_mcast(qp, &group, 0));
	answer_errno("destroying an attached QP", ibv_destroy_qp(qp));
	answer_errno("detaching with another LID", ibv_detach_mcast(qp, &group, 0xc001));
	answer_errno("detaching", ibv_detach_mcast(qp, &group, 0));
	answer_errno("detaching again", ibv_detach_mcast(qp, &group, 0));
	answer_errno("destroying it then", ibv_destroy_qp(qp));
	answer_errno("attaching to an IPv6 group", ibv_attach_mcast(new_qp(IBV_QPT_UD, cq), &ipv6_group, 0));
}

int main(void)
{
	open_device();
	cq = new_cq(1, NULL);
	ask_about_values();
	ask_about_moves();
	ask_about_query();
	ask_about_addresses();
	ask_about_groups();
}
