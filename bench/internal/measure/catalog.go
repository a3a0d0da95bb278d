package measure

import (
	"slices"
	"time"

	"github.com/goroce/goroce/verbs"
)

// A Kind says what an operation of a test is, and so which figures apply.
type Kind uint8

// The kinds of test.
const (
	PingPong    Kind = iota + 1 // one of the two messages of a round trip
	RoundTrip                   // a request and its response
	Stream                      // one of many messages under way
	Serial                      // one at a time, but timed in batches
	Lookup                      // a call that moves no data
	Connections                 // a connection, from its request to the end of timewait
	Idle                        // none: the devices are left alone
)

// IsLatency reports whether each operation is timed by itself.
func (k Kind) IsLatency() bool { return k == PingPong || k == RoundTrip }

// A Test is a workload of goroce, a baseline, a floor or a peer. It has a server
// if it runs on a network.
type Test struct {
	Name     string
	Kind     Kind
	Size     Size              // of a message, if none is given
	run      func(*env) Result // is either end; nil for a peer
	About    string
	Baseline string // that runs after a test of RDMA sockets

	Net Network // the only one of a baseline or a peer
	peer
}

// Tests are goroce's, which the command line can name.
var Tests = []*Test{
	{Name: "send_lat", Kind: PingPong, Size: 64, run: withOp(pingPong, verbs.OpSend), About: "SEND ping-pong, half the round trip"},
	{Name: "write_lat", Kind: PingPong, Size: 64, run: withOp(pingPong, verbs.OpWrite), About: "WRITE ping-pong, each end polling its memory; half the round trip"},
	{Name: "read_lat", Kind: RoundTrip, Size: 64, run: readLatency, About: "READ from a passive target, the whole round trip"},
	{Name: "atomic_lat", Kind: RoundTrip, Size: CounterSize, run: atomicLatency, About: "fetch-and-add on a passive target, the whole round trip"},
	{Name: "write_poll", Kind: Serial, Size: 64, run: writePoll, About: "one WRITE at a time, posted and polled; the mean alone"},
	{Name: "send_bw", Kind: Stream, Size: MiB, run: withOp(stream, verbs.OpSend), About: "a stream of SENDs"},
	{Name: "write_bw", Kind: Stream, Size: MiB, run: withOp(stream, verbs.OpWrite), About: "a stream of WRITEs to a passive target"},
	{Name: "read_bw", Kind: Stream, Size: MiB, run: withOp(stream, verbs.OpRead), About: "a stream of READs from a passive target"},
	{Name: "socket_lat", Kind: PingPong, Size: 64, run: overRDMA.pingPong, Baseline: "tcp_rr", About: "ping-pong on an RDMA socket and on TCP, half the round trip"},
	{Name: "socket_bw", Kind: Stream, Size: MiB, run: overRDMA.stream, Baseline: "tcp_bw", About: "a stream of Writes on an RDMA socket and on TCP"},
	{Name: "connect", Kind: Connections, Size: 200, run: connections, About: "make many connections, send on each and disconnect"},
	{Name: "keys", Kind: Lookup, run: keys, About: "the key check: on a hot key, under contention and among a million"},
	{Name: "idle", Kind: Idle, run: idle, About: "the CPU time of idle devices, and the heap of an idle QP"},
}

// references do the tests' work without goroce, or are other programs that use it.
// The command line cannot name them.
var references = []*Test{
	{Name: "udp_lat", Kind: PingPong, Net: UDP, run: spinning.pingPong, About: "baseline: plain socket, " + spinLabel},
	{Name: "tcp_lat", Kind: PingPong, Net: TCP, run: spinning.pingPong, About: "baseline: plain socket, " + spinLabel},
	{Name: "tcp_rr", Kind: PingPong, Net: TCP, run: blocking.pingPong, About: "baseline: plain socket, blocking"},
	{Name: "udp_bw", Kind: Stream, Net: UDP, run: spinning.stream, About: "baseline: plain socket, no offloads"},
	{Name: "tcp_bw", Kind: Stream, Net: TCP, run: blocking.stream, About: "baseline: plain socket, blocking"},
	{Name: "memmove", Kind: Stream, run: memmove, About: "baseline: Go's copy"},

	{Name: "udp_4k_gso_iovec_roce", Kind: Stream, run: offloadedStream},
	{Name: "process_vm_writev", Kind: Stream, Net: SHM, run: processWrite},
	{Name: "chan_pingpong", Kind: Serial, run: chanPingPong},
	{Name: "key_lockfree_2g", Kind: Lookup, run: lockFreeKeyCheck},

	ucx("ucx_send", TCP, PingPong, "tag_lat"),
	ucx("ucx_read", TCP, RoundTrip, "ucp_get"),
	ucx("ucx_read_bw", TCP, Stream, "ucp_get -O 8"), // as many outstanding as read_bw has
	ucx("ucx_fadd", TCP, RoundTrip, "ucp_fadd"),
	ucx("ucx_write", TCP, Stream, "ucp_put_bw"),
	// Over shared memory only sends compare: ucx_perftest puts its one-sided buffers in
	// the shared segment, where a program's own memory is not.
	ucx("ucx_shm_send", SHM, PingPong, "tag_lat"),
	ucx("ucx_shm_send_bw", SHM, Stream, "tag_bw"),
	// The last columns are the mean microseconds a transfer, and transfers a microsecond.
	{Name: "fi_send", Kind: PingPong, Net: UDP, About: "libfabric over reliable UDP; its p50 is the mean", peer: peer{
		program: LibfabricProgram, Server: libfabricArgs + " -B $port", Client: libfabricArgs + " -P $port 127.0.0.1",
		each: 25 * time.Microsecond, nsPerByte: 10, latency: 2, speed: 2, nsPerOp: fromMicroseconds,
	}},
	// The last columns are the median, the mean, the deviation and two percentiles.
	{Name: "ib_send_lat", Kind: PingPong, Net: UDP, peer: peer{
		program: SendLatProgram, under: GoroceProgram, Server: perftestArgs, Client: perftestArgs + " 127.0.0.1",
		each: 100 * time.Microsecond, latency: 5, speed: 4, nsPerOp: fromMicroseconds,
	}},
	// The last columns are the mean in Gb/s, and the rate. There is no latency.
	{Name: "ib_write_bw", Kind: Stream, Net: UDP, peer: peer{
		program: WriteBWProgram, under: GoroceProgram, Server: perftestArgs, Client: perftestArgs + " 127.0.0.1",
		each: 10 * time.Microsecond, nsPerByte: 0.5, latency: 2, speed: 2,
		nsPerOp: func(gbits float64, size Size) float64 { return float64(8*size) / gbits },
	}},
}

const (
	libfabricArgs = "-p udp;ofi_rxd -e rdm -d lo -S $size -I $count"
	perftestArgs  = "-F --report_gbits -p $port -s $size -n $count"
)

func withOp(test func(*env, verbs.Op) Result, op verbs.Op) func(*env) Result {
	return func(e *env) Result { return test(e, op) }
}

func ucx(name string, net Network, k Kind, args string) *Test {
	// The columns are the iterations, three of latency, two of bandwidth and two of rate.
	p := peer{
		program: UCXProgram, Server: "-p $port", Client: "127.0.0.1 -p $port -t " + args + " -s $size -n $count -w $warmup -f",
		each: 10 * time.Microsecond, nsPerByte: 1.0 / 3, latency: 7, speed: 1,
		nsPerOp: func(rate float64, _ Size) float64 { return 1e9 / rate },
	}
	over, transports := "TCP", "tcp"
	if net == SHM {
		over, transports = "shared memory", "posix,cma,tcp" // UCX makes the connection over TCP
		p.each, p.nsPerByte = 300*time.Nanosecond, 1.0/6
	}
	p.env = []string{"UCX_TLS=" + transports, "UCX_NET_DEVICES=lo"}
	return &Test{Name: name, Kind: k, Net: net, peer: p, About: "UCX over " + over + ", " + args}
}

// Find returns the test, baseline, floor or peer of that name, or nil.
func Find(name string) *Test {
	for _, t := range slices.Concat(Tests, references) {
		if t.Name == name {
			return t
		}
	}
	return nil
}

// Reference returns the spec of a baseline, floor or peer, which must exist.
func Reference(name string, size Size) Spec {
	return Spec{Test: name, Net: Find(name).Net, Size: size}
}

// IsReference reports whether t measures something other than goroce's Go API.
func (t *Test) IsReference() bool { return slices.Contains(references, t) }

// CrossesHosts reports whether s can have its server on another host. The plain
// UDP baselines cannot: they would wait for ever for a lost datagram.
func CrossesHosts(s Spec) bool {
	switch t := Find(s.Test); {
	case t == nil || t.run == nil || t.Kind == Lookup:
		return false
	case t.IsReference():
		return t.Net == TCP && s.Net == TCP
	}
	return s.Net == UDP
}
