package main

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/goroce/goroce/cm/rsocket"
)

// The snippet of docs/sockets.md, on loopback and with a free port.
func TestSockets(t *testing.T) {
	l, err := rsocket.ListenAddr("tcp", "127.0.0.1:0") // was net.Listen
	check(t, err)
	defer l.Close()
	go http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))

	c, err := rsocket.DialAddr("tcp", l.Addr().String()) // was net.Dial
	check(t, err)
	check(t, c.Close())

	client := &http.Client{Transport: &http.Transport{DialContext: new(rsocket.Dialer).DialContext}}
	defer client.CloseIdleConnections()
	response, err := client.Get("http://" + l.Addr().String() + "/")
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	if string(body) != "hello" {
		t.Errorf("got %q", body)
	}
}
