package measure

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// The ends of a test talk over a channel, whether the server is in this process, in a
// child or on another host. A message is a line of JSON, and a mark is an empty line.
// The client sends the spec, the ends swap addresses, and then come the rounds.

// failurePrefix starts a line that says why there will be no more.
const failurePrefix = "!"

// errHungUp is why a measurement is aborted when the other end has gone.
var errHungUp = errors.New("the peer process has gone")

var markLine = []byte{'\n'}

// attach gives e its channel, which aborts e when the other end fails or has gone.
func (e *env) attach(r io.Reader, w io.Writer) {
	longest := 128 * maxRequests // holds the address of a device with that many QPs
	if e.peerHost.IsValid() {
		longest = 128 * MaxRemoteQPs
	}
	e.w, e.lines = w, make(chan []byte, 1)
	go func() { e.abort(e.listen(r, longest)) }()
}

func (e *env) listen(r io.Reader, longest int) error {
	in := bufio.NewScanner(r)
	in.Buffer(make([]byte, 4096), longest)
	for in.Scan() {
		line := append([]byte(nil), in.Bytes()...) // nil for a mark
		if why, failed := bytes.CutPrefix(line, []byte(failurePrefix)); failed {
			return fmt.Errorf("the other end says %.1000q", why)
		}
		select {
		case e.lines <- line:
		case <-e.ctx.Done():
		}
	}
	if errors.Is(in.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the other end sent a line of more than %d bytes", longest)
	}
	return errHungUp
}

// Send sends a message, or a mark for nil.
func (e *env) Send(message any) {
	if e.err == nil && message == nil {
		_, e.err = e.w.Write(markLine)
	} else if e.err == nil {
		e.err = json.NewEncoder(e.w).Encode(message)
	}
}

// Receive waits for a message, or for a mark if that is nil.
func (e *env) Receive(message any) {
	if e.err != nil {
		return
	}
	var line []byte
	select {
	case line = <-e.lines:
	case <-e.done:
		if len(e.lines) == 0 {
			e.err = context.Cause(e.ctx)
			return
		}
		line = <-e.lines // sent just before the peer went
	}
	if message == nil && line != nil || message != nil && json.Unmarshal(line, message) != nil {
		e.err = fmt.Errorf("the other end is not bench: it sent %.40q in place of a %T", line, message)
	}
}

// Call sends, and then receives. It does nothing in a test without a server.
func (e *env) Call(request, reply any) {
	if e.lines != nil {
		e.Send(request)
		e.Receive(reply)
	}
}

// An Address tells one end how to reach the other.
type Address struct {
	QPs      []verbs.Endpoint `json:"qps,omitempty"`
	Src, Dst remoteMemory
	Socket   netip.AddrPort `json:"socket,omitzero"`
	UDPPort  uint16         `json:"udp_port,omitempty"` // of the device behind Socket
	Listener cm.Addr        `json:"listener,omitzero"`
	PID      int            `json:"pid,omitempty"` // of the process that has Dst, for process_vm_writev
}

type remoteMemory struct {
	Addr uint64
	RKey verbs.Key
}

// swap exchanges addresses. It keeps a client from aiming the server's packets at a third host.
func (e *env) swap(ours Address) (theirs Address) {
	if !e.isServer {
		defer e.watch(0).Stop()
		e.Call(ours, &theirs)
		return theirs
	}
	e.Receive(&theirs)
	named := []netip.Addr{theirs.Socket.Addr()}
	for _, qp := range theirs.QPs {
		named = append(named, qp.Addr.Addr())
	}
	for _, addr := range named {
		if e.peerHost.IsValid() && addr.IsValid() && addr.Unmap().WithZone("") != e.peerHost.WithZone("") {
			e.record(fmt.Errorf("the client calls from %v but names %v; RoCE does not cross NAT", e.peerHost, addr))
		}
	}
	e.Send(ours)
	return theirs
}
