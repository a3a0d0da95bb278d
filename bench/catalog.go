package main

import (
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

// A kind says what an operation of a test is, and so which figures apply.
type kind uint8

const (
	pingPong  kind = iota + 1 // one of the two messages of a round trip
	roundTrip                 // a request and its response
	stream                    // one of many messages under way
	serial                    // one at a time, but timed in batches
	lookup                    // a call that moves no data
	lifetime                  // a connection, from its request to the end of timewait
	rest                      // none: the devices are left alone
)

// A test is a way to make the ends of a measurement.
type test struct {
	name      string
	about     string
	kind      kind
	size      byteSize // the default
	fixedSize bool
	baseline  string // that runs after it, if any

	// Devices are opened on the given network, where nil means UDP.
	// A lifetime test has no rounds, and so neither of these.
	client func(spec, transport.Network) (client, error)
	server func(spec, transport.Network) (end, error) // nil if the client works alone
}

// tests are those that the command line can name.
var tests = []*test{
	{
		name: "send_lat", about: "SEND ping-pong, half the round trip", kind: pingPong, size: 64,
		client: pingClient(verbs.OpSend), server: pingServer(verbs.OpSend),
	},
	{
		name: "write_lat", about: "WRITE ping-pong, half the round trip", kind: pingPong, size: 64,
		client: pingClient(verbs.OpWrite), server: pingServer(verbs.OpWrite),
	},
	{
		name: "read_lat", about: "READ from a passive target, the whole round trip", kind: roundTrip, size: 64,
		client: newReader, server: newReadTarget,
	},
	{
		name: "atomic_lat", about: "fetch-and-add on a passive target, the whole round trip", kind: roundTrip,
		size: counterSize, fixedSize: true, client: newAdder, server: newCounter,
	},
	{
		name: "write_poll", about: "one WRITE at a time, posted and polled; the mean alone", kind: serial, size: 64,
		client: newWritePoller, server: newStreamSink,
	},
	{
		name: "send_bw", about: "a stream of SENDs", kind: stream, size: mib,
		client: streamClient(verbs.OpSend), server: newReceiver,
	},
	{
		name: "write_bw", about: "a stream of WRITEs to a passive target", kind: stream, size: mib,
		client: streamClient(verbs.OpWrite), server: newStreamSink,
	},
	{
		name: "read_bw", about: "a stream of READs from a passive target", kind: stream, size: mib,
		client: streamClient(verbs.OpRead), server: newStreamSource,
	},
	{
		name: "socket_lat", about: "ping-pong on an RDMA socket and on TCP, half the round trip", kind: pingPong, size: 64,
		baseline: "tcp_rr", client: newSocketPinger, server: newSocketEcho,
	},
	{
		name: "socket_bw", about: "a stream of Writes on an RDMA socket and on TCP", kind: stream, size: mib,
		baseline: "tcp_bw", client: newSocketSender, server: newSocketReceiver,
	},
	{name: "connect", about: "make many connections, send on each and disconnect", kind: lifetime, size: 200},
	{name: "keys", about: "the key check: on a hot key, under contention and among a million", kind: lookup, client: newKeyChecker},
	{
		name: "idle", about: "the CPU time of idle devices, and the heap of an idle QP", kind: rest, size: 64,
		client: newIdler, server: newStreamSink,
	},
}

// baselines do the tests' work without goroce. The command line cannot name them.
var baselines = []*test{
	{
		name: "udp_lat", about: "plain socket, " + spinLabel, kind: pingPong,
		client: newSocketPinger, server: newSocketEcho,
	},
	{
		name: "tcp_lat", about: "plain socket, " + spinLabel, kind: pingPong,
		client: newSocketPinger, server: newSocketEcho,
	},
	{
		name: "tcp_rr", about: "plain socket, blocking", kind: pingPong,
		client: newSocketPinger, server: newSocketEcho,
	},
	{
		name: "udp_bw", about: "plain socket, no offloads", kind: stream,
		client: newSocketSender, server: newSocketReceiver,
	},
	{
		name: "tcp_bw", about: "plain socket, blocking", kind: stream,
		client: newSocketSender, server: newSocketReceiver,
	},
	{name: "memmove", about: "Go's copy", kind: stream, client: newCopier},
}

// find returns nil if the list has no test of that name.
func find(list []*test, name string) *test {
	for _, t := range list {
		if t.name == name {
			return t
		}
	}
	return nil
}

// findAny is find among both the tests and the baselines.
func findAny(name string) *test {
	if t := find(tests, name); t != nil {
		return t
	}
	return find(baselines, name)
}
