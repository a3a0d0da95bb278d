package rsocket_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/verbs"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	server, err := verbs.Open("127.0.0.1:0", nil)
	check(err)
	defer server.Close()
	l, err := rsocket.Listen(server, 7, nil)
	check(err)
	defer l.Close()
	go func() {
		c, err := l.Accept()
		check(err)
		defer c.Close()
		_, err = io.Copy(c, c)
		check(err)
	}()

	client, err := verbs.Open("127.0.0.1:0", nil)
	check(err)
	defer client.Close()
	c, err := rsocket.Dial(context.Background(), client, "127.0.0.1:7", &rsocket.Config{PeerUDPPort: server.Addr().Port()})
	check(err)
	defer c.Close()
	_, err = io.WriteString(c, "hello")
	check(err)
	check(c.CloseWrite())
	echo, err := io.ReadAll(c)
	check(err)
	fmt.Printf("%s from %v\n", echo, c.RemoteAddr())
	// Output: hello from 127.0.0.1:7
}
