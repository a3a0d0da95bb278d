// Package seccomp has Linux pass RDMA's system calls, in a process and its descendants, to a
// supervisor. A signal can fail a trapped call with EINTR, so by default the filter traps none that
// other code makes. See seccomp_unotify(2).
package seccomp
