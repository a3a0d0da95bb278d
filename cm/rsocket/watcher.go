package rsocket

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/goroce/goroce/verbs"
)

// A watcher is the goroutine that serves those connections of a device on which
// the program is not waiting. One for each would double their memory. It also has
// the device's Close finish them. It lasts as long as they do.
type watcher struct {
	dev     *verbs.Device
	channel *verbs.CompChannel
	unhook  func()

	// Guarded by watchersMu.
	conns   map[*Conn]struct{} // half-open ones too
	closing bool
}

var (
	watchersMu sync.Mutex // taken after a connection's lock
	watchers   = map[*verbs.Device]*watcher{}
)

// watch gives c to the watcher of dev, and returns the channel for its CQ. Close that CQ before
// the watch.
func watch(dev *verbs.Device, c *Conn) (*verbs.CompChannel, io.Closer, error) {
	watchersMu.Lock()
	defer watchersMu.Unlock()
	w := watchers[dev]
	if w == nil {
		channel, err := dev.CreateCompChannel()
		if err != nil {
			return nil, nil, err
		}
		w = &watcher{dev: dev, channel: channel, conns: map[*Conn]struct{}{}}
		w.unhook, err = dev.BeforeClose(w.finish)
		if err != nil {
			_ = channel.Close() // nothing uses it
			return nil, nil, err
		}
		watchers[dev] = w
		go w.run()
	}
	w.conns[c], c.deviceClosing = struct{}{}, w.closing
	return w.channel, watched{w, c}, nil
}

func (w *watcher) run() {
	for {
		cq, err := w.channel.Next(context.Background())
		if err != nil {
			return
		}
		cq.UserData().(*Conn).pollIfIdle()
	}
}

// finish has all connections deliver what was written, and waits until they have ended.
func (w *watcher) finish() {
	watchersMu.Lock()
	w.closing = true
	conns := slices.Collect(maps.Keys(w.conns))
	watchersMu.Unlock()
	for _, c := range conns {
		c.beginDeviceClose()
	}
	for _, c := range conns {
		c.awaitEnd()
	}
}

// A watched is a connection's use of its watcher.
type watched struct {
	*watcher
	conn *Conn
}

func (w watched) Close() error {
	watchersMu.Lock()
	defer watchersMu.Unlock()
	delete(w.conns, w.conn)
	if len(w.conns) > 0 {
		return nil
	}
	delete(watchers, w.dev)
	w.unhook()
	return w.channel.Close()
}
