package verbs_test

import (
	"context"
	"fmt"
	"log"

	"github.com/goroce/goroce/verbs"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// One device writes into the memory of another, over UDP.
func Example() {
	open := func(buf []byte) (*verbs.Device, *verbs.CQ, *verbs.MR, *verbs.QP) {
		dev := must(verbs.Open("127.0.0.1:0", nil))
		pd := must(dev.AllocPD(nil))
		cq := must(dev.CreateCQ(16, nil))
		mr := must(pd.RegMR(buf, verbs.AccessLocalWrite|verbs.AccessRemoteWrite))
		qp := must(pd.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: cq, RecvCQ: cq, MaxSendWR: 16}))
		return dev, cq, mr, qp
	}
	target := make([]byte, 5)
	devA, cq, src, a := open([]byte("hello"))
	defer devA.Close()
	devB, _, dst, b := open(target)
	defer devB.Close()
	check(a.Connect(b.Endpoint(), nil))
	check(b.Connect(a.Endpoint(), nil))

	check(a.PostSend(verbs.SendWR{
		Op: verbs.OpWrite, Flags: verbs.SendSignaled,
		SGL: []verbs.SGE{src.SGE(0, 5)}, RemoteAddr: dst.Addr(), RKey: dst.RKey(),
	}))
	wcs := make([]verbs.WC, 1)
	must(cq.Wait(context.Background(), wcs))
	fmt.Println(string(target), wcs[0].Err())
	// Output: hello <nil>
}
