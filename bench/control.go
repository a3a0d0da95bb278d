package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
// A message is a line of JSON and a mark is an empty line. Marks cost no
// allocation, so the server counts its allocations between its two.
type (
	hello struct {
		Spec spec
		Card card
	}
	roundStart struct{ Seed uint64 }
	roundEnd   struct{ Ops uint64 } // none in an idle round, which is not verified
)

var (
	errHungUp = errors.New("the peer process has gone")
	markLine  = []byte{'\n'}
)

// A control is one side of that conversation.
type control struct {
	w     io.Writer
	lines chan []byte // nil for a mark
}

func newControl(w io.Writer) *control { return &control{w: w, lines: make(chan []byte, 1)} }

// listen feeds c from r until r or ctx ends. The caller must then see to it
// that the contexts given to c's other methods end too.
func (c *control) listen(ctx context.Context, r io.Reader) {
	for in := bufio.NewReader(r); ; {
		first, err := in.Peek(1)
		if err != nil {
			return
		}
		var line []byte
		if first[0] == '\n' {
			_, err = in.Discard(1)
		} else {
			line, err = in.ReadBytes('\n')
		}
		if err != nil {
			return
		}
		select {
		case c.lines <- line:
		case <-ctx.Done():
			return
		}
	}
}

// pending reports whether a message or mark is waiting.
func (c *control) pending() bool { return len(c.lines) > 0 }

func (c *control) send(message any) error { return json.NewEncoder(c.w).Encode(message) }

func (c *control) sendMark() error {
	_, err := c.w.Write(markLine)
	return err
}

func (c *control) next(ctx context.Context) ([]byte, error) {
	select {
	case line := <-c.lines:
		return line, nil
	case <-ctx.Done():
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
