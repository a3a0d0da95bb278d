package fault_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// Corrupt a request for a connection. The server counts a drop, and answers the
// request when it comes again.
func ExampleNetwork() {
	faults := fault.New(sim.New(nil), &fault.Config{Seed: 1})
	client := must(verbs.Open("10.0.0.1", &verbs.Config{Network: faults}))
	defer client.Close()
	server := must(verbs.Open("10.0.0.2", &verbs.Config{Network: faults}))
	defer server.Close()

	rule := faults.Add(fault.Rule{Match: fault.Match{Kind: fault.REQ}, Count: 1, Do: fault.Corrupt()})
	defer rule.Remove()

	cq := must(client.CreateCQ(1, nil))
	qp := must(must(client.AllocPD(nil)).CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: cq, RecvCQ: cq}))
	_, err := cm.Connect(context.Background(), qp, cm.Addr{Device: server.Addr(), Port: 7471}, nil)
	fmt.Println(rule.Hits(), server.Counters()["drop_icrc"], errors.Is(err, cm.ErrRejected))
	// Output: 1 1 true
}

func ExampleNetwork_Err() {
	faults := fault.New(sim.New(nil), nil)
	faults.Add(fault.Loss(5)) // for 5%, give 0.05
	fmt.Println(faults.Err())
	// Output: fault: rule 1 was refused: Probability is 5, not a fraction from 0 to 1
}
