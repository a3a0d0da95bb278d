package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
)

// The conversation between the client's process and the server's is
//
//	client: hello        server: card
//
// and then for each round
//
//	client: roundStart   server: mark
//	(the round runs)
//	client: mark         server: mark
//	client: roundEnd     server: cost
//
// The connect test has no rounds. Once the client has disconnected it goes
//
//	client: mark         server: hostReport
//
// Between hosts a greeting each way comes first, and the listener may end the
// conversation with a line that has failurePrefix and a reason.
//
// A message is a line of JSON and a mark is an empty line. Marks cost no
// allocation, so the server counts its allocations between its two.
type (
	hello struct {
		Spec  spec
		Card  card
		Local netip.Addr `json:",omitzero"` // the server's, from its listener
	}
	roundStart struct{ Seed uint64 }
	roundEnd   struct{ Ops uint64 } // none in an idle round, which is not verified
)

const failurePrefix = "!"

var (
	errHungUp = errors.New("the peer process has gone")
	markLine  = []byte{'\n'}
)

// longestLine holds the card of a device with the most QPs that -qps allows.
const longestLine = 128 * maxRequests

// A control is one side of that conversation.
type control struct {
	w       io.Writer
	lines   chan []byte // nil for a mark
	longest int         // bytes in a line that it takes
}

func newControl(w io.Writer) *control {
	return &control{w: w, lines: make(chan []byte, 1), longest: longestLine}
}

// listen feeds c from r until r or ctx ends, or with an error until the peer
// reports a failure or sends too long a line. The caller must then see to it
// that the contexts given to c's other methods end too.
func (c *control) listen(ctx context.Context, r io.Reader) error {
	in := bufio.NewScanner(r)
	in.Buffer(make([]byte, 4096), c.longest)
	for in.Scan() {
		line := append([]byte(nil), in.Bytes()...)
		if why, failed := bytes.CutPrefix(line, []byte(failurePrefix)); failed {
			return fmt.Errorf("the other end says %.1000q", why)
		}
		select {
		case c.lines <- line:
		case <-ctx.Done():
			return nil
		}
	}
	if errors.Is(in.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the other end sent a line of more than %d bytes", c.longest)
	}
	return nil
}

// pending reports whether a message or mark is waiting.
func (c *control) pending() bool { return len(c.lines) > 0 }

func (c *control) send(message any) error { return json.NewEncoder(c.w).Encode(message) }

func (c *control) sendMark() error {
	_, err := c.w.Write(markLine)
	return err
}

// sendLine passes on what another control has received.
func (c *control) sendLine(line []byte) error {
	_, err := c.w.Write(append(line, '\n'))
	return err
}

func (c *control) sendFailure(why error) error {
	return c.sendLine([]byte(failurePrefix + strings.ReplaceAll(why.Error(), "\n", "; ")))
}

func (c *control) next(ctx context.Context) ([]byte, error) {
	select {
	case line := <-c.lines:
		return line, nil
	case <-ctx.Done():
		if c.pending() { // the peer's last words
			return <-c.lines, nil
		}
		return nil, context.Cause(ctx)
	}
}

func (c *control) receive(ctx context.Context, message any) error {
	line, err := c.next(ctx)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(line, message); err != nil {
		return fmt.Errorf("the peer sent %.40q in place of a %T: %w", line, message, err)
	}
	return nil
}

func (c *control) receiveMark(ctx context.Context) error {
	line, err := c.next(ctx)
	if line != nil {
		return fmt.Errorf("the peer sent %.40q in place of a mark", line)
	}
	return err
}
