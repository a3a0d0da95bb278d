package rsocket

import (
	"context"
	"sync"

	"github.com/goroce/goroce/verbs"
)

// A watcher is the goroutine that serves those connections of a device on which
// the program is not waiting. One for each would double their memory.
type watcher struct {
	dev     *verbs.Device
	channel *verbs.CompChannel
	users   int // guarded by watchersMu
}

var (
	watchersMu sync.Mutex // taken after a connection's lock
	watchers   = map[*verbs.Device]*watcher{}
)

// acquireWatcher returns dev's watcher, which runs until each user has closed it
// or the device is closed.
func acquireWatcher(dev *verbs.Device) (*watcher, error) {
	watchersMu.Lock()
	defer watchersMu.Unlock()
	w := watchers[dev]
	if w == nil {
		channel, err := dev.CreateCompChannel()
		if err != nil {
			return nil, err
		}
		w = &watcher{dev: dev, channel: channel}
		watchers[dev] = w
		go w.run()
	}
	w.users++
	return w, nil
}

func (w *watcher) run() {
	for {
		cq, err := w.channel.Next(context.Background())
		if err != nil {
			break
		}
		cq.UserData().(*Conn).onFired()
	}
	watchersMu.Lock()
	defer watchersMu.Unlock()
	w.retire()
}

// Close ends one use, whose CQ must be closed already.
func (w *watcher) Close() error {
	watchersMu.Lock()
	defer watchersMu.Unlock()
	if w.users--; w.users > 0 {
		return nil
	}
	w.retire()
	return w.channel.Close()
}

func (w *watcher) retire() {
	if watchers[w.dev] == w {
		delete(watchers, w.dev)
	}
}
