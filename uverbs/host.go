//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/observe"
	"github.com/goroce/goroce/uverbs/internal/nldev"
	"github.com/goroce/goroce/verbs"
)

// A Host is the devices that some processes share, as those of one machine. It is safe for
// concurrent use.
type Host struct {
	dir       string
	dirLock   *os.File
	report    func(line string)
	auditor   *observe.Auditor
	stop      int // an eventfd that ends the serving
	closed    chan struct{}
	serving   sync.WaitGroup
	running   sync.WaitGroup // the other goroutines
	postponed postponed
	netlink   nldev.Server

	mu        sync.Mutex // taken before a device's gate
	devices   []*device
	contexts  map[uint64]*deviceContext // by the inode of their file
	doorbells *doorbells                // nil until a device is opened
	cm        connectionManager

	warnedOfNextPoll bool
}

type device struct {
	*verbs.Device
	link        *link.Link
	placeholder uint64
	scratch     receiveScratch
	files       *portFiles
	made        [nldev.Kinds]uint32 // how many resources of each kind
}

func (d *device) withGate(f func()) {
	d.link.Lock()
	defer d.link.Unlock()
	f()
}

func (d *device) guid() (guid [8]byte) {
	h := fnv.New64a()
	h.Write([]byte(d.Addr().String()))
	h.Sum(guid[:0])
	return guid
}

// NewHost returns a host without devices, which the caller must close. report is told why a
// command or a request has failed, and of misuse. It is called with locks held, and must not block.
func NewHost(report func(line string)) (*Host, error) {
	lock, err := makeDirectory()
	if err != nil {
		return nil, err
	}
	dir := lock.Name()
	h := &Host{
		dir: dir, dirLock: lock, closed: make(chan struct{}), report: report, auditor: observe.NewAuditor(observe.Disagreements | observe.ClosedRegions),
		contexts: map[uint64]*deviceContext{},
	}
	if h.stop, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir), lock.Close())
	}
	h.cm.init(h)
	return h, nil
}

// Open adds a device, as verbs.Open does; cfg must name a network. The first is rxe0. Programs
// reach peers on other UDP ports than 4791 only through rdma_cm.
func (h *Host) Open(addr string, cfg verbs.Config) (*verbs.Device, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.devices) == MaxDevices {
		return nil, fmt.Errorf("a host has at most %d devices", MaxDevices)
	}
	if _, audited := cfg.Network.(observe.Audited); !audited { // as that of a test is
		cfg.Network = observe.Audited{Network: cfg.Network, Auditor: h.auditor}
	}
	cfg.Limits, cfg.DeferKeyErrors = limits, true
	dev, err := verbs.Open(addr, &cfg)
	if err != nil {
		return nil, err
	}
	dev.ConnectionManager().Device().AllowReserved()
	dev.Observer().OtherProcess = true
	d := &device{Device: dev, link: dev.Link()}
	if err := h.publish(d); err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	h.devices = append(h.devices, d)
	h.cm.takeRequests(d)
	dev.DivertEvents(func(e verbs.Event) { h.later(func() { h.onEvent(d, e) }) })
	return dev, nil
}

// Close frees all that programs have made, and closes the devices. In a process that is still
// running, every trapped call fails from now on.
func (h *Host) Close() error {
	_, err := unix.Write(h.stop, order.AppendUint64(nil, 1))
	close(h.closed)
	h.serving.Wait()
	h.netlink.Close()
	h.mu.Lock()
	h.answerDoorbells() // the last requests may have mistakes to report
	h.catchUp()
	h.cm.close()
	for _, x := range h.contexts {
		h.release(x)
	}
	doorbells := h.doorbells
	h.doorbells = nil
	for _, d := range h.devices {
		d.files.close()
		err = errors.Join(err, d.Close())
	}
	h.mu.Unlock()
	if h.running.Wait(); doorbells != nil {
		err = errors.Join(err, unix.Close(doorbells.fd))
	}
	return errors.Join(err, unix.Close(h.stop), removeTree(h.dir), h.dirLock.Close())
}
