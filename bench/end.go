package main

import (
	"context"
	"net/netip"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// An end is one side of a test. It is connected once, and then prepared and
// verified around each round.
type end interface {
	card() card
	// connect is called on the server first.
	connect(peer card) error
	// prepare readies the memory for a round. Both ends get the same seed.
	prepare(seed uint64)
	// verify checks the outcome of a round of ops operations.
	verify(ctx context.Context, ops uint64) error
	close() error
}

// A client is the end that starts the operations.
type client interface {
	end
	// run does one round: at least one operation, and more while m asks for
	// them. None is outstanding when it returns nil. It must call m.yield
	// whenever it waits for the server.
	run(m *meter) error
}

// An active end is a server that has work to do during a round. Any other is
// left alone until the round is over.
type active interface {
	// step does the work that is ready, and does not wait for long.
	step() error
}

// A card tells one end how to reach the other.
type card struct {
	QPs      []verbs.Endpoint `json:"qps,omitempty"`
	Src, Dst remoteMemory
	Socket   netip.AddrPort `json:"socket,omitzero"`
	UDPPort  uint16         `json:"udp_port,omitempty"` // of the device behind Socket
	Listener cm.Addr        `json:"listener,omitzero"`
}

type remoteMemory struct {
	Addr uint64
	RKey verbs.Key
}

// A side tells the two ends of a test apart.
type side uint8

const (
	clientSide side = iota
	serverSide
)

func (s side) other() side { return clientSide + serverSide - s }

// solitary is the part of end that a client without a server has no use for.
type solitary struct{}

func (solitary) card() card         { return card{} }
func (solitary) connect(card) error { return nil }
func (solitary) close() error       { return nil }
