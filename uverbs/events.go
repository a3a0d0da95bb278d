//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/process"
	"github.com/goroce/goroce/verbs"
)

const (
	completionEventSize, asyncEventSize = 8, 16
	// mostChannels is for one context.
	mostChannels = 4096
)

// An eventPipe is a completion channel, or a context's asynchronous events. Each event begins
// with the program's name for its object. Writing never blocks.
type eventPipe struct {
	*pipe
	size  int // of an event
	users int // CQs; guarded by the host's lock

	mu      sync.Mutex
	written map[uint64]uint32 // by object
}

// newEventPipe gives the caller the end to read from, and returns its number there.
func newEventPipe(to caller, size int) (p *eventPipe, fd int, err error) {
	p = &eventPipe{size: size, written: map[uint64]uint32{}}
	p.pipe, err = newPipe(func(end int) (err error) {
		fd, err = to.AddFD(end)
		return err
	})
	return p, fd, err
}

// put drops an event that finds a megabyte of them unread.
func (p *eventPipe) put(element uint64, kind verbs.EventType) {
	const largest = 1 << 20 // that Linux lets anyone have
	var event [asyncEventSize]byte
	order.PutUint64(event[:], element)
	order.PutUint32(event[8:], uint32(kind))
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := unix.Write(p.fd, event[:p.size])
	if errors.Is(err, unix.EAGAIN) {
		if _, err = unix.FcntlInt(uintptr(p.fd), unix.F_SETPIPE_SZ, largest); err == nil {
			_, err = unix.Write(p.fd, event[:p.size])
		}
	}
	if err == nil {
		p.written[element]++
	}
}

// forget takes an object's unread events out of the pipe, and returns the number of the others.
func (p *eventPipe) forget(element uint64) (read uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	read = p.written[element]
	delete(p.written, element)
	if read == 0 {
		return 0
	}
	unread, err := p.drain()
	if err != nil {
		return 0 // too few only spares the program a wait, and too many would hang it
	}
	var kept []byte
	for event := range slices.Chunk(unread, p.size) {
		if len(event) == p.size && order.Uint64(event) == element && read > 0 {
			read--
		} else {
			kept = append(kept, event...)
		}
	}
	_, _ = unix.Write(p.fd, kept) // they have just left room
	return read
}

// createChannel also frees those that are no longer used: no command destroys a channel.
func (c *call) createChannel(*noArgs) (channelResponse, error) {
	for inode, channel := range c.channels {
		if channel.users == 0 && channel.abandoned() {
			channel.close()
			delete(c.channels, inode)
		}
	}
	if len(c.channels) == mostChannels {
		return channelResponse{}, failure(unix.ENOMEM, "the context has %d completion channels already", mostChannels)
	}
	channel, fd, err := newEventPipe(c.caller, completionEventSize)
	if err == nil {
		c.channels[channel.inode] = channel
	}
	return channelResponse{uint32(fd)}, err
}

// onEvent passes on one of a device's events. The host's lock is held.
func (h *Host) onEvent(dev *device, e verbs.Event) {
	const port = 1
	if e.QP == nil {
		dev.files.onPortEvent(e.Type)
		for _, x := range h.contexts {
			if x.dev == dev && x.async != nil {
				x.async.put(port, e.Type)
			}
		}
		return
	}
	if q := e.QP.Config().UserData.(*queuePair); !q.closed {
		if e.Cause != nil && !errors.Is(e.Cause, process.ErrGone) {
			q.ctx.report("%v", e)
		}
		q.ctx.async.put(q.userHandle, e.Type)
		q.flushReceives()
	}
}
