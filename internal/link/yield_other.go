//go:build !linux

package link

// Only Linux has sockets that are polled.
type yielder struct{}

func (*yielder) after(bool, *reader) {}
