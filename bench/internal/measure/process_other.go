//go:build !linux

package measure

import (
	"errors"
	"fmt"
)

func processWrite(*Env) (Result, error) {
	return Result{}, fmt.Errorf("process_vm_writev needs Linux: %w", errors.ErrUnsupported)
}
