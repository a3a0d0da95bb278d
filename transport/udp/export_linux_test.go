package udp

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/link"
)

func vetoNative(l link.Link, veto Veto) {
	tx := l.(*native).tx
	tx.standIn = func(m []mmsghdr) (int, unix.Errno) {
		for i := range tx.headers {
			if e := &tx.envelopes[i]; &tx.headers[i] == &m[0] {
				if errno := veto(min(len(e.data), cmp.Or(e.segment, len(e.data))), e.segment != 0); errno != 0 {
					return 0, errno
				}
			}
		}
		return tx.mmsg(unix.SYS_SENDMMSG, m[:1])
	}
}

// FD returns the link's socket.
func (s *Spy) FD() int { return s.last.(*native).sock.fd }

// Asleep reports whether only a packet can wake the link's goroutine.
func (s *Spy) Asleep() bool {
	l := s.last.(*native)
	l.Lock()
	defer l.Unlock()
	return l.watcher == sleeper && l.alarm == link.Never
}
