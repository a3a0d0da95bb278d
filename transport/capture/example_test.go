package capture_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/capture"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// Record a connection that is refused, and read it back with gopacket.
func Example() {
	recorder := capture.New(sim.New(nil), nil)
	client := must(verbs.Open("10.0.0.1", &verbs.Config{Network: recorder}))
	defer client.Close()
	server := must(verbs.Open("10.0.0.2", &verbs.Config{Network: recorder}))
	defer server.Close()

	cq := must(client.CreateCQ(1, nil))
	qp := must(must(client.AllocPD(nil)).CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))
	if _, err := cm.Connect(context.Background(), qp, cm.Addr{Device: server.Addr(), Port: 7471}, nil); err == nil {
		log.Fatal("nothing listens there")
	}

	var file bytes.Buffer
	must(recorder.WriteTo(&file))
	capture.Register()
	r := must(pcapgo.NewNgReader(&file, pcapgo.DefaultNgReaderOptions))
	for p := range gopacket.NewPacketSource(r, r.LinkType()).Packets() {
		roce, message := p.Layer(capture.LayerTypeRoCE).(*capture.RoCE), p.Layer(capture.LayerTypeCM).(*capture.CM)
		fmt.Println(p.NetworkLayer().NetworkFlow(), roce.Packet.Op, message.Message, message.Reason)
	}
	// Output:
	// 10.0.0.1->10.0.0.2 UD SEND Only REQ 0
	// 10.0.0.2->10.0.0.1 UD SEND Only REJ 8
}

// Stream every packet to a file, and keep none in memory.
func ExampleNetwork_Flush() {
	var file bytes.Buffer // or an *os.File
	recorder := capture.New(sim.New(nil), &capture.Config{To: &file, Keep: -1})
	dev := must(verbs.Open("10.0.0.1", &verbs.Config{Network: recorder}))
	// ... use dev ...
	if err := errors.Join(dev.Close(), recorder.Flush()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(pcapgo.NewNgReader(&file, pcapgo.DefaultNgReaderOptions)).LinkType())
	// Output: Raw
}
