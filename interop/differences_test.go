//go:build interop && linux

package interop

// A difference is a question of TestDifferential that goroce answers otherwise than rxe, on purpose.
type difference struct{ question, rxe, goroce string }

// differences is by program. An entry fails the test unless both answer as it says.
var differences = map[string][]difference{
	"device": {
		// No memory is persistent, and none is pinned.
		{"it has FLUSH to persistence", "yes", "no"},
		{"it has on-demand paging", "no", "yes"},
	},
	"regions": {
		// Cards have these.
		{"zero-based", "EOPNOTSUPP", "success"},
		{"on demand", "EOPNOTSUPP", "success"},
	},
	"queues": {
		// Programs ask for what their card has. Only what is advertised has to fit a small /dev/shm.
		{"a CQ of twice max_cqe", "EINVAL", "success"},
		// A device may give more than it is asked for, and each rounds in its own way.
		{"the sizes of a QP of 1, 1, 1, 1, 100", "1, 1, 6, 1, 100", "1, 1, 1, 1, 100"},
		{"the sizes of a QP of zeros", "0, 0, 0, 0, 0", "0, 0, 1, 1, 16"},
		// A run needs no privilege, so this is Linux's answer to root.
		{"a raw QP", "EPERM", "EOPNOTSUPP"},
		// ibv_create_srq(3) says that the limit is irrelevant there.
		{"an SRQ created with a limit", "success, and it has 15, 1, 5", "success, and it has 15, 1, 0"},
	},
	"attributes": {
		// rxe does not check these against its limits or the table of states, as a card's driver does.
		{"P_Key index 1", "success, state 1", "EINVAL, state 0"},
		{"MTU code 0", "success, state 2", "EINVAL, state 1"},
		{"255 READs as responder", "success, state 2", "EINVAL, state 1"},
		{"a timeout in RTS, with no state", "success, state 3", "EINVAL, state 3"},
		// The device has only an IPv4 address, so it could neither send to the group nor hear it.
		{"an AH from IPv4 to an IPv6 group", "success", "EINVAL"},
		{"attaching to an IPv6 group", "success", "EINVAL"},
	},
	"requests": {
		// These are the specification's statuses.
		{"a bad lkey", "Work Request Flushed Error", "local protection error"},
		{"a bad lkey, unsignaled", "Work Request Flushed Error", "local protection error"},
		{"an atomic of 16 bytes", "success", "local length error"},
		{"a SEND longer than its receive", "remote operation error", "remote invalid request error"},
		// On a card, only a completion frees slots.
		{"a post when a full queue's requests were unsignaled", "success", "ENOMEM"},
	},
	"cm_ports": {
		// No test should need root.
		{"binding below port 1024", "EACCES", "success"},
	},
	"cm_parameters": {
		// The device has no persistent memory to flush.
		{"usual, the client's INIT", "mask 0x39, port 1, rights 0x30e, Q_Key 0", "mask 0x39, port 1, rights 0x10e, Q_Key 0"},
		{"usual, the server's INIT", "mask 0x39, port 1, rights 0x30e, Q_Key 0", "mask 0x39, port 1, rights 0x10e, Q_Key 0"},
	},
}
