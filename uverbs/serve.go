//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/hook"
	"github.com/goroce/goroce/uverbs/internal/seccomp"
)

// Start is cmd.Start for a command that, with all its descendants, has the host's devices.
// It adds SYSFS_PATH to the command's environment. Where Linux lets a process read the memory
// only of its descendants, a daemon has the devices only if this process is a subreaper.
//
// With static, programs that are linked statically have rdma_cm and netlink too. The price is that
// a signal can fail some ordinary calls, of any of the processes, with EINTR.
func (h *Host) Start(cmd *exec.Cmd, static bool) error {
	cmd.Env = append(cmd.Environ(), "SYSFS_PATH="+h.dir)
	scope := seccomp.OnlyRDMA
	if static {
		scope = seccomp.ForStatic
	}
	err := seccomp.Filtered(scope, h.closed, func(l *seccomp.Listener) error {
		h.serving.Go(func() { h.serve(l, scope) })
		return cmd.Start()
	})
	if errors.Is(err, seccomp.ErrSupervised) && strings.HasPrefix(os.Getenv("SYSFS_PATH"), directoryPrefix) {
		return errors.New("this process is in a goroce run already: run the command directly, and give the options to the outer run")
	}
	return err
}

// serve has one goroutine at a time receive calls, and serve them itself, which is quickest. Before it
// does something slow it has another take over, since a call that waits to be received can be interrupted.
func (h *Host) serve(l *seccomp.Listener, scope seccomp.Scope) {
	var servers sync.WaitGroup
	var receive func()
	receive = func() {
		relieved := false
		handOver := sync.OnceFunc(func() {
			relieved = true
			servers.Go(receive)
		})
		for !relieved {
			c, err := l.Next()
			if err != nil {
				if !errors.Is(err, io.EOF) {
					h.report(fmt.Sprint("system calls can no longer be served: ", err))
				}
				return
			}
			h.onCall(trapped{hook.Decode(c), handOver}, scope)
		}
	}
	receive()
	servers.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cm.forget(l)
	_ = l.Close() // it is open
}

func (h *Host) onCall(from trapped, scope seccomp.Scope) {
	switch from.Role {
	case hook.Socket:
		from.handOver()
		h.onSocket(from, scope)
	case hook.Open, hook.Path:
		h.onPath(from)
	case hook.Exec:
		h.onExec(from)
	case hook.Shell:
		h.onShell(from)
	default:
		h.onDescriptor(from)
	}
}

// trapped is a [caller].
type trapped struct {
	*hook.Call
	handOver func() // lets other calls be served while this one is
}

// Populate takes long for much memory, and with userfaultfd waits for the program.
func (t trapped) Populate(start, end uint64, write bool) error {
	t.handOver()
	return t.Thread.Populate(start, end, write)
}

func (t trapped) OpenMemory(pid int) (memory, error) { return t.Open(pid) }

func (t trapped) AddFD(fd int) (int, error) { return t.Call.AddFD(fd, unix.O_CLOEXEC) }

func (t trapped) TakeOver(fd int) error {
	if err := hook.Tag(fd); err != nil {
		return err
	}
	return t.ReplaceFD(fd, t.FD())
}

// give returns the number of the caller's copy of a file that stands for one of Linux's.
// flags are those of its open or socket.
func (t trapped) give(fd int, flags uint64) (int, error) {
	if err := errors.Join(hook.Tag(fd), unix.SetNonblock(fd, flags&unix.O_NONBLOCK != 0)); err != nil {
		return 0, err
	}
	return t.Call.AddFD(fd, uint32(flags&unix.O_CLOEXEC))
}

func (t trapped) name() string {
	pid, name, _ := t.Process() // one that has gone has no name
	return fmt.Sprintf("%s[%d]", name, pid)
}

// onDescriptor serves a call on one of our files, and lets the kernel have any other.
func (h *Host) onDescriptor(from trapped) {
	stat, err := from.Stat(from.FD()) // the kernel will say what else is wrong with the descriptor
	if errors.Is(err, unix.EACCES) && (from.Role == hook.Ioctl || from.FromStub()) && from.Waiting() {
		h.report(from.name() + " cannot use RDMA: " + whyClosed(from.Thread, err).Error())
		from.Return(0, unix.EPERM)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.answerDoorbells()
	h.catchUp()
	ch, x := h.cm.channelAt(&stat), h.contextAt(&stat)
	switch role := from.Role; {
	case role == hook.Ioctl:
		h.onIoctl(from, &stat)
	case role == hook.Write && ch != nil:
		ch.onWrite(from)
	case role == hook.Write && x != nil:
		from.Return(int(from.Args[2]), x.onTrappedDoorbell(from, from.Args[1], from.Args[2]))
	case role == hook.Fstat && x != nil:
		from.returnCharacterDevice(x.dev.placeholder)
	case role == hook.Fstat && ch != nil:
		from.returnCharacterDevice(cmPlaceholder)
	case role != hook.Fstat && stat.Mode&unix.S_IFMT == unix.S_IFSOCK:
		h.onSend(from, &stat)
	default:
		from.Continue()
	}
}

// returnCharacterDevice answers an fstat.
func (t trapped) returnCharacterDevice(number uint64) {
	stat := unix.Stat_t{Mode: unix.S_IFCHR | 0o666, Nlink: 1, Rdev: number}
	t.Return(0, errnoOf(store(t, t.Args[1], binary.Size(stat), stat)))
}

func (h *Host) onIoctl(from trapped, stat *unix.Stat_t) {
	x := h.contextOf(from, stat)
	if x == nil {
		from.Continue()
		return
	}
	wasOpen := x.async != nil
	errno := x.ioctl(from, from.Args[2])
	for _, misuse := range h.auditor.TakeReports() {
		x.report("%v", misuse)
	}
	if !wasOpen && x.async != nil && from.FromStub() {
		from.handOver()
		h.mu.Unlock()
		h.hookProvider(from)
		h.mu.Lock()
	}
	from.Return(0, errno)
}

// contextOf returns that of the call's descriptor, which is unopened if that is still a device's
// placeholder. It returns nil for any other file.
func (h *Host) contextOf(from trapped, stat *unix.Stat_t) *deviceContext {
	if x := h.contextAt(stat); x != nil {
		return x
	}
	for _, dev := range h.devices {
		if stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == dev.placeholder {
			return h.newContext(dev, from.name())
		}
	}
	return nil
}

func (h *Host) contextAt(stat *unix.Stat_t) *deviceContext {
	if x := h.contexts[stat.Ino]; x != nil && x.file.device == stat.Dev {
		return x
	}
	return nil
}

// onSend serves a write, a send or a sendmsg on what may be a netlink socket of ours.
func (h *Host) onSend(from trapped, socket *unix.Stat_t) {
	request, ok := from.Message()
	if !ok {
		from.Continue()
		return
	}
	ours, err := h.netlink.Send(h.machine(), socket.Ino, request)
	if err != nil && from.Waiting() {
		h.report(fmt.Sprintf("%s gets no answer from netlink: %v", from.name(), err))
	}
	if ours {
		from.Return(len(request), errnoOf(err))
	} else {
		from.Continue()
	}
}
