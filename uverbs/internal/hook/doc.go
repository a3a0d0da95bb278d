// Package hook has a process that looks for RDMA devices pass some of its calls to the supervisor.
//
// A seccomp filter sees only a call's registers, and a signal can fail a call that it traps. So the
// filter cannot be given open, write or sendmsg, which every program calls. Instead, when a process
// first opens RDMA's netlink socket, [Install] points its imports of those functions at a stub. The
// stub tests whether a call concerns a device. If not, it jumps to the function itself. If so, it
// asks the supervisor by a call that no other code makes, and repeats that after a signal.
//
// Only the process's private memory changes: its import tables, and the unused ends of pages of code.
package hook
