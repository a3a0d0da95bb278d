package main

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/goroce/goroce/verbs"
)

// A network is what joins the two ends of a test.
type network string

const (
	netNone network = "" // the test has one end
	netSim  network = "sim"
	netUDP  network = "udp"
	netTCP  network = "tcp" // for baselines
)

// A spec says what to measure. Fields that do not apply to the test are zero.
type spec struct {
	Test    string    `json:"test"`
	Net     network   `json:"net,omitempty"`
	Size    byteSize  `json:"size,omitempty"`
	MTU     verbs.MTU `json:"mtu,omitempty"`
	QPs     int       `json:"qps,omitempty"`
	Chain   int       `json:"chain,omitempty"`
	Regions int       `json:"regions,omitempty"`
	Conns   int       `json:"conns,omitempty"`
	Type    string    `json:"type,omitempty"`  // a key of qpTypes
	Iters   int       `json:"iters,omitempty"` // on each connection, or against perftest
	Loss    fraction  `json:"loss,omitempty"`
	RcvBuf  byteSize  `json:"rcvbuf,omitempty"`
	OneCore bool      `json:"onecore,omitempty"`
	Procs   int       `json:"procs,omitempty"`

	// For keys: the goroutines that check, if several, and whether another registers.
	Checkers    int  `json:"checkers,omitempty"`
	Registering bool `json:"registering,omitempty"`

	local netip.Addr // of this end, if not loopback
}

var (
	qpTypes = map[string]verbs.QPType{"rc": verbs.RC, "uc": verbs.UC}
	mtus    = []verbs.MTU{verbs.MTU256, verbs.MTU512, verbs.MTU1024, verbs.MTU2048, verbs.MTU4096}
)

const (
	// maxSize is the longest message of verbs or, with 32-bit addresses,
	// what leaves room for a ping-pong's four buffers.
	maxSize  = min(2*gib, math.MaxInt/8+1)
	maxChain = 4096
	// maxRequests bounds -qps times -chain, and with it the queues' memory.
	maxRequests = 1 << 18
	maxConns    = 1_000_000
	// A receive buffer must hold a few of the largest packets.
	minRcvBuf, maxRcvBuf = 16 * kib, gib
	maxProcs             = 1024
	// maxMessages bounds -conns times -iters: a message's number is its immediate.
	maxMessages = math.MaxInt32
)

// validate checks the spec of a verbs test, in the words of the command line.
func (s spec) validate(t *test) error {
	switch {
	case s.Size < 1 || s.Size > maxSize:
		return fmt.Errorf("-size is %v, and must be from 1 B to %v", s.Size, maxSize)
	case t.fixedSize && s.Size != t.size:
		return fmt.Errorf("-size is %v, but %s always moves %v", s.Size, t.name, t.size)
	case !slices.Contains(mtus, s.MTU):
		return fmt.Errorf("-mtu is %d, and must be one of %d", s.MTU, mtus)
	case s.QPs < 1 || s.QPs > maxRequests:
		return fmt.Errorf("-qps is %d, and must be from 1 to %d", s.QPs, maxRequests)
	case s.Chain < 1 || s.Chain > maxChain:
		return fmt.Errorf("-chain is %d, and must be from 1 to %d", s.Chain, maxChain)
	case s.Chain > 1 && t.kind != stream:
		return fmt.Errorf("-chain is %d, but %s has one request outstanding at a time", s.Chain, t.name)
	case s.Chain > maxRequests/s.QPs:
		return fmt.Errorf("-qps %d with -chain %d is more than %d requests outstanding", s.QPs, s.Chain, maxRequests)
	case s.RcvBuf != 0 && s.Net != netUDP:
		return fmt.Errorf("-rcvbuf does not apply to -net %s, which has no sockets", s.Net)
	case s.RcvBuf != 0 && checkRcvBuf(s.RcvBuf) != nil:
		return checkRcvBuf(s.RcvBuf)
	case s.Procs < 0 || s.Procs > maxProcs:
		return fmt.Errorf("-procs is %d, and must be from 1 to %d", s.Procs, maxProcs)
	}
	return s.validateLoss()
}

func checkRcvBuf(size byteSize) error {
	if size < minRcvBuf || size > maxRcvBuf {
		return fmt.Errorf("the receive buffer is %v, and must be from %v to %v", size, minRcvBuf, maxRcvBuf)
	}
	return nil
}

// overRsocket reports whether the test is one of package rsocket.
func (s spec) overRsocket() bool { return s.Test == "socket_lat" || s.Test == "socket_bw" }

// validateConnect is validate for the connect test.
func (s spec) validateConnect() error {
	switch {
	case s.Conns < 1 || s.Conns > maxConns:
		return fmt.Errorf("-conns is %d, and must be from 1 to %d", s.Conns, maxConns)
	case qpTypes[s.Type] == 0:
		return fmt.Errorf("-type is %q, and must be rc or uc", s.Type)
	case s.Iters < 1 || s.Iters > maxMessages/s.Conns:
		return fmt.Errorf("-iters is %d, and with -conns %d must be from 1 to %d", s.Iters, s.Conns, maxMessages/s.Conns)
	case s.echoes() && s.Size > unansweredBytes:
		return fmt.Errorf("-size is %v, but on UC more than %v can overflow the receive buffer: use -type rc", s.Size, unansweredBytes)
	case s.Size < 1 || s.Size > maxSize/byteSize(s.buffers()):
		return fmt.Errorf("-size is %v, and with -conns %d must be from 1 B to %v", s.Size, s.Conns, maxSize/byteSize(s.buffers()))
	}
	return s.validateLoss()
}

func (s spec) validateLoss() error {
	if !(s.Loss >= 0 && s.Loss < 1) { // NaN too
		return fmt.Errorf("-loss is %v, and must be at least 0 and below 100%%: 0.05 and 5%% are one packet in twenty", s.Loss)
	}
	return nil
}

func (s spec) String() string {
	text := s.Test
	if s.Net != netNone {
		text = fmt.Sprintf("%s of %v over %s", s.Test, s.Size, s.Net)
	}
	if more := remark(s); more != "" {
		text += " (" + more + ")"
	}
	return text
}
