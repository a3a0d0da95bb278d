package udp_test

import (
	"fmt"
	"log"

	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

// Without offloads, tcpdump on this host shows each packet on its own.
func ExampleNew() {
	network := udp.New(&udp.Config{DisableOffloads: true})
	dev, err := verbs.Open("127.0.0.1:0", &verbs.Config{Network: network})
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close() // which closes the socket

	fmt.Println(dev.Addr().Addr())
	// Output: 127.0.0.1
}
