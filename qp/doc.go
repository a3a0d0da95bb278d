// Package qp is the protocol: queue pairs, their state table and work queues,
// the requester, completer and responder of the reliable connection, and what
// the unreliable services make of those.
//
// It is passive. Packets and the time go in, packets and a next deadline come
// out, and a network drives it under the link's lock, which guards every field
// here that names no other guard. The lock order is: the link, a work queue's
// posting lock, a completion queue.
//
// The package is sealed: a [Device] is made from types that are internal to the
// module, everything else comes from one, and no zero value works. Nothing here is
// offered to programs, or promised to stay. They use verbs.QP.
package qp
