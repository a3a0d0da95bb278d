// Package transport names what a device needs from a network. The networks
// are in its subpackages: udp for real sockets, sim for the in-process fabric,
// and fault, which wraps either.
package transport

import "github.com/goroce/goroce/internal/link"

// A Network carries packets between devices. Give one to verbs.Open in
// Config.Network. Only this module's packages can implement it.
type Network interface {
	// Attach is called by verbs.Open. Programs have no use for it.
	Attach(link.Request) (link.Link, error)
}
