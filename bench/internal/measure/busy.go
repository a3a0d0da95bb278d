package measure

import (
	"fmt"
	"io"
	"os"
)

// startBusyProcess returns once another process is spinning, which it does until e is closed.
func startBusyProcess(e *Env) error {
	busy, err := startChild(orders{Busy: true})
	if err != nil {
		return err
	}
	e.OnClose(busy.Close)
	if _, err := io.ReadFull(busy, make([]byte, 1)); err != nil {
		return fmt.Errorf("wait for the busy process: %w", err)
	}
	return nil
}

// beBusy keeps one thread spinning, on whichever core the system gives it, and exits
// when standard input ends.
func beBusy() {
	go func() {
		fmt.Println()
		for n := 0; ; n++ {
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
	os.Exit(0)
}
