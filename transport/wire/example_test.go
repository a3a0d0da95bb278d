package wire_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/goroce/goroce/transport/wire"
)

// Build a datagram, and take it apart again.
func ExamplePacket() {
	flow := wire.Flow{Src: netip.MustParseAddrPort("192.0.2.1:49152"), Dst: netip.MustParseAddrPort("192.0.2.2:4791")}
	sent := wire.Packet{Op: wire.SendOnly.On(wire.UC), PKey: wire.DefaultPKey, DestQP: 0x11, PSN: wire.NewPSN(7), Payload: []byte("ping")}
	datagram := sent.Append(nil)
	flow.Seal(datagram, 0)

	if _, ok := flow.Verify(datagram, 0); !ok {
		log.Fatal("bad ICRC")
	}
	var got wire.Packet
	if err := got.Parse(datagram); err != nil {
		log.Fatal(err)
	}
	fmt.Println(got)
	// Output: UC SEND Only qp=0x11 psn=0x000007 payload=4
}

// A socket does not show the IPv4 identification, so Verify works it out.
func ExampleFlow_Verify() {
	flow := wire.Flow{Src: netip.MustParseAddrPort("192.0.2.1:49152"), Dst: netip.MustParseAddrPort("192.0.2.2:4791")}
	ack := wire.Packet{Op: wire.Ack, Syndrome: wire.PlainACK}
	datagram := ack.Append(nil)
	flow.Seal(datagram, 1234)
	fmt.Println(flow.Verify(datagram, 0))
	// Output: 1234 true
}

func ExamplePSN() {
	last := wire.NewPSN(0xffffff)
	next := last.Add(2)
	fmt.Println(next, next.Since(last))
	// Output: 0x000001 2
}
