//go:build !linux

package measure

import (
	"errors"
	"fmt"
)

func (*env) pinToOneCore() error {
	return fmt.Errorf("-onecore needs Linux: %w", errors.ErrUnsupported)
}

func offloadedStream(e *env) Result {
	e.record(fmt.Errorf("UDP offloads need Linux: %w", errors.ErrUnsupported))
	return Result{}
}

func processWrite(e *env) Result {
	e.record(fmt.Errorf("process_vm_writev needs Linux: %w", errors.ErrUnsupported))
	return Result{}
}

// spinLabel says what the mode spinning does on this system.
const spinLabel = "blocking"

// spinning leaves the pipe blocking: package net offers no way to spin.
func (p *blockingPipe) spinning(*env) pipe { return p }
