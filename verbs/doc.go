// Package verbs is RDMA for programs that have no RDMA card: the verbs of
// libibverbs, over RoCEv2 on a UDP socket or over a fabric inside the process.
//
// [Open] gives a [Device]. On it, allocate a [PD] and a [CQ]; in the PD,
// register memory as an [MR] and create a [QP]. Swap [Endpoint] values with the
// peer by any means, call [QP.Connect], post work with [QP.PostRecv] and
// [QP.PostSend], and collect the results with [CQ.Wait] or [CQ.Poll].
//
// # Memory
//
// An address is a number in a region's own range, not a pointer: take it from
// [MR.Addr] or [MR.SGE]. The device owns the memory that a request names from
// its post until its completion. To look at memory that a peer may be writing,
// use [MR.Do].
//
// # Errors
//
// An error says what was wrong, with the values. With [errors.Is] it matches
// one of this package's sentinels and the errno that libibverbs would give. A
// request that fails after its post completes with a [Status] and a cause; see
// [WC.Err].
//
// # Concurrency
//
// Every handle is safe for concurrent use. Closing one twice does nothing.
// Options are structs whose zero value works, and a nil pointer to one stands
// for that.
//
// RoCE has no authentication or encryption. Whoever can reach a device's
// address and guess a QP number, a PSN and a key can use that key.
package verbs
