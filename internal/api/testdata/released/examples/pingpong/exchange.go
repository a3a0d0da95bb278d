package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/goroce/goroce/verbs"
)

// rdma-core's pingpong tools meet over TCP. The client writes its address, the
// server connects its QP and answers with its own, and the client writes "done".
//
// An address is LID:QPN:PSN:GID in hexadecimal, and a NUL. RoCE has no LIDs and the
// tools send zero, so the field is free to carry a UDP port other than
// 4791. Only another goroce can use such a port.
//
// ibv_srq_pingpong writes 256 addresses, one for each QP that it could have. Those of
// the QPs that it does not have are all zeros.
const (
	addressSize  = 52
	blankAddress = "0000:000000:000000:00000000000000000000000000000000\x00"
	done         = "done\x00"
	rocePort     = 4791
)

func formatAddress(e verbs.Endpoint) string {
	lid := e.Addr.Port()
	if lid == rocePort {
		lid = 0
	}
	return fmt.Sprintf("%04x:%06x:%06x:%x\x00", lid, uint32(e.QPN), uint32(e.PSN)&0xffffff, e.Addr.Addr().As16())
}

func parseAddress(address string) (verbs.Endpoint, error) {
	var e verbs.Endpoint
	var lid uint16
	var gid []byte
	if _, err := fmt.Sscanf(address, "%4x:%6x:%6x:%32x\x00", &lid, &e.QPN, &e.PSN, &gid); err != nil || len(gid) != 16 {
		return e, fmt.Errorf("the peer sent %q, not LID:QPN:PSN:GID: is it a pingpong?", address)
	}
	ip := netip.AddrFrom16([16]byte(gid)).Unmap()
	if ip.IsUnspecified() {
		return e, errors.New("the peer sent no GID: run the stock tool with -g INDEX")
	}
	e.Addr = netip.AddrPortFrom(ip, cmp.Or(lid, rocePort))
	return e, nil
}

// A connector makes the local QP ready for the peer's messages.
type connector func(peer verbs.Endpoint) error

// exchange swaps addresses with the peer. A server waits without limit for a
// client, but not for what it sends.
func exchange(opt options, self verbs.Endpoint, connect connector, out io.Writer) (err error) {
	var conn net.Conn
	part := serverPart
	if opt.isClient() {
		part = clientPart
		conn, err = dial(net.JoinHostPort(opt.server, strconv.Itoa(opt.tcpPort)), opt.timeout)
	} else {
		conn, err = accept(self.Addr.Addr(), opt.tcpPort, out)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(opt.timeout)); err != nil {
		return err
	}
	return part(conn, opt.kind.addresses, self, connect)
}

// dial gives a server that was started at the same moment time to listen.
func dial(server string, timeout time.Duration) (net.Conn, error) {
	giveUp := time.Now().Add(timeout / 6)
	for {
		conn, err := net.DialTimeout("tcp", server, timeout)
		if !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(giveUp) {
			return conn, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// accept takes one client. As with rdma-core's tool, it may call at any address of
// the host, but a device on loopback has no use for a caller from outside.
func accept(device netip.Addr, port int, out io.Writer) (net.Conn, error) {
	host := ""
	if device.IsLoopback() {
		host = device.String()
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another port with -p", err)
	}
	defer listener.Close()
	fmt.Fprintln(out, "waiting for a client on TCP", listener.Addr())
	return listener.Accept()
}

func clientPart(conn io.ReadWriter, addresses int, self verbs.Endpoint, connect connector) error {
	if err := giveAddresses(conn, addresses, self); err != nil {
		return err
	}
	if err := takeAddresses(conn, addresses, self, connect); err != nil {
		return err
	}
	_, err := io.WriteString(conn, done)
	return err
}

func serverPart(conn io.ReadWriter, addresses int, self verbs.Endpoint, connect connector) error {
	if err := takeAddresses(conn, addresses, self, connect); err != nil {
		return err
	}
	if err := giveAddresses(conn, addresses, self); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, make([]byte, len(done))); err != nil {
		return fmt.Errorf("the client did not finish the exchange: %w", err)
	}
	return nil
}

func giveAddresses(w io.Writer, addresses int, self verbs.Endpoint) error {
	_, err := io.WriteString(w, formatAddress(self)+strings.Repeat(blankAddress, addresses-1))
	return err
}

func takeAddresses(r io.Reader, addresses int, self verbs.Endpoint, connect connector) error {
	text := make([]byte, addresses*addressSize)
	if _, err := io.ReadFull(r, text); err != nil {
		return fmt.Errorf("read the peer's address: %w; do both ends have the same -type?", err)
	}
	peer, err := parseAddress(string(text[:addressSize]))
	if err != nil {
		return err
	}
	if string(text[addressSize:]) != strings.Repeat(blankAddress, addresses-1) {
		return errors.New("the peer has more than one QP: run ibv_srq_pingpong with -q 1")
	}
	if ours, theirs := self.Addr.Addr(), peer.Addr.Addr(); ours.Is4() != theirs.Is4() {
		return fmt.Errorf("the peer's GID %v and our %v are of different IP versions: change -addr, or the peer's -g", theirs, ours)
	}
	return connect(peer)
}
