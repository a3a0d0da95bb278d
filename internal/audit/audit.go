// Package audit watches the devices of one test network for misuse that a card
// would not report, and for objects that are left open. Package verbstest is its
// public face.
//
// Its lock is taken last. Where it says so, a method does nothing on a nil
// receiver, which is what a device that nobody watches has.
package audit

import (
	"container/list"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
)

// An Auditor is safe for concurrent use, as is all that it returns.
type Auditor struct {
	checks bool

	mu       sync.Mutex
	devices  []*Device
	reports  []error
	reported map[string]bool
	serial   int

	sending  list.List  // of *request: those whose bytes must not change
	unseen   []*request // of those, the ones that the program is about to find done
	receives []span     // posted, in order of address, and apart from each other
	ends     map[End]*connection
}

// New returns an auditor. Without checks it reports no misuse.
func New(checks bool) *Auditor {
	return &Auditor{checks: checks, reported: map[string]bool{}, ends: map[End]*connection{}}
}

// report keeps one report of each kind for each line of the program.
func (a *Auditor) report(at Site, format string, args ...any) {
	if key := at.String() + format; !a.reported[key] {
		a.reported[key] = true
		a.reports = append(a.reports, fmt.Errorf(format, args...))
	}
}

// TakeReports returns the misuse found since the last call.
func (a *Auditor) TakeReports() []error {
	a.Observe()
	a.mu.Lock()
	defer a.mu.Unlock()
	reports := a.reports
	a.reports = nil
	clear(a.reported)
	return reports
}

// A Device is the record of one device.
type Device struct {
	*Auditor
	Addr   netip.AddrPort
	Handle io.Closer // the *verbs.Device

	objects  map[fmt.Stringer]Object
	queues   map[*Queue]bool // those with requests
	keyUses  map[uint32]int  // by the key's index
	failures map[Verb][]failure
}

// Watch begins the record of a device, which is itself its first open object.
func (a *Auditor) Watch(addr netip.AddrPort, handle io.Closer) *Device {
	if a == nil {
		return nil
	}
	d := &Device{
		Auditor: a, Addr: addr, Handle: handle,
		objects: map[fmt.Stringer]Object{}, queues: map[*Queue]bool{}, keyUses: map[uint32]int{}, failures: map[Verb][]failure{},
	}
	d.Opened(d)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.devices = append(a.devices, d)
	return d
}

func (d *Device) String() string { return "the device" }

// Devices returns the records, oldest first.
func (a *Auditor) Devices() []*Device {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.devices)
}

// An Object is something that the program must close.
type Object struct {
	Name    fmt.Stringer
	Created Site
	serial  int
}

// Opened records an object. d may be nil.
func (d *Device) Opened(object fmt.Stringer) {
	if d == nil {
		return
	}
	at := Here()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.serial++
	d.objects[object] = Object{object, at, d.serial}
}

// Closed forgets an object. d may be nil.
func (d *Device) Closed(object fmt.Stringer) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.objects, object)
}

// Open returns the objects that are, oldest first.
func (d *Device) Open() []Object {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.SortedFunc(maps.Values(d.objects), func(x, y Object) int { return x.serial - y.serial })
}
