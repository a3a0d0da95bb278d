package rsocket

import (
	"context"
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

// watch gives c to the watcher of dev, whose channel is for c's CQ. Close that CQ before unwatch.
func watch(dev *verbs.Device, c *Conn) (*watcher, error) {
	watchersMu.Lock()
	defer watchersMu.Unlock()
	w := watchers[dev]
	if w == nil {
		channel, err := dev.CreateCompChannel()
		if err != nil {
			return nil, err
		}
		w = &watcher{dev: dev, channel: channel, conns: map[*Conn]struct{}{}}
		w.unhook, err = dev.BeforeClose(w.finish)
		if err != nil {
			_ = channel.Close() // nothing uses it
			return nil, err
		}
		watchers[dev] = w
		go w.run()
	}
	w.conns[c], c.deviceClosing = struct{}{}, w.closing
	return w, nil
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

// unwatch undoes watch.
func (w *watcher) unwatch(c *Conn) error {
	watchersMu.Lock()
	defer watchersMu.Unlock()
	delete(w.conns, c)
	if len(w.conns) > 0 {
		return nil
	}
	delete(watchers, w.dev)
	w.unhook()
	return w.channel.Close()
}
