//go:build !linux

package measure

import (
	"errors"
	"fmt"
)

func (*Env) pinToOneCore() error {
	return fmt.Errorf("-onecore needs Linux: %w", errors.ErrUnsupported)
}

func offloadedStream(*Env) (Result, error) {
	return Result{}, fmt.Errorf("UDP offloads need Linux: %w", errors.ErrUnsupported)
}

func processWrite(*Env) (Result, error) {
	return Result{}, fmt.Errorf("process_vm_writev needs Linux: %w", errors.ErrUnsupported)
}
