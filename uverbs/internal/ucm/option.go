//go:build linux && (amd64 || arm64)

package ucm

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/abi"
	"github.com/goroce/goroce/verbs"
)

// options is what rdma_set_option has said of an ID.
type options struct {
	reuseAddr                 bool
	familyOnly, hasFamilyOnly bool
	typeOfService             uint8 // counts when the route is resolved
	ackTimeout                uint8
	hasAckTimeout             bool
}

func (c *call) setOption(in *optionArgs) error {
	const levelID, levelIB = 0, 1
	const typeOfService, reuseAddr, familyOnly, ackTimeout, path = 0, 1, 2, 3, 1
	const longest = 4 << 20 // as on Linux
	if in.Length > longest {
		return abi.Failure(unix.EINVAL, "optlen is %d, and the most is %d", in.Length, longest)
	}
	id, err := c.id(in.ID)
	if err != nil {
		return err
	}
	value := make([]byte, in.Length)
	if _, err := c.caller.ReadAt(value, int64(in.Value)); err != nil {
		return err
	}
	sizes := [...]int{typeOfService: 1, reuseAddr: 4, familyOnly: 4, ackTimeout: 1}
	switch {
	case in.Level == levelIB && in.Name == path:
		return id.setPath(value)
	case in.Level != levelID, in.Name > ackTimeout:
		return abi.Failure(unix.ENOSYS, "there is no option %d at level %d", in.Name, in.Level)
	case len(value) != sizes[in.Name]:
		return abi.Failure(unix.EINVAL, "optlen is %d, and option %d has %d bytes", in.Length, in.Name, sizes[in.Name])
	}
	switch set := slices.Max(value) != 0; {
	case in.Name == typeOfService:
		id.typeOfService = value[0]
	case in.Name == reuseAddr && (id.state == idIdle || set && id.state != idListening):
		id.setReuseAddr(set)
	case in.Name == familyOnly && (id.state == idIdle || id.state == idBound):
		id.familyOnly, id.hasFamilyOnly = set, true
	case in.Name == ackTimeout && id.Type == verbs.RC:
		id.ackTimeout, id.hasAckTimeout = value[0], true
	default:
		return abi.Failure(unix.EINVAL, "option %d cannot be set on a %v ID that is %s", in.Name, id.Type, id.state)
	}
	return nil
}

// setPath takes the place of rdma_resolve_route. The ID keeps its addresses.
func (id *cmID) setPath(records []byte) error {
	const primaryBothWays, withoutSelector = 0x2b, 0x3f
	size := binary.Size(pathData{})
	paths := make([]pathData, len(records)/size)
	_ = binary.Read(bytes.NewReader(records), order, paths) // it has that many
	i := slices.IndexFunc(paths, func(p pathData) bool { return p.Flags == primaryBothWays })
	switch {
	case len(records)%size != 0, i < 0:
		return abi.Failure(unix.EINVAL, "the option must be records of %d bytes, one of them with the flags of a primary path, %#x", size, primaryBothWays)
	case id.state != idAddrResolved:
		return id.wrongState()
	}
	p := paths[i]
	mtu, most := p.MTU&withoutSelector, abi.MTUCode(id.dev.Port().ActiveMTU)
	if mtu == 0 || mtu > most {
		return abi.Failure(unix.EINVAL, "the path's enum ibv_mtu is %d, and the port has 1 to %d", mtu, most)
	}
	id.setRoute(128<<mtu, p.TrafficClass, p.Life&withoutSelector)
	return nil
}
