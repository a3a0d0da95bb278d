// Package stats holds a device's counters. docs/counters.md says what each
// one means.
package stats

import (
	"strings"
	std "sync/atomic"

	"go.uber.org/atomic"

	"github.com/goroce/goroce/internal/mad"
)

// A Counter names one count.
type Counter int

// The counters that ordinary traffic changes. They are constants, so that counting one is a
// single addition.
const (
	SentPackets Counter = iota
	ReceivedPackets
	SentBytes
	ReceivedBytes
	Sends
	Receives

	// Common is their number.
	Common
)

// mostCounters is the room in a Set.
const mostCounters = 112

// names has each counter's, by its number.
var names = []string{
	SentPackets: "sent_pkts", ReceivedPackets: "rcvd_pkts",
	SentBytes: "sent_bytes", ReceivedBytes: "rcvd_bytes",
	Sends: "rdma_sends", Receives: "rdma_recvs",
}

// The other counters.
var (
	// As Linux's rxe names them.
	DuplicateRequests     = define("duplicate_request")
	OutOfSequenceRequests = define("out_of_seq_request")
	SentRNR               = define("send_rnr_err")
	ReceivedRNR           = define("rcvd_rnr_err")
	ReceivedSequenceNAKs  = define("rcvd_seq_err")
	Retries               = define("completer_retry_err")
	RetriesExceeded       = define("retry_exceeded_err")
	RNRRetriesExceeded    = define("retry_rnr_exceeded_err")
	SendErrors            = define("send_err")

	// As mlx5 names them.
	MarkedPackets = define("np_ecn_marked_roce_packets")
	CNPsSent      = define("np_cnp_sent")
	CNPsHandled   = define("rp_cnp_handled")

	LossProbes       = define("loss_probes")
	PeerProbes       = define("peer_probes")
	SendWaits        = define("send_waits")
	QueueDrops       = define("qdisc_drops")
	ICMPErrors       = define("icmp_errors")
	ResentPackets    = define("resent_pkts")
	OffloadFallbacks = define("offload_fallbacks")
	SendErrorsBuffer = define("send_err_buffer")
	SendErrorsRoute  = define("send_err_route")
	SendErrorsSize   = define("send_err_size")
	SendErrorsDenied = define("send_err_denied")
	ReceiveErrors    = define("recv_err")
	TraceOverflows   = define("trace_overflows")

	DropICRC          = define("drop_icrc")
	DropLength        = define("drop_length")
	DropVersion       = define("drop_version")
	DropOpcode        = define("drop_opcode")
	DropPKey          = define("drop_pkey")
	DropUnknownQP     = define("drop_unknown_qp")
	DropQPState       = define("drop_qp_state")
	DropQPType        = define("drop_qp_type")
	DropSource        = define("drop_source")
	DropCNP           = define("drop_cnp")
	DropNoReplay      = define("drop_no_replay")
	DropStaleResponse = define("drop_stale_response")
	DropUnsentPSN     = define("drop_unsent_psn")
	DropResponseGap   = define("drop_response_gap")
	DropSyndrome      = define("drop_syndrome")
	DropSequence      = define("drop_sequence")
	DropRefused       = define("drop_refused")
	DropNoReceive     = define("drop_no_receive")
	DropShortReceive  = define("drop_short_receive")
	DropQKey          = define("drop_qkey")
	DropNoGroup       = define("drop_no_group")
	DropPortDown      = define("drop_port_down")

	DropMADMalformed   = define("drop_mad_malformed")
	DropMADUnsupported = define("drop_mad_unsupported")
	DropMADUnexpected  = define("drop_mad_unexpected")
	DropBacklog        = define("drop_backlog")

	CMDuplicates    = define("cm_duplicates")
	CMTimewaitExits = define("cm_timewait_exits")
	CMIDsOpened     = define("cm_ids_opened")
	CMIDsClosed     = define("cm_ids_closed")

	// Each of these is the first of a run, with one for each kind of message.
	CMSent     = defineRun("cm_sent_")
	CMReceived = defineRun("cm_rcvd_")
	CMRetried  = defineRun("cm_retried_")
	CMFailed   = defineRun("cm_failed_")
)

func define(name string) Counter {
	names = append(names, name)
	return Counter(len(names) - 1)
}

func defineRun(prefix string) Counter {
	first := Counter(len(names))
	for k := mad.REQ; k <= mad.SIDRRep; k++ {
		define(prefix + strings.ToLower(k.String()))
	}
	return first
}

// String returns the counter's name.
func (c Counter) String() string { return names[c] }

// Of returns the counter for messages of kind k in the run that c begins.
func (c Counter) Of(k mad.Kind) Counter { return c + Counter(k-mad.REQ) }

// A Set is one device's counters. Its methods are safe for concurrent use, but for Snapshot.
type Set struct {
	_      [0]std.Uint64 // aligns the counts on 32-bit systems, which their own type does not
	counts [mostCounters]atomic.Uint64
	// Traffic has those before Common, which change with every packet. The gate guards it, since
	// atomic additions would take a twentieth of a small request's time.
	Traffic [Common]uint64
	watcher std.Pointer[func()]
}

// OnChange has f called once, at the next change. f may be called with the gate, and must not block.
func (s *Set) OnChange(f func()) { s.watcher.Store(&f) }

// Changed follows each change of Traffic.
func (s *Set) Changed() {
	if s.watcher.Load() != nil {
		s.tellWatcher() // apart, so that the test above is inlined
	}
}

func (s *Set) tellWatcher() {
	if f := s.watcher.Swap(nil); f != nil {
		(*f)()
	}
}

// Inc adds one to c.
func (s *Set) Inc(c Counter) { s.Add(c, 1) }

// Add adds n to c.
func (s *Set) Add(c Counter, n int) {
	s.counts[c].Add(uint64(n))
	s.Changed()
}

// Load returns c's value.
func (s *Set) Load(c Counter) uint64 { return s.counts[c].Load() }

// Snapshot returns every counter by name. It needs the gate.
func (s *Set) Snapshot() map[string]uint64 {
	all := make(map[string]uint64, len(names))
	for c, name := range names {
		all[name] = s.counts[c].Load()
	}
	for c, n := range s.Traffic {
		all[names[c]] = n
	}
	return all
}
