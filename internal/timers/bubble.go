package timers

import "time"

// InBubble reports whether the caller is in a testing/synctest bubble. Package synctest cannot be asked,
// but a bubble's clock alone has no monotonic reading.
func InBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the monotonic reading.
}
