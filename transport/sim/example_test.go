package sim_test

import (
	"fmt"
	"log"

	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

// Devices on one fabric can reach each other, at addresses that the host need not have.
func ExampleNetwork() {
	cfg := &verbs.Config{Network: sim.New(nil)}
	for _, addr := range []string{"10.0.0.1", "10.0.0.1:0", "fd00::2"} {
		dev, err := verbs.Open(addr, cfg)
		if err != nil {
			log.Fatal(err)
		}
		defer dev.Close()
		fmt.Println(dev.Addr())
	}
	// Output:
	// 10.0.0.1:4791
	// 10.0.0.1:49152
	// [fd00::2]:4791
}
