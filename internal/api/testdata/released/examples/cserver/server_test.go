//go:build interop && linux

package cserver

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// The server takes one message of 16 bytes, and sends one back. If the test fails, it logs the
// last packets, a capture file, the server's output, and why any of the server's calls failed.
func TestServerSurvivesLoss(t *testing.T) { exchange(t, nil) }

// A process lives in real time, where Explore cannot run, but the same delays can.
func TestServerSurvivesAnyTiming(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed+1), func(t *testing.T) { exchange(t, &verbstest.Config{Seed: seed + 1, Jitter: time.Millisecond}) })
	}
}

func exchange(t *testing.T, cfg *verbstest.Config) {
	n := verbstest.NewNet(t, cfg)
	server := n.Start(exec.Command("rdma_server", "-p", "7471"))
	server.AwaitListener(7471)
	third := n.Faults.Add(fault.Rule{Match: fault.Match{From: server.Dev.Addr()}, Skip: 2, Count: 1, Do: fault.Drop()})

	client := n.NewEnd()
	client.Recv(1, 16, 16)
	if _, err := cm.Connect(t.Context(), client.QP, cm.Addr{Device: server.Dev.Addr(), Port: 7471}, nil); err != nil {
		t.Fatal(err)
	}
	client.Post(verbs.SendWR{Op: verbs.OpSend, SGL: client.SGL(0, 16)})

	if wc := client.Done(1); wc.ByteLen != 16 || third.Hits() != 1 {
		t.Errorf("the answer has %d bytes, after %d losses", wc.ByteLen, third.Hits())
	}
	if err := server.Wait(); err != nil {
		t.Error(err)
	}
}
