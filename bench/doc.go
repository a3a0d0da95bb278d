// Bench measures goroce's latency, message rate and bandwidth, and how fast it
// makes and ends connections.
//
// # Usage
//
//	go run ./bench [-duration D] [-json]
//	go run ./bench TEST [flags]
//
// Without a test it prints an overview of both networks, with plain UDP, TCP
// and memmove beside them. The tests are:
//
//	send_lat    SEND ping-pong, half the round trip
//	write_lat   WRITE ping-pong, each end polling its memory; half the round trip
//	read_lat    one READ at a time, the whole round trip
//	atomic_lat  one fetch-and-add at a time, the whole round trip
//	send_bw     a stream of SENDs
//	write_bw    a stream of WRITEs
//	read_bw     a stream of READs
//	stream_rr   ping-pong on an RDMA socket, half the round trip; then the same on TCP
//	stream_bw   a stream of Writes on an RDMA socket; then the same on TCP
//	connect     make many connections, send on each and disconnect
//	keys        mr.Table.Check on one hot key, then on random keys among a million
//
// The flags are:
//
//	-net udp|sim  two processes on loopback (the default), or the in-process fabric
//	-size N       bytes in a message: 64 for latency and 1MiB for streams by default;
//	              k, M, G, KiB, MiB and GiB are powers of 1024, and kB, MB and GB of 1000
//	-mtu N        256, 512, 1024, 2048 or 4096 (the default)
//	-qps N        queue pairs, which take turns
//	-chain N      requests in one call of PostSend, for streams
//	-duration D   time measured for each result
//	-json         one JSON object a line, in place of the table
//
// An atomic is always 8 bytes. The keys test uses no network, so it ignores
// -net and takes only -duration and -json. The connect test has flags and
// results of its own, below. The exit status is 2 for a bad command line
// and 1 for a run that fails.
//
// # Results
//
// A JSON result has those of these fields that apply, even if they are zero:
//
//	test, net, size, mtu, qps, chain  what was run
//	regions                           live regions, for keys
//	p50_us, p99_us                    latency, in microseconds
//	gb_per_s                          payload, in 1e9 bytes a second
//	mmsg_per_s                        millions of messages a second
//	ns_per_op                         mean time of a message or a key check
//	allocs_per_op                     heap allocations of both processes, to three decimals
//
// Allocations are counted for the whole of each process while the clock runs.
// They include the few dozen with which the runtime fills its caches of waiters
// and threads, so a short run of large messages can show a fraction that a
// longer one does not.
//
// # Method
//
// A test has a client, which keeps the time, and a server. Over UDP the server
// is a second copy of this program, which exits when the first does. On the
// fabric one goroutine drives both. The server of read_lat, atomic_lat,
// write_bw and read_bw is passive: only its device's own goroutine works. Every
// other end spins, so the figures need two idle cores. Devices and queues have
// their default options, which allow a QP 16 outstanding READs.
//
// Like perftest, send_lat and write_lat send messages of up to 220 bytes inline,
// and signal one in 16 of those; every other request of a latency test is
// signalled. The clock is read once a round trip.
// That reading is part of the sample, which matters on the fabric, and a clock
// as coarse as that of Windows leaves only ns_per_op meaningful. Percentiles
// come from a histogram, and are within 0.2%.
//
// A stream keeps 8 MiB outstanding, but at least 4 and at most 256 messages, or
// a chain or two on each QP if that is more. It asks for about four completions
// a window, and for at least one from each QP. Like ib_write_bw it moves one
// source buffer to one destination again and again; QPs have buffers of their
// own while those fit in 1 MiB. The clock stops at the last completion. Each QP
// has a turn in every round, so many QPs with large messages overrun -duration.
//
// The random key checks do not depend on each other, so their cache misses
// overlap as they do for a batch of packets.
//
// The baselines run between two processes too. Their ping-pongs and the UDP
// stream spin on a non-blocking socket, except on systems other than Unix; the
// TCP stream blocks in package net. They make one system call for each message
// sent, and have no offloads, checksums or retransmission beyond the kernel's.
//
// The tests stream_rr and stream_bw take no -mtu, -qps or -chain. They run the
// code of their baselines, tcp_rr and tcp_bw, on a connection from package rsocket
// with the default options. Both ends of all four block in Read and Write, as most
// Go programs do, so on the fabric the server has a goroutine of its own.
//
// # Verification
//
// A run is a warm-up, then rounds of a quarter of a second. Before each, with
// the clock stopped, the source gets a new pseudo-random pattern and the
// destination gets its complement; afterwards every byte is compared. While the
// clock runs, every completion's status is checked, and so are the sequence
// number in each message of a ping-pong, the last bytes of each READ of
// read_lat, the result of each atomic and the length of each receive. The
// messages of a stream overwrite each other, so the comparison sees only the
// last into each buffer.
//
// # Connections
//
// The connect test makes every connection through package cm, then sends on all
// of them in turn, then disconnects them. It takes -net, -json and:
//
//	-conns N      connections, 3000 by default
//	-type rc|uc   their type, uc by default
//	-count N      messages on each, 10 by default
//	-size N       bytes in a message, 200 by default; on UC at most 64KiB
//	-loss P       share of packets dropped each way, CM messages included: 0.05 or 5%
//
// Its result has test, net, those five, and:
//
//	connect_s      seconds until the last Connect returns, with the making of QPs
//	transfer_s     seconds until every message is answered or given up on
//	disconnect_s   seconds until the last DREP; timewait is awaited afterwards
//	missing        messages sent that had no answer
//	failed         connects and disconnects that failed, and without -loss, missing
//	first_failure  the cause of the first failure, if any
//	client         that side's account, as follows
//	server         and the other's
//
//	received         messages verified
//	dropped          packets of this side that -loss took
//	peak_goroutines  the most while connecting, beyond those of an idle device
//	left             goroutines, qps and cm_ids that remain after timewait
//	counters         the device's counters that begin with cm_
//
// These are results, so the exit status is 0 whatever they are. Wrong data, or a
// minute without progress, fails the run.
//
// Over UDP each receive buffer is pinned to 208 KiB, Linux's default. There is
// no warm-up and nothing spins. The client makes its blocking calls from 256
// goroutines; the server accepts in one and receives in another. Goroutines are
// counted by process, so on the fabric each side sees the other's too. The QPs
// of a side share one CQ and one SRQ.
//
// At most 64 messages are unanswered at a time. On RC the answer is the ACK. UC
// has none, so the server echoes each message, and at most 64 KiB are
// unanswered. An echo is given up on after 5 s, or with -loss after 20 ms, and
// such waits then make up most of transfer_s. Each message has a pattern of its
// own and its number as the immediate; whoever receives it checks every byte,
// its connection and its order while the clock runs.
package main
