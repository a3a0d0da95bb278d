//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/nldev"
)

// openNetlink returns the socket that a program gets for one of NETLINK_RDMA. The caller closes it.
func (h *Host) openNetlink(socketType int) (fd int, err error) { return nldev.Open(socketType) }

// sendNetlink answers one send on a bound socket from openNetlink, and reports false for any other
// file. The host's lock is held.
func (h *Host) sendNetlink(_ caller, socket *unix.Stat_t, request []byte) (ours bool, err error) {
	if socket.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return false, nil
	}
	machine := nldev.Machine{CM: nldev.File{Name: "rdma_cm", Number: unix.Mkdev(1, 3), ABI: 4}}
	for i, d := range h.devices {
		c := call{deviceContext: &deviceContext{host: h, dev: d}}
		attr, _ := c.queryDevice(nil)
		port, _ := c.queryPort(&portArgs{Port: 1})
		machine.Devices = append(machine.Devices, nldev.Device{
			Name: fmt.Sprint("rxe", i), GUID: binary.BigEndian.Uint64(attr.NodeGUID[:]), Capabilities: uint64(attr.Flags),
			State: port.State, PhysicalState: port.PhysicalState,
			Verbs:     nldev.File{Name: fmt.Sprint("uverbs", i), Number: d.placeholder, ABI: 2},
			Interface: func() (int, string) { return 1, d.interfaceName() },
			Counters:  func() []nldev.Counter { return nil },
			Resources: func(nldev.Kind) []nldev.Resource { return nil },
		})
	}
	return h.netlink.Send(&machine, socket.Ino, request)
}
