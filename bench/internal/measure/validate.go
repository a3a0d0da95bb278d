package measure

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/goroce/goroce/bench/internal/spec"
	"github.com/goroce/goroce/verbs"
)

const (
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
	remoteBytes    = 64 * spec.MiB // in a message, in a receive buffer, or in all of connect's buffers
)

// Validate checks a spec of t that has a size, in the words of the command line.
func (t *Test) Validate(s spec.Spec) error {
	rangeErr := cmp.Or(spec.Within("size", s.Size, 1, spec.MaxSize), spec.Within("procs", cmp.Or(s.Procs, 1), 1, maxProcs),
		spec.CheckRcvBuf(cmp.Or(s.RcvBuf, spec.DefaultRcvBuf)))
	queueErr := cmp.Or(spec.Within("qps", s.QPs, 1, maxRequests), spec.Within("chain", s.Chain, 1, maxChain))
	switch {
	case !(s.Loss >= 0 && s.Loss < 1): // NaN too
		return fmt.Errorf("-loss is %v, and must be at least 0 and below 100%%: 0.05 and 5%% are one packet in twenty", s.Loss)
	case s.RcvBuf != 0 && s.Net != spec.UDP:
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
	case !slices.Contains(spec.MTUs, s.MTU):
		return fmt.Errorf("-mtu is %d, and must be one of %d", s.MTU, spec.MTUs)
	case s.Chain > maxRequests/s.QPs:
		return fmt.Errorf("-qps %d with -chain %d is more than %d requests outstanding", s.QPs, s.Chain, maxRequests)
	}
	return nil
}

func validateConnect(s spec.Spec) error {
	switch err := spec.Within("conns", s.Conns, 1, maxConns); {
	case err != nil:
		return err
	case s.QPType() == 0:
		return fmt.Errorf("-type is %q, and must be rc or uc", s.Type)
	case s.QPType() == verbs.UC && s.Size > unansweredBytes:
		return fmt.Errorf("-size is %v, but on UC more than %v can overflow the receive buffer: use -type rc", s.Size, unansweredBytes)
	}
	err := cmp.Or(spec.Within("iters", s.Iters, 1, maxMessages/s.Conns), spec.Within("size", s.Size, 1, spec.MaxSize/spec.Size(HostBuffers(s))))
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
func CheckRequest(s spec.Spec, mtu verbs.MTU) error {
	if !CrossesHosts(s) {
		return fmt.Errorf("the test %q over %q does not run between hosts", s.Test, s.Net)
	}
	t, bytes := Find(s.Test), s.Size
	if t.Kind == Connections {
		bytes *= spec.Size(HostBuffers(s))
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
