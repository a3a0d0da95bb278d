// Package stats holds a device's counters. docs/counters.md says what each
// one means.
package stats

import (
	std "sync/atomic"

	"go.uber.org/atomic"
)

// A Counter names one count.
type Counter int

// The counters.
const (
	SentPackets Counter = iota
	ReceivedPackets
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

	LossProbes
	ResentPackets
	OffloadFallbacks
	ReceiveErrors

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

	count
)

var names = [count]string{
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

	LossProbes:       "loss_probes",
	ResentPackets:    "resent_pkts",
	OffloadFallbacks: "offload_fallbacks",
	ReceiveErrors:    "recv_err",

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
}

// A Set is one device's counters. It is safe for concurrent use.
type Set struct {
	_      [0]std.Uint64 // aligns the counts on 32-bit systems, which their own type does not
	counts [count]atomic.Uint64
}

// Inc adds one to c.
func (s *Set) Inc(c Counter) { s.counts[c].Inc() }

// Add adds n to c.
func (s *Set) Add(c Counter, n int) { s.counts[c].Add(uint64(n)) }

// Load returns c's value.
func (s *Set) Load(c Counter) uint64 { return s.counts[c].Load() }

// Snapshot returns every counter by name.
func (s *Set) Snapshot() map[string]uint64 {
	all := make(map[string]uint64, count)
	for c, name := range names {
		all[name] = s.counts[c].Load()
	}
	return all
}
