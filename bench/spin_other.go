//go:build !unix

package main

import (
	"net"
	"net/netip"
)

const spinLabel = "blocking"

// newSpinningPipe blocks after all: package net offers no way to spin here.
func newSpinningPipe(conn net.Conn, to netip.AddrPort) (pipe, error) {
	return &blockingPipe{conn, to}, nil
}
