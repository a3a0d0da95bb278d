// Queries of the device and its port, what it lacks, and handles that name nothing.
#include "verbs.h"

static void ask_about_port(void)
{
	struct ibv_port_attr port;
	struct ibv_gid_entry gids[8];
	union ibv_gid gid;
	__be16 pkey;
	answer_errno("port 0", ibv_query_port(context, 0, &port));
	answer_errno("port 2", ibv_query_port(context, 2, &port));
	MUST(!ibv_query_port(context, 1, &port));
	printf("the port: state %d, physical state %d, link layer %d, flags %#x\n", port.state, port.phys_state, port.link_layer, port.flags);
	printf("its MTUs: %d of %d\n", port.active_mtu, port.max_mtu);
	printf("its longest message: %u\n", port.max_msg_sz);
	answer_whether("it has a connection manager", port.port_cap_flags & IBV_PORT_CM_SUP);

	int last = port.gid_tbl_len - 1;
	answer_errno("a GID's entry", ibv_query_gid_ex(context, 1, GID_INDEX, gids, 0));
	printf("its type: %d\n", gids->gid_type);
	answer_errno("an empty entry", ibv_query_gid_ex(context, 1, last, gids, 0));
	answer_errno("an entry beyond the table", ibv_query_gid_ex(context, 1, last + 1, gids, 0));
	answer_errno("an entry of port 2", ibv_query_gid_ex(context, 2, 0, gids, 0));
	printf("an empty GID: %d\n", ibv_query_gid(context, 1, last, &gid));
	printf("a GID beyond the table: %d\n", ibv_query_gid(context, 1, last + 1, &gid));
	answer_whether("the table has entries", ibv_query_gid_table(context, gids, 8, 0) >= 2);
	answer_errno("the table, with room for one", ibv_query_gid_table(context, gids, 1, 0));
	MUST(!ibv_query_pkey(context, 1, 0, &pkey));
	printf("the P_Key: %#x, at index %d\n", pkey, ibv_get_pkey_index(context, 1, pkey));
	printf("a P_Key beyond the table: %d\n", ibv_query_pkey(context, 1, port.pkey_tbl_len, &pkey));
}

static void ask_about_features(void)
{
	const uint64_t flush_global = 1ull << 38, flush_persistent = 1ull << 39, atomic_write = 1ull << 40;
	struct ibv_device_attr_ex device;
	MUST(!ibv_query_device_ex(context, NULL, &device));
	answer_whether("the extended flags begin with the others", (uint32_t)device.device_cap_flags_ex == limits.device_cap_flags);
	answer_whether("it has FLUSH to visibility", !!(device.device_cap_flags_ex & flush_global));
	answer_whether("it has FLUSH to persistence", !!(device.device_cap_flags_ex & flush_persistent));
	answer_whether("it has ATOMIC WRITE", !!(device.device_cap_flags_ex & atomic_write));
	answer_whether("it has on-demand paging", device.odp_caps.general_caps & IBV_ODP_SUPPORT);
	answer_whether("it has a completion vector for each processor", context->num_comp_vectors >= sysconf(_SC_NPROCESSORS_ONLN));
	printf("its atomics: %d\n", limits.atomic_cap);
	printf("its SGEs and READs: %d and %d\n", limits.max_sge, limits.max_qp_rd_atom);
	answer_made("an XRC domain", ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT}));
	answer_made("device memory", ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = 64}));
	answer_made("an imported context", ibv_import_device(dup(context->cmd_fd)));
}

// WITH_HANDLE gives an object another handle for one call.
#define WITH_HANDLE(object, other, call) \
	do { \
		uint32_t own = (object)->handle; \
		(object)->handle = (other); \
		call; \
		(object)->handle = own; \
	} while (0)

static void ask_about_handles(void)
{
	enum { UNKNOWN = 0x7654321 };
	struct ibv_cq *cq = new_cq(1, NULL);
	struct ibv_qp *qp = new_qp(IBV_QPT_UD, cq);
	struct ibv_qp_init_attr config = qp_config(IBV_QPT_RC, cq);
	struct ibv_mr *mr = new_region(0);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_ah *ah = ibv_create_ah(pd, &own_address);
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1}});
	MUST(mw && ah && srq);
	WITH_HANDLE(pd, UNKNOWN, answer_errno("freeing an unknown PD", ibv_dealloc_pd(pd)));
	WITH_HANDLE(cq, UNKNOWN, answer_errno("destroying an unknown CQ", ibv_destroy_cq(cq)));
	WITH_HANDLE(qp, UNKNOWN, answer_errno("destroying an unknown QP", ibv_destroy_qp(qp)));
	WITH_HANDLE(mr, UNKNOWN, answer_errno("deregistering an unknown region", ibv_dereg_mr(mr)));
	WITH_HANDLE(mw, UNKNOWN, answer_errno("freeing an unknown window", ibv_dealloc_mw(mw)));
	WITH_HANDLE(ah, UNKNOWN, answer_errno("destroying an unknown AH", ibv_destroy_ah(ah)));
	WITH_HANDLE(srq, UNKNOWN, answer_errno("destroying an unknown SRQ", ibv_destroy_srq(srq)));
	WITH_HANDLE(pd, UNKNOWN, answer_made("a region in an unknown PD", ibv_reg_mr(pd, mr->addr, 1, 0)));
	WITH_HANDLE(pd, UNKNOWN, answer_made("a QP in an unknown PD", ibv_create_qp(pd, &config)));
	WITH_HANDLE(cq, UNKNOWN, answer_made("a QP with an unknown CQ", ibv_create_qp(pd, &config)));
	WITH_HANDLE(cq, UNKNOWN, answer_errno("arming an unknown CQ", ibv_req_notify_cq(cq, 0)));
	WITH_HANDLE(qp, UNKNOWN, answer_errno("modifying an unknown QP", move_to(qp, IBV_QPS_RESET)));
	WITH_HANDLE(mr, cq->handle, answer_errno("deregistering a CQ", ibv_dereg_mr(mr)));
	WITH_HANDLE(qp, cq->handle, answer_errno("modifying a CQ as a QP", move_to(qp, IBV_QPS_RESET)));
	answer_errno("freeing a PD in use", ibv_dealloc_pd(pd));
	answer_errno("destroying a CQ in use", ibv_destroy_cq(cq));
	MUST(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq) && !ibv_dereg_mr(mr) && !ibv_dealloc_mw(mw) && !ibv_destroy_srq(srq));
	answer_errno("freeing a PD that has only an AH", ibv_dealloc_pd(pd));
	MUST(!ibv_destroy_ah(ah));
	answer_errno("freeing it after that", ibv_dealloc_pd(pd));
}

int main(void)
{
	open_device();
	ask_about_port();
	ask_about_features();
	ask_about_handles();
}
