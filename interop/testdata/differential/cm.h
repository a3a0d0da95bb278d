// The set-up of the programs that put questions to rdma_cm.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include "answer.h"

// The times are in milliseconds. An event that must come has LONG, and one that must not has SHORT.
enum { SHORT = 200, LONG = 20000 };

static const char *own; // the device's address
static struct rdma_event_channel *server, *client;

// last is a copy of the event that next_event has read.
static struct rdma_cm_event last;
static char last_data[256];

static inline struct rdma_event_channel *new_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	MUST(channel);
	return channel;
}

static inline void set_up(int argc, char **argv)
{
	MUST(argc == 2);
	own = argv[1];
	server = new_channel();
	client = new_channel();
}

// The address lasts as long as the program.
static inline struct sockaddr *address(const char *ip, int port)
{
	struct addrinfo *found;
	MUST(!getaddrinfo(ip, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found));
	((struct sockaddr_in *)found->ai_addr)->sin_port = htons(port);
	return found->ai_addr;
}

static inline int port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

static inline int readable(struct rdma_event_channel *channel, int time)
{
	return poll(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, time) == 1;
}

// next_event returns whether one has come in that time.
static inline int next_event(struct rdma_event_channel *channel, int time)
{
	struct rdma_cm_event *event;
	if (!readable(channel, time))
		return 0;
	MUST(!rdma_get_cm_event(channel, &event));
	last = *event;
	memset(last_data, 0, sizeof last_data);
	if (last.param.conn.private_data_len)
		memcpy(last_data, last.param.conn.private_data, last.param.conn.private_data_len);
	MUST(!rdma_ack_cm_event(event));
	return 1;
}

static inline struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	MUST(next_event(channel, LONG) && last.event == type);
	return last.id;
}

static inline void answer_event(const char *question, struct rdma_event_channel *channel, int time)
{
	if (next_event(channel, time))
		printf("%s: %s, status %d\n", question, rdma_event_str(last.event), last.status);
	else
		printf("%s: no event\n", question);
}

static inline struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	MUST(!rdma_create_id(channel, &id, NULL, space));
	return id;
}

static inline int set_flag(struct rdma_cm_id *id, int option, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value);
}

static inline int set_byte(struct rdma_cm_id *id, int option, uint8_t value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value);
}

static inline struct rdma_cm_id *bound(struct rdma_cm_id *id, const char *ip, int port)
{
	MUST(!rdma_bind_addr(id, address(ip, port)));
	return id;
}

static inline struct rdma_cm_id *listening(struct rdma_cm_id *id)
{
	MUST(!rdma_listen(id, 8));
	return id;
}

// resolved and routed take the ID to a port of the device's own address.
static inline struct rdma_cm_id *resolved(struct rdma_cm_id *id, int port)
{
	MUST(!rdma_resolve_addr(id, NULL, address(own, port), LONG));
	return await(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static inline struct rdma_cm_id *routed(struct rdma_cm_id *id, int port)
{
	MUST(!rdma_resolve_route(resolved(id, port), LONG));
	return await(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static uint32_t next_qpn = 0x100000;

// new_param names a QP that does not exist, which rdma_cm does not mind.
static inline struct rdma_conn_param *new_param(void)
{
	static struct rdma_conn_param param;
	param = (struct rdma_conn_param){.qp_num = next_qpn++};
	return &param;
}

// calling has the ID send a request.
static inline struct rdma_cm_id *calling(struct rdma_cm_id *id, int port)
{
	MUST(!rdma_connect(routed(id, port), new_param()));
	return id;
}
