//go:build !linux

package measure

import (
	"errors"
	"fmt"
)

func offloadedStream(*Env) (Result, error) {
	return Result{}, fmt.Errorf("UDP offloads need Linux: %w", errors.ErrUnsupported)
}
