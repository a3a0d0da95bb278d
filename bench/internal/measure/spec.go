package measure

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"strings"

	"github.com/goroce/goroce/verbs"
)

// A Network is what joins the two ends of a test. It is empty if the test has one end.
type Network string

// The networks.
const (
	Sim Network = "sim"
	UDP Network = "udp"
	SHM Network = "shm" // also for floors and peers that reach another process without a socket
	TCP Network = "tcp" // for baselines and peers
)

// Available reports whether this system has n.
func (n Network) Available() bool { return n != SHM || runtime.GOOS == "linux" }

// DefaultRcvBuf is the receive buffer that Linux gives by default. Tests of scale
// ask for it: a larger one would hide bursts that drown most peers.
const DefaultRcvBuf = 208 * KiB

// A Spec says what to measure. Fields that do not apply to the test are zero.
type Spec struct {
	Test    string    `json:"test"`
	Net     Network   `json:"net,omitempty"`
	Size    Size      `json:"size,omitempty"`
	MTU     verbs.MTU `json:"mtu,omitempty"`
	QPs     int       `json:"qps,omitempty"`
	Chain   int       `json:"chain,omitempty"`
	Regions int       `json:"regions,omitempty"`
	Conns   int       `json:"conns,omitempty"`
	Type    string    `json:"type,omitempty"`  // rc or uc
	Iters   int       `json:"iters,omitempty"` // on each connection
	Loss    Fraction  `json:"loss,omitempty"`
	RcvBuf  Size      `json:"rcvbuf,omitempty"`
	OneCore bool      `json:"onecore,omitempty"`
	Procs   int       `json:"procs,omitempty"`
	Busy    bool      `json:"busy,omitempty"` // a third process spins meanwhile

	// For keys: the goroutines that check, if several, and whether another registers.
	Checkers    int  `json:"checkers,omitempty"`
	Registering bool `json:"registering,omitempty"`
}

// Verbs returns the spec of a verbs test with one QP, no chains and no faults.
func Verbs(test string, net Network, size Size) Spec {
	return Spec{Test: test, Net: net, Size: size, MTU: verbs.MTU4096, QPs: 1, Chain: 1}
}

// QPType returns the transport that s.Type names, or zero.
func (s Spec) QPType() verbs.QPType {
	return map[string]verbs.QPType{"rc": verbs.RC, "uc": verbs.UC}[s.Type]
}

// String names the measurement in progress lines and errors.
func (s Spec) String() string {
	text := s.Test
	if s.Net != "" {
		text = fmt.Sprintf("%s of %v over %s", s.Test, s.Size, s.Net)
	}
	if more := s.Conditions(); more != "" {
		text += " (" + more + ")"
	}
	return text
}

// Conditions lists what is unusual about s, other than its test, network and size.
func (s Spec) Conditions() string {
	var parts []string
	note := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	note(s.Regions == 1, "one hot key")
	note(s.Regions > 1, "random keys among %d", s.Regions)
	note(s.Checkers > 1, "%d goroutines", s.Checkers)
	note(s.Registering, "while another registers")
	note(s.MTU != 0 && s.MTU != verbs.MTU4096, "MTU %d", s.MTU)
	note(s.QPs > 1, "%d QPs", s.QPs)
	note(s.Chain > 1, "chains of %d", s.Chain)
	note(s.Conns > 0, "%d %s × %d messages", s.Conns, s.QPType(), s.Iters)
	note(s.Loss > 0, "%v loss", s.Loss)
	note(s.RcvBuf > 0, "%v buffer", s.RcvBuf)
	note(s.OneCore, "one core")
	note(s.Procs > 0, "GOMAXPROCS=%d", s.Procs)
	note(s.Busy, "beside a busy process")
	return strings.Join(parts, ", ")
}

const (
	// MaxSize is the longest message of verbs or, with 32-bit addresses,
	// what leaves room for a ping-pong's four buffers.
	MaxSize = min(2*GiB, math.MaxInt/8+1)
	// A receive buffer must hold a few of the largest packets.
	minRcvBuf, maxRcvBuf = 16 * KiB, GiB
	// maxRequests bounds -qps times -chain, and with it the queues' memory.
	maxRequests = 1 << 18
	maxChain    = 4096
	maxProcs    = 1024
	maxConns    = 1_000_000
	// maxMessages bounds -conns times -iters: a message's number is its immediate.
	maxMessages = math.MaxInt32

	// What a client may ask of a listener. They keep its server within a few hundred MiB.
	MaxRemoteQPs   = 1 << 14
	remoteRequests = 1 << 16
	remoteBytes    = 64 * MiB // in a message, in a receive buffer, or in all of connect's buffers
)

// Within checks the range of a value, which is named as the command line names it.
func Within[T cmp.Ordered](name string, v, least, most T) error {
	if v < least || v > most {
		return fmt.Errorf("%s is %v, and must be from %v to %v", name, v, least, most)
	}
	return nil
}

// CheckRcvBuf checks the size of a receive buffer.
func CheckRcvBuf(size Size) error { return Within("the receive buffer", size, minRcvBuf, maxRcvBuf) }

// Validate checks a spec of t that has a size, in the words of the command line.
func (t *Test) Validate(s Spec) error {
	rangeErr := cmp.Or(Within("-size", s.Size, 1, MaxSize), Within("-procs", cmp.Or(s.Procs, 1), 1, maxProcs),
		CheckRcvBuf(cmp.Or(s.RcvBuf, DefaultRcvBuf)))
	queueErr := cmp.Or(Within("-qps", s.QPs, 1, maxRequests), Within("-chain", s.Chain, 1, maxChain))
	switch {
	case !(s.Loss >= 0 && s.Loss < 1): // NaN too
		return fmt.Errorf("-loss is %v, and must be at least 0 and below 100%%: 0.05 and 5%% are one packet in twenty", s.Loss)
	case s.RcvBuf != 0 && s.Net != UDP:
		return fmt.Errorf("-rcvbuf does not apply to -net %s, which has no sockets for packets", s.Net)
	case rangeErr != nil || t.Baseline != "" || t.IsReference(): // sockets have no QPs of their own
		return rangeErr
	case t.Kind == Connections:
		return validateConnect(s)
	case t.Name == "atomic_lat" && s.Size != CounterSize:
		return fmt.Errorf("-size is %v, but %s always moves %d B", s.Size, t.Name, CounterSize)
	case s.Chain > 1 && t.Kind != Stream:
		return fmt.Errorf("-chain is %d, but %s has one request outstanding at a time", s.Chain, t.Name)
	case queueErr != nil:
		return queueErr
	case s.Chain > maxRequests/s.QPs:
		return fmt.Errorf("-qps %d with -chain %d is more than %d requests outstanding", s.QPs, s.Chain, maxRequests)
	}
	return nil
}

func validateConnect(s Spec) error {
	switch err := Within("-conns", s.Conns, 1, maxConns); {
	case err != nil:
		return err
	case s.QPType() == 0:
		return fmt.Errorf("-type is %q, and must be rc or uc", s.Type)
	case s.QPType() == verbs.UC && s.Size > unansweredBytes:
		return fmt.Errorf("-size is %v, but on UC more than %v can overflow the receive buffer: use -type rc", s.Size, unansweredBytes)
	}
	err := cmp.Or(Within("-iters", s.Iters, 1, maxMessages/s.Conns), Within("-size", s.Size, 1, MaxSize/Size(hostBuffers(s))))
	if err != nil {
		return fmt.Errorf("with -conns %d, %w", s.Conns, err)
	}
	return nil
}

func checkMTU(asked, carried verbs.MTU) error {
	if asked > carried {
		return fmt.Errorf("-mtu is %d, but the link of one of the hosts carries only %d", asked, carried)
	}
	return nil
}

// CheckRequest checks a spec that came to a listener over a link that carries mtu.
func CheckRequest(s Spec, mtu verbs.MTU) error {
	if !CrossesHosts(s) {
		return fmt.Errorf("the test %q over %q does not run between hosts", s.Test, s.Net)
	}
	t, bytes := Find(s.Test), s.Size
	if t.Kind == Connections {
		bytes *= Size(hostBuffers(s))
	}
	switch err := cmp.Or(t.Validate(s), checkMTU(s.MTU, mtu)); {
	case err != nil:
		return err
	case bytes > remoteBytes || s.RcvBuf > remoteBytes:
		return fmt.Errorf("a listener allows buffers of at most %v: lower -size or -rcvbuf", remoteBytes)
	case s.QPs > MaxRemoteQPs || s.Conns > MaxRemoteQPs || s.QPs*s.Chain > remoteRequests:
		return fmt.Errorf("a listener allows at most %d QPs, and %d for -qps times -chain", MaxRemoteQPs, remoteRequests)
	}
	return nil
}
