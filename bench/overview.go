package main

import "github.com/goroce/goroce/verbs"

// A section is a group of rows in the table.
type section struct {
	title string
	specs []spec
}

// overview is what runs when no test is named.
func overview() []section {
	rdma := func(test string, net network, size byteSize, chain int) spec {
		return spec{Test: test, Net: net, Size: size, MTU: verbs.MTU4096, QPs: 1, Chain: chain}
	}
	latency := func(net network) []spec {
		return []spec{
			rdma("send_lat", net, 64, 1), rdma("write_lat", net, 64, 1),
			rdma("read_lat", net, 64, 1), rdma("atomic_lat", net, counterSize, 1),
		}
	}
	rate := func(net network) []spec {
		return []spec{rdma("send_bw", net, 64, 1), rdma("write_bw", net, 64, 1), rdma("write_bw", net, 64, 16)}
	}
	bandwidth := func(net network) []spec {
		return []spec{rdma("send_bw", net, mib, 1), rdma("write_bw", net, mib, 1), rdma("read_bw", net, mib, 1)}
	}
	return []section{
		{"Latency between two processes (half a round trip; a whole one for read and atomic)", append(latency(netUDP),
			spec{Test: "udp_lat", Net: netUDP, Size: 64}, spec{Test: "tcp_lat", Net: netTCP, Size: 64})},
		{"Message rate between two processes", append(rate(netUDP),
			spec{Test: "udp_bw", Net: netUDP, Size: 64}, spec{Test: "tcp_bw", Net: netTCP, Size: 64})},
		{"Bandwidth between two processes", append(bandwidth(netUDP),
			spec{Test: "udp_bw", Net: netUDP, Size: 4 * kib}, spec{Test: "tcp_bw", Net: netTCP, Size: mib})},
		{"Sockets between two processes (latency is half a round trip)", []spec{
			{Test: "stream_rr", Net: netUDP, Size: 64}, {Test: "tcp_rr", Net: netTCP, Size: 64},
			{Test: "stream_bw", Net: netUDP, Size: mib}, {Test: "tcp_bw", Net: netTCP, Size: mib},
		}},
		{"Latency in process", latency(netSim)},
		{"Message rate in process", rate(netSim)},
		{"Bandwidth in process", append(bandwidth(netSim), spec{Test: "memmove", Size: mib})},
	}
}
