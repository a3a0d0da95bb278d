package verbs

import (
	"slices"
	"sync"
)

// A Watcher is told of the devices of a [DeviceSet]. Either function may be nil.
//
// The calls run on goroutines of their own, after the change and with no lock
// held, so they may block and may call any verb or the set itself. Those about
// one name come one at a time, in order. Those about different names may overlap:
// a watcher that blocks on one device holds up no other.
type Watcher struct {
	Added   func(*Device)
	Removed func(*Device)
}

// Watch tells w of each device in the set, and then of each add and remove until
// stop is called. Calls that are due by then are still made.
func (s *DeviceSet) Watch(w Watcher) (stop func()) {
	if s == nil {
		return func() {}
	}
	c := &watch{Watcher: w, due: map[string][]func(){}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watches = append(s.watches, c)
	for _, d := range s.devices {
		c.tell(w.Added, d)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watches = slices.DeleteFunc(s.watches, func(other *watch) bool { return other == c })
	}
}

// A watch is a Watcher and the calls that are due to it.
type watch struct {
	Watcher
	mu  sync.Mutex
	due map[string][]func() // by device name; a name that is there has a goroutine
}

func (c *watch) tell(callback func(*Device), d *Device) {
	if callback == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	calls, running := c.due[d.name]
	c.due[d.name] = append(calls, func() { callback(d) })
	if !running {
		go func() {
			for call := c.next(d.name); call != nil; call = c.next(d.name) {
				call()
			}
		}()
	}
}

func (c *watch) next(name string) func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	calls := c.due[name]
	if len(calls) == 0 {
		delete(c.due, name)
		return nil
	}
	c.due[name] = calls[1:]
	return calls[0]
}
