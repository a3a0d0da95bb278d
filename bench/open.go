package main

import (
	"net/netip"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

const (
	// pinnedBuffer is the receive buffer that Linux gives by default. A larger
	// one would hide bursts that drown most peers.
	pinnedBuffer = 208 * kib
	lossSeed     = 1
)

// addr returns where the devices and sockets of s are opened, each on a free port.
func (s spec) addr() netip.AddrPort {
	if s.local.IsValid() {
		return netip.AddrPortFrom(s.local, 0)
	}
	return netip.MustParseAddrPort("127.0.0.1:0")
}

// openVerbs opens a device on fabric, or on UDP if that is nil, with the receive
// buffer and the loss of s. Without loss the handle is nil.
func openVerbs(s spec, fabric transport.Network, limits verbs.Limits) (*verbs.Device, *fault.Handle, error) {
	return openVerbsAt(s.addr().String(), s, fabric, limits)
}

func openVerbsAt(addr string, s spec, fabric transport.Network, limits verbs.Limits) (*verbs.Device, *fault.Handle, error) {
	network := fabric
	if network == nil {
		network = udp.New(&udp.Config{ReceiveBuffer: int(s.RcvBuf)})
	}
	var faults *fault.Network
	if s.Loss > 0 {
		faults = fault.New(network, &fault.Config{Seed: lossSeed})
		network = faults
	}
	dev, err := verbs.Open(addr, &verbs.Config{Network: network, Limits: limits})
	if err != nil || faults == nil {
		return dev, nil, err
	}
	// Without From, a packet would be at risk again when it arrives.
	rule := fault.Rule{Match: fault.Match{From: dev.Addr()}, Probability: float64(s.Loss), Do: fault.Drop()}
	return dev, faults.Add(rule), nil
}
