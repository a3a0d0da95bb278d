// Bench measures goroce's latency, message rate and bandwidth, and how fast it
// makes and ends connections.
//
//	go run ./bench [-duration D] [-json]
//	go run ./bench TEST [flags]
//	go run ./bench sweep [-size LIST] [-peers] [-rounds N] [-svg FILE]
//	go run ./bench compare [-peers] [-rounds N] [-only REGEXP] [-markdown]
//	go run ./bench -listen ADDRESS
//
// Without a test it prints an overview of each network, with plain UDP, TCP and
// memmove beside them. The tests and flags are listed by -h. In sizes, k, M, G, KiB,
// MiB and GiB are powers of 1024, and kB, MB and GB of 1000.
//
// A flag that does not apply is an error. The exit status is 2 for a bad command line
// and 1 for a run that fails. After two seconds without a result, progress goes to
// standard error.
//
// # Results
//
// A JSON result has those of these fields that apply, even if they are zero:
//
//	test, net, size, mtu, qps, chain  what was run
//	loss, rcvbuf, procs, onecore      and under what conditions
//	busy                              for compare: a third process was spinning
//	regions, checkers, registering    for keys: live regions, and who else uses the table
//	p50_us, p90_us, p99_us            latency, in microseconds
//	p99_9_us, max_us                  its tail
//	gb_per_s                          payload, in 1e9 bytes a second
//	mmsg_per_s                        millions of messages a second
//	ns_per_op                         mean time of a message or a key check
//	allocs_per_op                     heap allocations of both processes, to three decimals
//	resent_pkts                       request packets that either end sent again
//	least_per_qp, most_per_qp         messages of a stream's least and most served QP
//	idle_s, heap_bytes_per_qp         for idle
//	client_cpu_us, server_cpu_us      for idle: the CPU time of each whole process
//
// Allocations are counted for the whole of each process while the clock runs.
// They include the few dozen with which the runtime fills its caches of waiters
// and threads, so a short run of large messages can show a fraction that a
// longer one does not.
//
// # Method
//
// A test has a client, which keeps the time, and a server. Over UDP and shm
// the server is a second copy of this program, which exits when the first does.
// Shm needs Linux, and each measurement has a network with a random name. On the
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
// has a turn in every round, so many QPs with large messages overrun -duration;
// the default size is halved until a message on each comes to 256 MiB. A QP's
// share counts only what completed before a round's time was up, so 0 means that
// it was starved for every round.
//
// The random key checks do not depend on each other, so their cache misses
// overlap as they do for a batch of packets. Under contention the time is that of
// one checker, so it includes waiting if there are more goroutines than cores.
//
// The idle test connects 1000 QPs and makes one WRITE on each. The heap is the
// client's, and includes a send queue of one entry. The CPU time includes the
// waking of each process to read its clock, about 100 µs.
//
// The baselines run between two processes too. Their ping-pongs and the UDP
// stream spin on a non-blocking socket on Linux, and elsewhere block in package
// net, as the TCP stream always does. They make one system call for each message
// sent, and have no offloads, checksums or retransmission beyond the kernel's.
//
// The tests socket_lat and socket_bw take no -mtu, -qps or -chain. They run the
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
// # Sweep and compare
//
// Sweep runs send_lat and write_bw from 64 B to 1 MiB, and -svg draws them: with
// -rounds, the medians. With -peers it runs them over shm too. UCX's bandwidth over
// shared memory is that of sends, since ucx_perftest puts its one-sided buffers in
// the shared segment, where a program's own memory is not.
//
// Compare measures goroce beside floors, peers and its own best case, each once
// a round, and prints the medians and the median of goroce's figure divided by the other. The
// JSON has every round. Floors and peers collapse without two idle cores, which
// flatters goroce, so it warns of a busy host. The floors use nothing of goroce:
//
//	udp_pingpong_spin_2proc  the baseline udp_lat
//	udp_4k_gso_iovec_roce    a stream of 4 KiB datagrams with Linux's offloads, a CRC on
//	                         both sides and a final copy, but no acknowledgements
//	chan_pingpong            a hand-off between goroutines
//	memmove_1m               the baseline memmove
//	key_lockfree_2g          an atomic load and the comparisons, from two goroutines
//	process_vm_writev_1m     the kernel's copy into another process, on Linux
//
// The floors tcp_pingpong_netpoll_2proc and tcp_stream_1m are the baselines tcp_rr
// and tcp_bw. In the rows of a busy host, one more process spins on one thread, beside
// goroce and its floor alike.
//
// On Linux, -peers adds UCX over TCP and over shared memory (UCX_TLS=posix,cma,tcp),
// and libfabric over reliable UDP. It runs ucx_perftest and fi_pingpong from PATH, or
// those that GOROCE_UCX_PERFTEST and GOROCE_FI_PINGPONG name, and says which are
// missing. Like goroce they are not pinned to cores. Their figures are their own, and
// their data is not verified. Their servers listen on every address while they run.
//
// If goroce and perftest are on PATH, compare -peers also runs ib_send_lat and
// ib_write_bw, each with its server and its client in one "goroce run" with the default
// options. Those rows measure that goroce, which may not be the code at hand. They have
// perftest's median latency and mean bandwidth.
//
// # Two hosts
//
//	bench -listen 192.0.2.1              on one host; the default port is 18515
//	bench write_bw -connect 192.0.2.1    on the other; or sweep, or no test
//
// The client chooses the test and its flags. Unless -mtu is given, the MTU is the
// largest that both hosts' links carry. Data goes between the addresses of that
// TCP connection on free ports, so there must be no NAT or firewall between them.
//
// The listener serves one client at a time until it is interrupted. It asks for no
// authentication, but sends only to the client's address, and refuses buffers over
// 64 MiB, more than 16384 QPs, and a client with another version of the protocol.
//
// # Connections
//
// The connect test makes every connection through package cm, then sends on all
// of them in turn, then disconnects them. On UC a message is at most 64 KiB, and
// -loss takes the connection manager's messages too. Its result has test, net,
// size, conns, type, iters, loss, and:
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
