//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"

	"github.com/goroce/goroce/uverbs/internal/nldev"
)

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
