package cm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func newQP(dev *verbs.Device) *verbs.QP {
	cq := must(dev.CreateCQ(16, nil))
	return must(must(dev.AllocPD(nil)).CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: cq, RecvCQ: cq, MaxSendWR: 8, MaxRecvWR: 8}))
}

func Example() {
	ctx := context.Background()
	server, client := must(verbs.Open("127.0.0.1:0", nil)), must(verbs.Open("127.0.0.1:0", nil))
	defer server.Close()
	defer client.Close()

	l := must(cm.Listen(server, 7471, nil))
	accepted := make(chan *cm.Conn)
	go func() {
		accepted <- must(must(l.Next(ctx)).Accept(newQP(server), &cm.Params{Data: []byte("welcome")}))
	}()

	c := must(cm.Connect(ctx, newQP(client), cm.Addr{Device: server.Addr(), Port: 7471}, nil))
	fmt.Printf("%s\n", bytes.TrimRight(c.PeerParams().Data, "\x00"))
	if err := c.Disconnect(ctx); err != nil {
		log.Fatal(err)
	}

	peer := (<-accepted).Context()
	<-peer.Done()
	fmt.Println(errors.Is(context.Cause(peer), cm.ErrDisconnected))
	// Output:
	// welcome
	// true
}
