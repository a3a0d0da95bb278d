//go:build linux && (amd64 || arm64)

package uverbs

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/nldev"
	"github.com/goroce/goroce/uverbs/internal/process"
	"github.com/goroce/goroce/verbs"
)

// mostContexts is for a host.
const mostContexts = 4096

// A handle names an object within its context. None is used twice, and zero is none.
type handle uint32

// An object is what a handle names. Close fails, and changes nothing, if it is in use.
type object interface{ Close() error }

// A deviceContext is one opening of a device, and all that has been made through it. It ends when
// its file has been closed and unmapped by every process that had it. The host's lock guards it.
type deviceContext struct {
	host     *Host
	dev      *device
	owner    string // the process that opened it, for reports
	file     *ringFile
	async    *eventPipe // nil until GET_CONTEXT
	watch    watch
	sendable int

	// Only by trying can a program find the most inline data. So the report that it has asked for
	// too much is held until its next command, which shows whether it probes.
	held   string
	probes bool
	// pollsWell spares warnOfNextPoll reading the mappings for each CQ.
	pollsWell bool

	origin   origin
	origins  map[object]origin
	last     handle
	objects  map[handle]object
	regions  map[keyIndex]*region
	windows  map[keyIndex]*window
	channels map[uint64]*eventPipe // by inode

	memoriesMu sync.Mutex            // taken last
	memories   map[int]*addressSpace // by process ID
	family     *process.Family       // those that have the context's queues mapped
}

// A keyIndex is the part of a key that never rotates.
type keyIndex uint32

func indexOf(key verbs.Key) keyIndex { return keyIndex(key >> 8) }

func (x *deviceContext) report(format string, args ...any) {
	x.host.report(x.owner + ": " + fmt.Sprintf(format, args...))
}

func (x *deviceContext) add(o object) handle {
	for x.last++; x.last == 0 || x.objects[x.last] != nil; {
		x.last++
	}
	x.objects[x.last] = o
	return x.last
}

// lookup returns the object of a handle. what names it in the error.
func lookup[T object](x *deviceContext, h handle, what string) (T, error) {
	o, ok := x.objects[h].(T)
	switch {
	case ok:
		return o, nil
	case x.objects[h] != nil:
		return o, failure(unix.EINVAL, "the %s (handle %d) is of another kind", what, h)
	}
	return o, failure(unix.ENOENT, "the %s (handle %d) is not open on this context", what, h)
}

func remove[T object](x *deviceContext, h handle) (T, error) {
	o, err := lookup[T](x, h, "object")
	if err == nil {
		err = o.Close()
	}
	if err == nil {
		delete(x.objects, h)
		delete(x.origins, o)
	}
	return o, err
}

func destroy[T object](c *call, in *justHandle) (none, error) {
	_, err := remove[T](c.deviceContext, in.Handle)
	return none{}, err
}

// An eventSource is an object that raises asynchronous events.
type eventSource interface {
	object
	// element is the program's own name for it, which its events bear.
	element() uint64
}

// destroyWithEvents returns how many of the object's events the program has read. libibverbs
// waits until that many have been acknowledged.
func destroyWithEvents[T eventSource](c *call, in *handleArgs) (eventsRead, error) {
	o, err := remove[T](c.deviceContext, in.Handle)
	if err != nil {
		return eventsRead{}, err
	}
	return eventsRead{c.async.forget(o.element())}, nil
}

func (h *Host) newContext(dev *device, owner string) *deviceContext {
	return &deviceContext{
		host: h, dev: dev, owner: owner, objects: map[handle]object{}, origins: map[object]origin{}, regions: map[keyIndex]*region{},
		windows: map[keyIndex]*window{}, channels: map[uint64]*eventPipe{}, memories: map[int]*addressSpace{},
	}
}

// getContext opens the context, and gives the program its file.
func (c *call) getContext(*noArgs) (out contextResponse, err error) {
	h, x := c.host, c.deviceContext
	if len(h.contexts) == mostContexts {
		return out, failure(unix.ENOMEM, "this run has %d contexts open already", mostContexts)
	}
	if x.file, err = newRingFile(h.dir); err != nil {
		return out, fmt.Errorf("a context needs a file in /dev/shm: %w", err)
	}
	if err = h.watch(x); err != nil {
		x.file.close()
		return out, err
	}
	h.contexts[x.file.inode] = x
	x.family = process.NewFamily(process.FileID{Device: x.file.device, Inode: x.file.inode})
	x.origin = c.newOrigin(nldev.Contexts)
	async, fd, err := c.newEventPipe(asyncEventSize)
	if err == nil {
		x.async, err = async, c.caller.TakeOver(x.file.shared)
	}
	if err != nil {
		h.release(x)
		return out, err
	}
	h.whenAbandoned(async.pipe, func() {
		x.dropRefused()
		x.file.unshare()
	})
	x.file.refuseDoorbells()
	return contextResponse{AsyncFD: uint32(fd), Vectors: vectors}, nil
}

// addSendable counts the QPs that have reached RTS. While there is none, any post is a mistake, and
// the doorbell can fail for it as on a card.
func (x *deviceContext) addSendable(n int) {
	if x.sendable += n; x.sendable == 0 {
		x.file.refuseDoorbells()
	} else if x.file.refusing {
		x.host.onDoorbell(x, false)
		x.dropRefused()
		x.file.acceptDoorbells()
	}
}

// dropRefused empties the rings of the requests whose doorbells have failed.
func (x *deviceContext) dropRefused() {
	for _, o := range x.objects {
		if q, ok := o.(*queuePair); ok {
			q.dropRefused()
		}
	}
}

// close frees everything. An object uses only older ones, but for a window and its region.
func (x *deviceContext) close() {
	if x.held != "" {
		x.report("%s", x.held)
	}
	for _, o := range x.objects {
		if q, ok := o.(*queuePair); ok {
			q.detachAll()
		}
	}
	newestFirst := slices.Sorted(maps.Keys(x.objects))
	slices.Reverse(newestFirst)
	for _, selected := range []func(object) bool{is[*queuePair], is[*window], is[*sharedQueue], is[object]} {
		for _, h := range newestFirst {
			if o := x.objects[h]; selected(o) {
				_ = o.Close() // its users have gone
				delete(x.objects, h)
			}
		}
	}
	for _, channel := range x.channels {
		channel.close()
	}
	if x.async != nil {
		x.async.close()
	}
	x.family.Close()
	x.file.close()
}

func is[T object](o object) bool {
	_, ok := o.(T)
	return ok
}
