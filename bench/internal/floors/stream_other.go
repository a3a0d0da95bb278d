//go:build !linux

package floors

import (
	"errors"
	"fmt"
	"time"
)

// OffloadedStream needs Linux. Its error matches errors.ErrUnsupported.
func OffloadedStream(time.Duration) (ns float64, err error) {
	return 0, fmt.Errorf("UDP offloads need Linux: %w", errors.ErrUnsupported)
}
