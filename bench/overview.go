package main

// A section is a group of rows in the table.
type section struct {
	title string
	specs []spec
}

// overview is what runs when no test is named.
func overview() []section {
	latencies := func(net network) []spec {
		return []spec{
			verbsSpec("send_lat", net, 64, 1), verbsSpec("write_lat", net, 64, 1),
			verbsSpec("read_lat", net, 64, 1), verbsSpec("atomic_lat", net, counterSize, 1),
		}
	}
	rates := func(net network) []spec {
		return []spec{verbsSpec("send_bw", net, 64, 1), verbsSpec("write_bw", net, 64, 1), verbsSpec("write_bw", net, 64, 16)}
	}
	bandwidths := func(net network) []spec {
		return []spec{verbsSpec("send_bw", net, mib, 1), verbsSpec("write_bw", net, mib, 1), verbsSpec("read_bw", net, mib, 1)}
	}
	return []section{
		{"Latency between two processes (half a round trip; a whole one for read and atomic)", append(latencies(netUDP),
			spec{Test: "udp_lat", Net: netUDP, Size: 64}, spec{Test: "tcp_lat", Net: netTCP, Size: 64})},
		{"Message rate between two processes", append(rates(netUDP),
			spec{Test: "udp_bw", Net: netUDP, Size: 64}, spec{Test: "tcp_bw", Net: netTCP, Size: 64})},
		{"Bandwidth between two processes", append(bandwidths(netUDP),
			spec{Test: "udp_bw", Net: netUDP, Size: 4 * kib}, spec{Test: "tcp_bw", Net: netTCP, Size: mib})},
		{"Sockets between two processes (latency is half a round trip)", []spec{
			{Test: "socket_lat", Net: netUDP, Size: 64}, {Test: "tcp_rr", Net: netTCP, Size: 64},
			{Test: "socket_bw", Net: netUDP, Size: mib}, {Test: "tcp_bw", Net: netTCP, Size: mib},
		}},
		{"Latency in process", latencies(netSim)},
		{"Message rate in process", rates(netSim)},
		{"Bandwidth in process", append(bandwidths(netSim), spec{Test: "memmove", Size: mib})},
	}
}
