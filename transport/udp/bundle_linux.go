package udp

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/internal/epoll"
)

// nativeBundle reads all its sockets at each poll, and sleeps on all of them.
type nativeBundle struct {
	bundle[*native]
	*sleeper
}

func attachNative(req link.Request, cfg Config) (*link.Link, error) {
	set, err := epoll.New()
	if err != nil {
		return nil, err
	}
	s := &sleeper{set: set}
	all, err := openEach(req, func(addr netip.AddrPort, iface localInterface) (*native, error) {
		return openNative(addr, iface, cfg, s)
	})
	if err != nil {
		_ = set.Close() // a socket's Close may have done so
		return nil, err
	}
	if err := s.Watch(true); err != nil {
		return nil, errors.Join(fmt.Errorf("watch the socket: %w", err), all.Close())
	}
	info := all.info()
	info.Spin = 200 // about 60 µs
	if len(all) == 1 {
		return all.start(link.NewSocketLink(all[0], info)), nil
	}
	return all.start(link.NewSocketLink(nativeBundle{all, s}, info)), nil
}

func (b nativeBundle) Read() (found bool) {
	for _, n := range b.bundle {
		found = n.Read() || found
	}
	return found
}

func (b nativeBundle) Deliver(now link.Instant) (packets int) {
	for _, n := range b.bundle {
		packets += n.Deliver(now)
	}
	return packets
}

func (b nativeBundle) Awake() {
	for _, n := range b.bundle {
		n.Awake()
	}
}
