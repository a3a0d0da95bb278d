// Completion channels and asynchronous events: who is woken, and what a destroyed object leaves.
#include <sys/epoll.h>

#include "verbs.h"

static void make_nonblocking(int fd)
{
	MUST(!fcntl(fd, F_SETFL, O_NONBLOCK));
}

static struct ibv_qp *new_loop(struct ibv_cq *cq)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_RC, cq);
	bring(qp, IBV_QPS_RTS, qp->qp_num);
	return qp;
}

// complete_one returns once the CQ has had a completion, and has raised any event for it.
static void complete_one(struct ibv_qp *qp)
{
	MUST(!strcmp(outcome(qp, request(IBV_WR_RDMA_WRITE, NULL, NULL, 0)), "success"));
	MUST(!ibv_resize_cq(qp->send_cq, qp->send_cq->cqe)); // which waits for the CQ's lock
}

static void raise_event(struct ibv_qp *qp)
{
	MUST(!ibv_req_notify_cq(qp->send_cq, 0));
	complete_one(qp);
}

// take_events counts those that are ready, each of which must be for cq.
static int take_events(struct ibv_comp_channel *channel, struct ibv_cq *cq)
{
	struct ibv_cq *which;
	void *unused;
	int n = 0;
	for (; !ibv_get_cq_event(channel, &which, &unused); n++)
		MUST(which == cq);
	MUST(errno == EAGAIN);
	ibv_ack_cq_events(cq, n);
	return n;
}

static void ask_about_channels(void)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	MUST(channel);
	printf("a channel closes on exec: %d\n", fcntl(channel->fd, F_GETFD));
	make_nonblocking(channel->fd);
	struct ibv_cq *cq = new_cq(7, channel), *other = new_cq(7, channel);
	struct ibv_qp *qp = new_loop(cq), *other_qp = new_loop(other);
	complete_one(qp);
	printf("events without arming: %d\n", take_events(channel, cq));
	MUST(!ibv_req_notify_cq(cq, 0));
	raise_event(qp);
	complete_one(qp);
	printf("events after arming twice, and two completions: %d\n", take_events(channel, cq));
	MUST(!ibv_req_notify_cq(cq, 1));
	complete_one(qp);
	printf("events when armed for solicited ones: %d\n", take_events(channel, cq));
	MUST(!ibv_req_notify_cq(cq, 0) && !ibv_req_notify_cq(cq, 1));
	complete_one(qp);
	printf("events when armed for any, then for solicited ones: %d\n", take_events(channel, cq));

	struct epoll_event e = {EPOLLIN | EPOLLET};
	int set = epoll_create1(0), edges = 0;
	MUST(!epoll_ctl(set, EPOLL_CTL_ADD, channel->fd, &e));
	for (int i = 0; i < 3; i++) {
		raise_event(qp);
		edges += epoll_wait(set, &e, 1, 0);
	}
	printf("edges of three events that stay unread: %d\n", edges);
	printf("those events: %d\n", take_events(channel, cq));

	for (int i = 0; i < 600; i++) {
		raise_event(other_qp);
		raise_event(qp);
	}
	MUST(!ibv_destroy_qp(other_qp) && !ibv_destroy_cq(other));
	printf("events left of two CQs' when one is destroyed: %d\n", take_events(channel, cq));
	raise_event(qp);
	answer_errno("destroying a channel in use", ibv_destroy_comp_channel(channel));
	MUST(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
	answer_whether("the channel is readable after its last CQ", has_input(channel->fd));
	answer_errno("destroying it then", ibv_destroy_comp_channel(channel));
}

static void answer_event(const char *question, void *element)
{
	struct ibv_async_event event;
	await_input(context->async_fd);
	MUST(!ibv_get_async_event(context, &event));
	printf("%s: %s, of %s object\n", question, ibv_event_type_str(event.event_type), (void *)event.element.qp == element ? "that" : "another");
	ibv_ack_async_event(&event);
}

static void ask_about_srq(void)
{
	struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {7, 1}});
	struct ibv_qp_init_attr config = qp_config(IBV_QPT_RC, new_cq(7, NULL));
	config.srq = srq;
	struct ibv_qp *receiver = ibv_create_qp(pd, &config), *sender = new_qp(IBV_QPT_RC, new_cq(7, NULL));
	MUST(srq && receiver);
	connect_qps(sender, receiver);
	struct ibv_recv_wr *bad;
	struct ibv_srq_attr attr = {.srq_limit = 2};
	for (int i = 0; i < 3; i++)
		MUST(!ibv_post_srq_recv(srq, &(struct ibv_recv_wr){0}, &bad));
	MUST(!ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
	outcome(sender, request(IBV_WR_SEND, NULL, NULL, 0));
	answer_whether("an SRQ at its limit has an event", has_input(context->async_fd));
	outcome(sender, request(IBV_WR_SEND, NULL, NULL, 0));
	answer_event("an SRQ below its limit", srq);
	MUST(!ibv_query_srq(srq, &attr));
	printf("its limit then: %u\n", attr.srq_limit);
}

static void drain(struct ibv_qp *qp)
{
	MUST(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1}, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	while (query(qp).sq_draining)
		sched_yield();
}

static void ask_about_qp(void)
{
	struct ibv_async_event event;
	struct ibv_qp *qp = new_loop(new_cq(7, NULL));
	answer_call("no asynchronous event", ibv_get_async_event(context, &event));
	drain(qp);
	answer_event("a QP in SQD", qp);

	for (int i = 0; i < 1000; i++) {
		MUST(!move_to(qp, IBV_QPS_RTS));
		drain(qp);
	}
	for (int i = 0; i < 1000; i++) {
		await_input(context->async_fd);
		MUST(!ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	}
	answer_whether("1000 drains in a row have more events than that", has_input(context->async_fd));

	qp = new_loop(new_cq(1, NULL));
	for (int i = 0; i < 2; i++)
		MUST(!post(qp, request(IBV_WR_RDMA_WRITE, NULL, NULL, 0)));
	answer_event("a CQ that overruns", qp->send_cq);
	MUST(!ibv_destroy_qp(qp));

	qp = new_loop(new_cq(7, NULL));
	drain(qp);
	await_input(context->async_fd);
	MUST(!ibv_destroy_qp(qp));
	answer_whether("an unread event outlasts its QP", has_input(context->async_fd));
}

int main(void)
{
	open_device();
	make_nonblocking(context->async_fd);
	ask_about_channels();
	ask_about_srq();
	ask_about_qp();
}
