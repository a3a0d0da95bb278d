//go:build !linux

package measure

import (
	"errors"
	"fmt"
)

func (*env) pinToOneCore() error {
	return fmt.Errorf("-onecore needs Linux: %w", errors.ErrUnsupported)
}

func offloadedStream(*env) (Result, error) {
	return Result{}, fmt.Errorf("UDP offloads need Linux: %w", errors.ErrUnsupported)
}

func processWrite(*env) (Result, error) {
	return Result{}, fmt.Errorf("process_vm_writev needs Linux: %w", errors.ErrUnsupported)
}
