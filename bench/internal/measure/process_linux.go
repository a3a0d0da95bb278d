package measure

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// processWrite is the floor process_vm_writev: the kernel copies each message into a
// passive server. That is the client's child, as Yama's default policy requires.
func processWrite(e *env) Result {
	buf := make([]byte, e.Spec.Size)
	if e.isServer {
		e.dst = buf // and so on the heap, where it does not move
	} else {
		e.src = buf
	}
	// The other process names the buffer by its address.
	peer := e.swap(Address{PID: os.Getpid(), Dst: remoteMemory{Addr: uint64(uintptr(unsafe.Pointer(&buf[0])))}})
	local, remote := []unix.Iovec{iovec(buf)}, []unix.RemoteIovec{{Base: uintptr(peer.Dst.Addr), Len: len(buf)}}
	return e.measure(work{run: inBatches(1, func() error {
		switch n, err := unix.ProcessVMWritev(peer.PID, local, remote, 0); {
		case errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS):
			return fmt.Errorf("this host does not allow process_vm_writev: %w", errors.ErrUnsupported)
		case err != nil:
			return os.NewSyscallError("process_vm_writev", err)
		case n != len(buf):
			return fmt.Errorf("process_vm_writev copied %d of %d bytes", n, len(buf))
		}
		return nil
	})})
}
