// Every command of a connection, at every step of it: what it returns, and what both sides then hear.
#include "cm.h"

enum step { ROUTED, REQUESTED, ACCEPTED, ESTABLISHED, DISCONNECTING, REJECTED, STEPS };
static const char *const steps[] = {"routed", "requested", "accepted", "established", "disconnecting", "rejected"};

static char much[255];

static int connect_(struct rdma_cm_id *id) { return rdma_connect(id, new_param()); }
static int accept_(struct rdma_cm_id *id) { return rdma_accept(id, new_param()); }
static int reject(struct rdma_cm_id *id) { return rdma_reject(id, NULL, 0); }
static int reject_with_too_much(struct rdma_cm_id *id) { return rdma_reject(id, much, 149); }
static int notify(struct rdma_cm_id *id) { return rdma_notify(id, IBV_EVENT_COMM_EST); }
static int notify_of_error(struct rdma_cm_id *id) { return rdma_notify(id, IBV_EVENT_QP_FATAL); }

static int accept_with_too_much(struct rdma_cm_id *id)
{
	return rdma_accept(id, &(struct rdma_conn_param){.private_data = much, .private_data_len = 197, .qp_num = 9});
}

static int attributes(struct rdma_cm_id *id, enum ibv_qp_state state)
{
	int mask;
	return rdma_init_qp_attr(id, &(struct ibv_qp_attr){.qp_state = state}, &mask);
}

static int for_init(struct rdma_cm_id *id) { return attributes(id, IBV_QPS_INIT); }
static int for_rtr(struct rdma_cm_id *id) { return attributes(id, IBV_QPS_RTR); }
static int for_error(struct rdma_cm_id *id) { return attributes(id, IBV_QPS_ERR); }

static const struct command {
	const char *name;
	int (*give)(struct rdma_cm_id *);
} commands[] = {
	{"connect", connect_}, {"accept", accept_}, {"accept with too much", accept_with_too_much}, {"establish", rdma_establish},
	{"reject", reject}, {"reject with too much", reject_with_too_much}, {"disconnect", rdma_disconnect}, {"destroy", rdma_destroy_id},
	{"notify", notify}, {"notify of an error", notify_of_error},
	{"attributes for INIT", for_init}, {"attributes for RTR", for_rtr}, {"attributes for ERR", for_error},
};

// A trial has channels of its own, so that all can wait for their events together.
static struct trial {
	char question[100];
	int error;
	struct rdma_event_channel *client, *server;
} trials[2 * STEPS * 2 * sizeof commands / sizeof *commands], *next = trials;

// reach takes a new connection to a step, and returns one of its ends.
static struct rdma_cm_id *reach(struct trial *t, enum rdma_port_space space, enum step step, int of_server)
{
	struct rdma_cm_id *listener = listening(bound(new_id(t->server, space), own, 0));
	struct rdma_cm_id *c = routed(new_id(t->client, space), port_of(listener)), *s = listener;
	if (step >= REQUESTED) {
		MUST(!connect_(c));
		s = await(t->server, RDMA_CM_EVENT_CONNECT_REQUEST);
	}
	if (step == REJECTED) {
		MUST(!reject(s) && next_event(t->client, LONG));
		return of_server ? s : c;
	}
	if (step >= ACCEPTED)
		MUST(!accept_(s) && next_event(t->client, LONG));
	if (step >= ESTABLISHED) {
		MUST(!rdma_establish(c));
		await(t->server, RDMA_CM_EVENT_ESTABLISHED);
	}
	if (step >= DISCONNECTING) {
		MUST(!rdma_disconnect(c));
		await(t->server, RDMA_CM_EVENT_DISCONNECTED);
	}
	return of_server ? s : c;
}

static void try_all(enum rdma_port_space space, enum step step, int of_server)
{
	for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
		struct trial *t = next++;
		snprintf(t->question, sizeof t->question, "%s, %s, %s, %s", space == RDMA_PS_TCP ? "RC" : "UD", steps[step],
			 of_server ? "server" : "client", commands[i].name);
		t->client = new_channel();
		t->server = new_channel();
		t->error = commands[i].give(reach(t, space, step, of_server)) ? errno : 0;
	}
}

static void print_events(const char *side, struct rdma_event_channel *channel)
{
	while (next_event(channel, 0))
		printf("; the %s has %s %d", side, rdma_event_str(last.event), last.status);
}

// Linux goes on waiting for the answer to a REQ or a REP whose sender has rejected the connection, and
// the channel's last close waits for that: over a minute. So a child outlives this process.
static void leave_closing_to_a_child(void)
{
	int parent[2];
	char byte;
	MUST(!pipe(parent));
	if (!fork()) {
		close(STDOUT_FILENO);
		close(STDERR_FILENO);
		close(parent[1]);
		_exit(read(parent[0], &byte, 1));
	}
}

int main(int argc, char **argv)
{
	set_up(argc, argv);
	// The connections outlive this program, and would make a later one with their QP numbers stale.
	next_qpn = 0x200000 + getpid() % 0x2000 * 0x400;
	for (enum step step = 0; step < STEPS; step++)
		for (int of_server = 0; of_server < 2; of_server++) {
			try_all(RDMA_PS_TCP, step, of_server);
			if (step != ESTABLISHED && step != DISCONNECTING)
				try_all(RDMA_PS_UDP, step, of_server);
		}

	// The last connection's timewait ends after all that the trials have caused.
	struct trial final = {.client = client, .server = server};
	MUST(!rdma_disconnect(reach(&final, RDMA_PS_TCP, DISCONNECTING, 1)));
	await(client, RDMA_CM_EVENT_DISCONNECTED);
	await(client, RDMA_CM_EVENT_TIMEWAIT_EXIT);

	for (struct trial *t = trials; t < next; t++) {
		printf("%s: %s", t->question, errno_name(t->error));
		print_events("client", t->client);
		print_events("server", t->server);
		printf("\n");
	}
	leave_closing_to_a_child();
}
