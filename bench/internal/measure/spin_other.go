//go:build !unix

package measure

import (
	"net"
	"net/netip"
)

// spinLabel says what the mode spinning does on this system.
const spinLabel = "blocking"

// spin leaves the pipe blocking: package net offers no way to spin here.
func (*socket) spin(*env, net.Conn, netip.AddrPort) error { return nil }
