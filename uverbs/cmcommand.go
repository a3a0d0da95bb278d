//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A cmCall is one command of rdma_cm in progress.
type cmCall struct {
	*cmChannel
	caller caller
	args   []byte // those not yet decoded
	room   int    // for the response
	wait   *wait  // set by a command that would block
	quiet  bool   // its failure is no mistake
}

// cmCommands has all of Linux's numbers. serve is nil for one that this host lacks: those that can
// take an AF_IB address, which librdmacm then does without. room is the least for the response.
var cmCommands = [...]struct {
	name  string
	serve func(*cmCall) error
	room  int
}{
	0:  {"rdma_create_id", decoded((*cmCall).createID), 4},
	1:  {"rdma_destroy_id", decoded((*cmCall).destroyID), 4},
	2:  {"rdma_bind_addr", decoded((*cmCall).bind), 0},
	3:  {"rdma_resolve_addr", decoded((*cmCall).resolveAddr), 0},
	4:  {"rdma_resolve_route", decoded((*cmCall).resolveRoute), 0},
	5:  {"the query of a route", decoded((*cmCall).queryRoute), binary.Size(routeResponse{}) - 8}, // without the index
	6:  {"rdma_connect", decoded((*cmCall).connect), 0},
	7:  {"rdma_listen", decoded((*cmCall).listen), 0},
	8:  {"rdma_accept", decoded((*cmCall).accept), 0},
	9:  {"rdma_reject", decoded((*cmCall).reject), 0},
	10: {"rdma_disconnect", decoded((*cmCall).disconnect), 0},
	11: {"rdma_init_qp_attr", decoded((*cmCall).initQPAttr), binary.Size(cmQPAttr{})},
	12: {"rdma_get_cm_event", decoded((*cmCall).getEvent), binary.Size(eventResponse{}) - binary.Size(ece{})},
	14: {"rdma_set_option", decoded((*cmCall).setOption), 0},
	15: {"rdma_notify", decoded((*cmCall).notify), 0},
	16: {"rdma_join_multicast", decoded((*cmCall).join), 4},
	17: {"rdma_leave_multicast", decoded((*cmCall).leave), 4},
	18: {"rdma_migrate_id", decoded((*cmCall).migrate), 0},
	20: {"rdma_bind_addr", (*cmCall).bindAnyFamily, 0},
	23: {"rdma_resolve_addrinfo", decoded((*cmCall).resolveService), 0},
	24: {"rdma_write_cm_event", decoded((*cmCall).writeEvent), 0},
}

func decoded[In any](f func(*cmCall, *In) error) func(*cmCall) error {
	return func(c *cmCall) error {
		var in In
		n, err := binary.Decode(c.args, order, &in)
		if err != nil {
			return failure(unix.EINVAL, "the command has %d bytes, and needs %d", len(c.args), binary.Size(&in))
		}
		c.args = c.args[n:]
		return f(c, &in)
	}
}

// write serves the command of size bytes at addr. With a wait, the errno is EAGAIN.
func (ch *cmChannel) write(from caller, addr uint64, size int) (*wait, unix.Errno) {
	c := &cmCall{cmChannel: ch, caller: from}
	name, err := c.run(addr, size)
	if err != nil && c.wait == nil && !c.quiet && from.Waiting() {
		ch.report("%s failed with %s: %v", name, unix.ErrnoName(errnoOf(err)), err)
	}
	return c.wait, errnoOf(err)
}

// run returns the name of the command too.
func (c *cmCall) run(addr uint64, size int) (string, error) {
	const unnamed, longest = "a write to an event channel", 512 // no command uses more
	command := make([]byte, min(max(size, 0), longest))
	if _, err := c.caller.ReadAt(command, int64(addr)); err != nil {
		return unnamed, err
	}
	var header cmHeader
	n, err := binary.Decode(command, order, &header)
	switch {
	case err != nil, n+int(header.In) > size:
		return unnamed, failure(unix.EINVAL, "it has %d bytes, which is less than a whole command", size)
	case header.Command >= uint32(len(cmCommands)):
		return unnamed, failure(unix.EINVAL, "rdma_cm has no command %d", header.Command)
	case cmCommands[header.Command].serve == nil:
		return unnamed, failure(unix.ENOSYS, "this host does not have command %d", header.Command)
	}
	cmd := &cmCommands[header.Command]
	c.args, c.room = command[n:min(n+int(header.In), longest)], int(header.Out)
	if err := c.checkCaller(); err != nil {
		return cmd.name, err
	}
	if c.room < cmd.room {
		return cmd.name, failure(unix.ENOSPC, "the response has %d bytes, and there is room for %d", cmd.room, c.room)
	}
	return cmd.name, cmd.serve(c)
}

// checkCaller is Linux's rule for commands that come by write: only the security context that has
// opened the file may give them.
func (c *cmCall) checkCaller() error {
	credentials, err := c.caller.Credentials()
	if err != nil || credentials == c.owner.credentials {
		return err
	}
	if pid, _, _ := c.caller.Process(); pid != c.owner.pid {
		return failure(unix.EACCES, "process %d has only inherited the event channel: create one after the fork", pid)
	}
	return failure(unix.EACCES, "the user, groups or capabilities have changed since the event channel was created: create one after that")
}
