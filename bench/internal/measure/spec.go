package measure

import (
	"fmt"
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
