// Who may use an event channel, when it is readable, and what becomes of unread events.
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "cm.h"

static struct rdma_cm_id *resolving(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	MUST(!rdma_resolve_addr(id, NULL, address(own, 1), LONG));
	return id;
}

static void *create_in_thread(void *question)
{
	struct rdma_cm_id *id;
	answer_call(question, rdma_create_id(server, &id, NULL, RDMA_PS_TCP));
	return NULL;
}

static void callers(void)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id = resolving(server), *other;
	int status;
	MUST(readable(server, LONG));
	if (!fork()) {
		printf("a child polls: readable %d\n", readable(server, 0));
		answer_call("a child reads an event", rdma_get_cm_event(server, &event));
		answer_call("a child creates an ID", rdma_create_id(server, &other, NULL, RDMA_PS_TCP));
		answer_call("a child creates one on its own channel", rdma_create_id(new_channel(), &other, NULL, RDMA_PS_TCP));
		rdma_destroy_id(id);
		_exit(0);
	}
	MUST(wait(&status) > 0 && status == 0);
	answer_event("the parent's ID, which the child has destroyed", server, LONG);

	pthread_t thread;
	MUST(!pthread_create(&thread, NULL, create_in_thread, "another thread creates an ID") && !pthread_join(thread, NULL));
}

static void edges(void)
{
	enum { EVENTS = 5000 }; // more than a page has bytes
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_event *event;
	struct epoll_event watch = {.events = EPOLLIN | EPOLLET};
	int set = epoll_create1(0), edges = 0, events = 0;
	MUST(!fcntl(channel->fd, F_SETFL, O_NONBLOCK) && !epoll_ctl(set, EPOLL_CTL_ADD, channel->fd, &watch));
	answer_call("reading an empty channel", rdma_get_cm_event(channel, &event));
	while (edges < EVENTS && resolving(channel) && epoll_wait(set, &watch, 1, LONG) == 1)
		edges++;
	MUST(next_event(channel, 0));
	printf("an edge from reading: %d\n", epoll_wait(set, &watch, 1, 0));
	for (events = 1; next_event(channel, 0);)
		events++;
	printf("events with none read between: %d edges, %d events\n", edges, events);
	rdma_destroy_event_channel(channel);
}

static void unread_events(void)
{
	struct rdma_cm_id *id = resolving(client);
	MUST(readable(client, LONG) && !rdma_migrate_id(id, server));
	printf("migrating with an event: the old channel readable %d, the new %d\n", readable(client, 0), readable(server, 0));
	answer_call("migrating to the same channel", rdma_migrate_id(id, server));
	MUST(!rdma_destroy_id(id));
	printf("destroying with an event: readable %d\n", readable(server, 0));
}

static void unread_requests(void)
{
	struct rdma_cm_id *listener = listening(bound(new_id(server, RDMA_PS_TCP), own, 0));
	struct rdma_cm_id *id = calling(new_id(client, RDMA_PS_TCP), port_of(listener));
	MUST(readable(server, LONG) && !rdma_destroy_id(id));
	calling(new_id(client, RDMA_PS_TCP), 1); // whose rejection follows the first client's
	await(client, RDMA_CM_EVENT_REJECTED);
	id = await(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	answer_call("accepting a client that has given up", rdma_accept(id, new_param()));

	calling(new_id(client, RDMA_PS_TCP), port_of(listener));
	MUST(readable(server, LONG) && !rdma_destroy_id(listener));
	answer_event("the client of a listener that is destroyed", client, LONG);
	answer_event("that listener's request", server, 0);

	struct rdma_event_channel *channel = new_channel();
	calling(new_id(client, RDMA_PS_TCP), port_of(listening(bound(new_id(channel, RDMA_PS_TCP), own, 0))));
	MUST(readable(channel, LONG));
	rdma_destroy_event_channel(channel);
	answer_event("the client of a channel that is closed", client, LONG);
}

int main(int argc, char **argv)
{
	set_up(argc, argv);
	callers();
	edges();
	unread_events();
	unread_requests();
}
