// cm_cases NAME [ADDRESS] does one thing with librdmacm, and succeeds if it has had Linux's
// events and errno values. The tests run it on rxe too.
#define _GNU_SOURCE
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static const char *host = "127.0.0.1";
static struct rdma_event_channel *server, *client;
static struct rdma_cm_event last;
static char last_data[256];

static struct sockaddr *address(const char *name, uint16_t network_port)
{
	static struct sockaddr_in6 result;
	struct addrinfo *found;
	CHECK(!getaddrinfo(name, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found));
	memcpy(&result, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	result.sin6_port = network_port;
	return (struct sockaddr *)&result;
}

static void expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type, int status)
{
	struct rdma_cm_event *e;
	CHECK(!rdma_get_cm_event(channel, &e));
	if (e->event != type || e->status != status) {
		printf("got %s with status %d, want %s with %d\n", rdma_event_str(e->event), e->status, rdma_event_str(type), status);
		exit(1);
	}
	last = *e;
	if (e->param.conn.private_data_len)
		memcpy(last_data, e->param.conn.private_data, e->param.conn.private_data_len);
	rdma_ack_cm_event(e);
}

static struct rdma_cm_id *new_id(struct rdma_event_channel **channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	CHECK((*channel || (*channel = rdma_create_event_channel())) && !rdma_create_id(*channel, &id, NULL, space));
	return id;
}

static void add_qp(struct rdma_cm_id *id)
{
	CHECK(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 0}, .qp_type = id->qp_type}));
}

static struct rdma_cm_id *listener(enum rdma_port_space space)
{
	struct rdma_cm_id *id = new_id(&server, space);
	CHECK(!rdma_bind_addr(id, address(strchr(host, ':') ? "::" : "0.0.0.0", 0)) && !id->verbs && !rdma_listen(id, 8));
	return id;
}

static struct rdma_cm_id *call(enum rdma_port_space space, uint16_t network_port)
{
	struct rdma_cm_id *id = new_id(&client, space);
	CHECK(!rdma_resolve_addr(id, NULL, address(host, network_port), 5000));
	expect(client, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	CHECK(rdma_connect(id, &(struct rdma_conn_param){.qp_num = 9}) && errno == EINVAL && !rdma_resolve_route(id, 5000));
	expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	add_qp(id);
	CHECK(!rdma_connect(id, &(struct rdma_conn_param){"hello", 6, .responder_resources = 2, .initiator_depth = 3, .retry_count = 7}));
	return id;
}

static struct rdma_cm_id *accept_next(void)
{
	expect(server, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	CHECK(!strcmp(last_data, "hello"));
	add_qp(last.id);
	CHECK(!rdma_accept(last.id, &(struct rdma_conn_param){"welcome", 8, .responder_resources = 1, .initiator_depth = 2}));
	return last.id;
}

static void connection(void)
{
	struct rdma_cm_id *l = listener(RDMA_PS_TCP), *c = call(RDMA_PS_TCP, rdma_get_src_port(l)), *s = accept_next();
	struct rdma_conn_param *p = &last.param.conn;
	CHECK(last.listen_id == l && p->private_data_len == 56 && p->responder_resources == 3 && p->initiator_depth == 2);
	CHECK(rdma_get_dst_port(s) == rdma_get_src_port(c) && rdma_get_src_port(s) == rdma_get_src_port(l));
	CHECK(!memcmp(rdma_get_local_addr(s), rdma_get_peer_addr(c), 8));
	expect(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	CHECK(!strcmp(last_data, "welcome") && p->private_data_len == 196 && p->responder_resources == 2 && p->initiator_depth == 1);
	expect(server, RDMA_CM_EVENT_ESTABLISHED, 0);
	CHECK(rdma_notify(s, IBV_EVENT_COMM_EST) && errno == EISCONN && !rdma_disconnect(c));
	expect(server, RDMA_CM_EVENT_DISCONNECTED, 0);
	CHECK(!rdma_disconnect(s));
	expect(client, RDMA_CM_EVENT_DISCONNECTED, 0);
	expect(client, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	expect(server, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
}

static void rejections(void)
{
	struct rdma_cm_id *l = listener(RDMA_PS_TCP);
	uint16_t port = rdma_get_src_port(l);
	call(RDMA_PS_TCP, port);
	expect(server, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	CHECK(rdma_reject(last.id, last_data, 149) && errno == EINVAL && !rdma_reject(last.id, "busy", 5));
	expect(client, RDMA_CM_EVENT_REJECTED, 28);
	CHECK(!strcmp(last_data, "busy") && !rdma_destroy_id(l));
	call(RDMA_PS_TCP, port);
	expect(client, RDMA_CM_EVENT_REJECTED, 8);
}

static void datagrams(void)
{
	struct rdma_cm_id *l = listener(RDMA_PS_UDP);
	call(RDMA_PS_UDP, rdma_get_src_port(l));
	struct rdma_cm_id *s = accept_next();
	expect(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	CHECK(!strcmp(last_data, "welcome") && last.param.ud.qp_num == s->qp->qp_num && last.param.ud.qkey == RDMA_UDP_QKEY);
	call(RDMA_PS_UDP, rdma_get_src_port(l));
	expect(server, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	CHECK(!rdma_reject(last.id, NULL, 0));
	expect(client, RDMA_CM_EVENT_UNREACHABLE, 2);
}

static void ports(void)
{
	int on = 1;
	struct rdma_cm_id *x = new_id(&server, RDMA_PS_TCP), *y = new_id(&server, RDMA_PS_TCP), *z = new_id(&server, RDMA_PS_TCP);
	CHECK(rdma_set_option(x, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, 1) && errno == EINVAL);
	CHECK(rdma_set_option(x, RDMA_OPTION_ID, 99, &on, sizeof on) && errno == ENOSYS);
	CHECK(!rdma_set_option(x, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on));
	CHECK(!rdma_set_option(y, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on));
	CHECK(rdma_bind_addr(x, address("192.0.2.77", 0)) && errno == EADDRNOTAVAIL && !rdma_bind_addr(x, address(host, 0)));
	CHECK(rdma_bind_addr(z, address(host, rdma_get_src_port(x))) && errno == EADDRINUSE);
	CHECK(!rdma_bind_addr(y, address(host, rdma_get_src_port(x))) && rdma_listen(y, 1) && errno == EADDRINUSE);
	CHECK(!rdma_bind_addr(new_id(&server, RDMA_PS_UDP), address(host, rdma_get_src_port(x))));
	CHECK(!rdma_destroy_id(x) && !rdma_listen(y, 1) && rdma_listen(y, 2) && errno == EINVAL);
}

static void polling(void)
{
	struct rdma_cm_event *e;
	struct rdma_cm_id *id = new_id(&server, RDMA_PS_TCP);
	struct pollfd ready = {server->fd, POLLIN, 0};
	fd_set set;
	CHECK(!fcntl(server->fd, F_SETFL, O_NONBLOCK) && rdma_get_cm_event(server, &e) && errno == EAGAIN && !poll(&ready, 1, 0));
	CHECK(!rdma_resolve_addr(id, NULL, address(host, 1), 5000) && server->fd < FD_SETSIZE);
	FD_ZERO(&set);
	FD_SET(server->fd, &set);
	CHECK(select(server->fd + 1, &set, NULL, NULL, NULL) == 1);
	CHECK((client = rdma_create_event_channel()) && !rdma_migrate_id(id, client) && !poll(&ready, 1, 0));
	expect(client, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

static void peer_dies(void)
{
	struct rdma_cm_id *l = listener(RDMA_PS_TCP);
	char port[8];
	snprintf(port, sizeof port, "%d", rdma_get_src_port(l));
	pid_t child = fork();
	if (!child) {
		setenv("PORT", port, 1);
		execl("/proc/self/exe", "cm_cases", "stay_connected", host, NULL);
	}
	accept_next();
	expect(server, RDMA_CM_EVENT_ESTABLISHED, 0);
	CHECK(!kill(child, SIGKILL));
	expect(server, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void stay_connected(void)
{
	call(RDMA_PS_TCP, atoi(getenv("PORT")));
	expect(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	pause();
}

static int alarm_pipe[2];

static void on_alarm(int number)
{
	CHECK(write(alarm_pipe[1], &number, 1) == 1);
}

static void *resolve_after_alarm(void *id)
{
	char byte;
	CHECK(read(alarm_pipe[0], &byte, 1) == 1 && !rdma_resolve_addr(id, NULL, address(host, 1), 5000));
	return NULL;
}

static void *wait_for_ever(void *unused)
{
	expect(server, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
	return unused;
}

static void signals(void)
{
	struct rdma_cm_event *e;
	struct rdma_cm_id *id = new_id(&server, RDMA_PS_TCP);
	pthread_t thread;
	void *result;
	CHECK(!pipe(alarm_pipe) && !sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL));
	CHECK(!pthread_create(&thread, NULL, resolve_after_alarm, id) && !ualarm(50000, 0));
	expect(server, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	CHECK(!pthread_join(thread, NULL) && !sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL));
	ualarm(50000, 50000);
	CHECK(rdma_get_cm_event(server, &e) && errno == EINTR);
	ualarm(0, 0);
	CHECK(!pthread_create(&thread, NULL, wait_for_ever, NULL) && !usleep(50000) && !pthread_cancel(thread));
	CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}

static volatile sig_atomic_t alarms;

static void count_alarm(int signal) { alarms += signal == SIGALRM; }

// A command that waits for nothing does not fail with EINTR, although the handler lacks SA_RESTART.
static void commands_amid_signals(void)
{
	struct rdma_cm_id *idle = new_id(&server, RDMA_PS_TCP);
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	CHECK(cq && !sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_alarm}, NULL));
	for (ualarm(1000, 1000); alarms < 1000;) {
		struct ibv_pd *pd = ibv_alloc_pd(context);
		CHECK(pd && !ibv_dealloc_pd(pd) && !ibv_req_notify_cq(cq, 0));
		CHECK(!rdma_destroy_id(new_id(&server, RDMA_PS_TCP)));
		CHECK(rdma_reject(idle, NULL, 0) == -1 && errno == EINVAL);
	}
	ualarm(0, 0);
}

static void *give_commands(void *id)
{
	for (uint8_t tos = 0;;)
		CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
	return NULL;
}

// A command is a cancellation point.
static void cancel(void)
{
	pthread_t thread;
	void *result;
	CHECK(!pthread_create(&thread, NULL, give_commands, new_id(&server, RDMA_PS_TCP)) && !pthread_cancel(thread));
	CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}

// A process stops although one of its threads waits for an event.
static void stop(void)
{
	pthread_t thread;
	int status;
	pid_t child = fork();
	if (!child) {
		new_id(&server, RDMA_PS_TCP);
		CHECK(!pthread_create(&thread, NULL, wait_for_ever, NULL) && !usleep(50000));
		exit(raise(SIGSTOP));
	}
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	CHECK(!kill(child, SIGCONT) && waitpid(child, &status, 0) == child && status == 0);
}

// Channels take the lowest free descriptors, as any file does, until a limit is reached. goroce
// has the same hard limit, and needs some for itself.
static void many_channels(void)
{
	struct rlimit limit;
	struct rdma_event_channel *channel;
	int lowest;
	CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
	new_id(&server, RDMA_PS_TCP);
	do {
		lowest = dup(0);
		close(lowest);
		channel = rdma_create_event_channel();
	} while (channel && channel->fd == lowest);
	CHECK(!channel && errno == EMFILE);
	CHECK(lowest < 0 || (rlim_t)lowest > limit.rlim_max - 32);
}

int main(int argc, char **argv)
{
#define CASE(f) {#f, f}
	static const struct test_case cases[] = {
		CASE(connection), CASE(rejections), CASE(datagrams), CASE(ports), CASE(polling), CASE(peer_dies),
		CASE(stay_connected), CASE(signals), CASE(commands_amid_signals), CASE(cancel), CASE(stop), CASE(many_channels), {0},
	};
	if (argc == 3)
		host = argv[--argc];
	return run_case(cases, argc, argv);
}
