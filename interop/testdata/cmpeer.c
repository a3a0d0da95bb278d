/*
 * A librdmacm peer for one RC connection, which shows what the stock tools hide:
 * private data and the reason for a rejection.
 *
 *	cmpeer connect|accept|reject ADDRESS PORT PRIVATE-DATA
 *
 * It prints a line for each event of the handshake and the disconnection: the
 * name, the status, and the private data in hexadecimal. Once connected it stays
 * silent until a message comes, sends that back, and waits to be disconnected.
 */
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RESOLVE_MS = 30000 };

static struct rdma_event_channel *channel;
static struct ibv_mr *mr;
static char buffer[16384];

#define CHECK(ok) \
	do { \
		if (!(ok)) { \
			perror(#ok); \
			exit(1); \
		} \
	} while (0)

/* Returns a copy of the next event, without its private data. */
static struct rdma_cm_event next_event(void)
{
	struct rdma_cm_event *event, copy;

	CHECK(!rdma_get_cm_event(channel, &event));
	copy = *event;
	if (copy.event != RDMA_CM_EVENT_ADDR_RESOLVED && copy.event != RDMA_CM_EVENT_ROUTE_RESOLVED) {
		const unsigned char *data = copy.param.conn.private_data;

		printf("%s %d [", rdma_event_str(copy.event), copy.status);
		for (int i = 0; i < copy.param.conn.private_data_len; i++)
			printf("%02x", data[i]);
		puts("]");
	}
	CHECK(!rdma_ack_cm_event(event));
	return copy;
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	CHECK(!rdma_create_qp(id, NULL, &attr));
	CHECK(mr = rdma_reg_msgs(id, buffer, sizeof buffer));
	CHECK(!rdma_post_recv(id, NULL, buffer, sizeof buffer, mr));
}

static void echo(struct rdma_cm_id *id)
{
	struct ibv_wc wc;

	CHECK(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	CHECK(!rdma_post_send(id, NULL, buffer, wc.byte_len, mr, 0));
	CHECK(next_event().event == RDMA_CM_EVENT_DISCONNECTED);
	CHECK(!rdma_disconnect(id));
}

int main(int argc, char **argv)
{
	struct rdma_conn_param param = { .retry_count = 7, .rnr_retry_count = 7 };
	struct addrinfo *address;
	struct rdma_cm_id *id;

	if (argc != 5) {
		fputs("usage: cmpeer connect|accept|reject ADDRESS PORT PRIVATE-DATA\n", stderr);
		return 2;
	}
	setlinebuf(stdout);
	param.private_data = argv[4];
	param.private_data_len = strlen(argv[4]);
	CHECK(!getaddrinfo(argv[2], argv[3], NULL, &address));
	CHECK(channel = rdma_create_event_channel());
	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));

	if (!strcmp(argv[1], "connect")) {
		CHECK(!rdma_resolve_addr(id, NULL, address->ai_addr, RESOLVE_MS));
		CHECK(next_event().event == RDMA_CM_EVENT_ADDR_RESOLVED);
		CHECK(!rdma_resolve_route(id, RESOLVE_MS));
		CHECK(next_event().event == RDMA_CM_EVENT_ROUTE_RESOLVED);
		create_qp(id);
		CHECK(!rdma_connect(id, &param));
	} else {
		CHECK(!rdma_bind_addr(id, address->ai_addr));
		CHECK(!rdma_listen(id, 1));
		puts("listening");
		struct rdma_cm_event request = next_event();
		CHECK(request.event == RDMA_CM_EVENT_CONNECT_REQUEST);
		id = request.id;
		if (!strcmp(argv[1], "reject")) {
			CHECK(!rdma_reject(id, param.private_data, param.private_data_len));
			return 0;
		}
		create_qp(id);
		CHECK(!rdma_accept(id, &param));
	}
	if (next_event().event == RDMA_CM_EVENT_ESTABLISHED)
		echo(id);
	return 0;
}
