// Package transport names what a device needs from a network. The networks are
// in its subpackages: udp for real sockets and sim for the in-process fabric.
// Packages fault and capture wrap either, to add trouble and to record packets;
// package wire is the packets' format.
package transport

import "github.com/goroce/goroce/internal/link"

// A Network carries packets between devices. Give one to verbs.Open in
// Config.Network; any number of devices, opened from any goroutines, may share it.
// Only this module's packages can implement it.
type Network interface {
	// Attach is called by verbs.Open. Programs have no use for it.
	Attach(link.Request) (link.Link, error)
}
