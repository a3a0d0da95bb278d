//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/nldev"
)

// openNetlink returns the socket that a program gets for one of NETLINK_RDMA. The caller closes it.
func (h *Host) openNetlink(socketType int) (fd int, err error) { return nldev.Open(socketType) }

// sendNetlink answers one send on a bound socket from openNetlink, and reports false for any other
// file. The host's lock is held.
func (h *Host) sendNetlink(socket *unix.Stat_t, request []byte) (ours bool, err error) {
	if socket.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return false, nil
	}
	return h.netlink.Send(h.machine(), socket.Ino, request)
}

// machine describes the host for as long as its lock is held.
func (h *Host) machine() *nldev.Machine {
	m := &nldev.Machine{CM: nldev.File{Name: "rdma_cm", ABI: cmABI}} // without a number, or librdmacm would try /dev/char when an open fails
	for i, d := range h.devices {
		attr, _ := d.asProgram().queryDevice(nil) // it never fails
		port := d.portAttributes()
		m.Devices = append(m.Devices, nldev.Device{
			Name: deviceName(i), GUID: binary.BigEndian.Uint64(attr.NodeGUID[:]), Capabilities: uint64(attr.Flags),
			State: port.State, PhysicalState: port.PhysicalState,
			Verbs:     nldev.File{Name: verbsFileName(i), Number: d.placeholder, ABI: rxeABI},
			Interface: d.networkInterface,
			Counters:  d.files.hardwareCounters,
			Resources: func(kind nldev.Kind) []nldev.Resource { return h.resources(d, kind) },
		})
	}
	return m
}
