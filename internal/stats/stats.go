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

// The counters.
const (
	SentPackets Counter = iota
	ReceivedPackets
	SentBytes
	ReceivedBytes
	Sends
	Receives
	DuplicateRequests
	OutOfSequenceRequests
	SentRNR
	ReceivedRNR
	ReceivedSequenceNAKs
	Retries
	RetriesExceeded
	RNRRetriesExceeded
	SendErrors

	MarkedPackets
	CNPsSent
	CNPsHandled

	LossProbes
	PeerProbes
	ResentPackets
	SendWaits
	QueueDrops
	OffloadFallbacks
	SendErrorsBuffer
	SendErrorsRoute
	SendErrorsSize
	SendErrorsDenied
	ICMPErrors
	ReceiveErrors
	TraceOverflows

	DropICRC
	DropLength
	DropVersion
	DropOpcode
	DropPKey
	DropUnknownQP
	DropQPState
	DropQPType
	DropSource
	DropCNP
	DropNoReplay
	DropStaleResponse
	DropUnsentPSN
	DropResponseGap
	DropSyndrome
	DropSequence
	DropRefused
	DropNoReceive
	DropShortReceive
	DropQKey
	DropNoGroup
	DropPortDown
	DropMADMalformed
	DropMADUnsupported
	DropMADUnexpected
	DropBacklog

	CMDuplicates
	CMTimewaitExits
	CMIDsOpened
	CMIDsClosed

	// Each of these is the first of a run, with one for each kind of message.
	CMSent
	CMReceived = CMSent + Counter(mad.Kinds)
	CMRetried  = CMReceived + Counter(mad.Kinds)
	CMFailed   = CMRetried + Counter(mad.Kinds)

	count = CMFailed + Counter(mad.Kinds)

	// Common is the end of those that ordinary traffic changes.
	Common = Receives + 1
)

// String returns the counter's name.
func (c Counter) String() string { return names[c] }

// Of returns the counter for messages of kind k in the run that c begins.
func (c Counter) Of(k mad.Kind) Counter { return c + Counter(k-mad.REQ) }

var names = withCMNames([count]string{
	// As Linux's rxe names them.
	SentPackets:           "sent_pkts",
	ReceivedPackets:       "rcvd_pkts",
	Sends:                 "rdma_sends",
	Receives:              "rdma_recvs",
	DuplicateRequests:     "duplicate_request",
	OutOfSequenceRequests: "out_of_seq_request",
	SentRNR:               "send_rnr_err",
	ReceivedRNR:           "rcvd_rnr_err",
	ReceivedSequenceNAKs:  "rcvd_seq_err",
	Retries:               "completer_retry_err",
	RetriesExceeded:       "retry_exceeded_err",
	RNRRetriesExceeded:    "retry_rnr_exceeded_err",
	SendErrors:            "send_err",

	// As mlx5 names them.
	MarkedPackets: "np_ecn_marked_roce_packets",
	CNPsSent:      "np_cnp_sent",
	CNPsHandled:   "rp_cnp_handled",

	SentBytes:        "sent_bytes",
	ReceivedBytes:    "rcvd_bytes",
	LossProbes:       "loss_probes",
	PeerProbes:       "peer_probes",
	SendWaits:        "send_waits",
	QueueDrops:       "qdisc_drops",
	ICMPErrors:       "icmp_errors",
	ResentPackets:    "resent_pkts",
	OffloadFallbacks: "offload_fallbacks",
	SendErrorsBuffer: "send_err_buffer",
	SendErrorsRoute:  "send_err_route",
	SendErrorsSize:   "send_err_size",
	SendErrorsDenied: "send_err_denied",
	ReceiveErrors:    "recv_err",
	TraceOverflows:   "trace_overflows",

	DropICRC:          "drop_icrc",
	DropLength:        "drop_length",
	DropVersion:       "drop_version",
	DropOpcode:        "drop_opcode",
	DropPKey:          "drop_pkey",
	DropUnknownQP:     "drop_unknown_qp",
	DropQPState:       "drop_qp_state",
	DropQPType:        "drop_qp_type",
	DropSource:        "drop_source",
	DropCNP:           "drop_cnp",
	DropNoReplay:      "drop_no_replay",
	DropStaleResponse: "drop_stale_response",
	DropUnsentPSN:     "drop_unsent_psn",
	DropResponseGap:   "drop_response_gap",
	DropSyndrome:      "drop_syndrome",
	DropSequence:      "drop_sequence",
	DropRefused:       "drop_refused",
	DropNoReceive:     "drop_no_receive",
	DropShortReceive:  "drop_short_receive",
	DropQKey:          "drop_qkey",
	DropNoGroup:       "drop_no_group",
	DropPortDown:      "drop_port_down",

	DropMADMalformed:   "drop_mad_malformed",
	DropMADUnsupported: "drop_mad_unsupported",
	DropMADUnexpected:  "drop_mad_unexpected",
	DropBacklog:        "drop_backlog",

	CMDuplicates:    "cm_duplicates",
	CMTimewaitExits: "cm_timewait_exits",
	CMIDsOpened:     "cm_ids_opened",
	CMIDsClosed:     "cm_ids_closed",
})

func withCMNames(names [count]string) [count]string {
	for run, prefix := range map[Counter]string{CMSent: "cm_sent_", CMReceived: "cm_rcvd_", CMRetried: "cm_retried_", CMFailed: "cm_failed_"} {
		for k := mad.REQ; k <= mad.SIDRRep; k++ {
			names[run.Of(k)] = prefix + strings.ToLower(k.String())
		}
	}
	return names
}

// A Set is one device's counters. Its methods are safe for concurrent use, but for Snapshot.
type Set struct {
	_      [0]std.Uint64 // aligns the counts on 32-bit systems, which their own type does not
	counts [count]atomic.Uint64
	// Traffic has those before Common, which change with every packet. The gate guards it, since
	// atomic additions would take a twentieth of a small request's time.
	Traffic [Common]uint64
	watcher std.Pointer[func()]
}

// OnChange has f called once, at the next change. f may be called with the gate, and must not block.
func (s *Set) OnChange(f func()) { s.watcher.Store(&f) }

// Changed follows each change of Traffic.
func (s *Set) Changed() {
	if f := s.watcher.Load(); f != nil && s.watcher.CompareAndSwap(f, nil) {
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
	all := make(map[string]uint64, count)
	for c, name := range names {
		all[name] = s.counts[c].Load()
	}
	for c, n := range s.Traffic {
		all[names[c]] = n
	}
	return all
}
