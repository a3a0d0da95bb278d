package udp

import "github.com/goroce/goroce/internal/link"

// A Spy is a network that keeps the last link that it opened.
type Spy struct {
	Network
	last *native
}

func (s *Spy) Attach(req link.Request) (link.Link, error) {
	l, err := s.Network.Attach(req)
	s.last, _ = l.(*native)
	return l, err
}

// FD returns the link's socket.
func (s *Spy) FD() int { return s.last.sock.fd }

// Asleep reports whether only a packet can wake the link's goroutine.
func (s *Spy) Asleep() bool {
	s.last.Lock()
	defer s.last.Unlock()
	return s.last.watcher == sleeper && s.last.alarm == link.Never
}
