//go:build linux && (amd64 || arm64)

package uverbs

import (
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/uverbs/internal/process"
	"github.com/goroce/goroce/verbs"
)

const (
	cmCreate, cmDestroy, cmBind, cmResolveAddr, cmResolveRoute, cmQueryRoute = 0, 1, 2, 3, 4, 5
	cmConnect, cmListen, cmGetEvent, cmResolveService, cmWriteEvent          = 6, 7, 12, 23, 24
)

// A cmProgram stands in for librdmacm. It keeps the host's lock, so no timer acts unless it waits.
type cmProgram struct {
	*program
	channel     *cmChannel
	fd          int
	credentials process.Credentials
	reports     *reports
}

func (p *cmProgram) Credentials() (process.Credentials, error) { return p.credentials, nil }

func newCMProgram(t *testing.T) *cmProgram {
	h, reports := newTestHost(t)
	p := &cmProgram{program: newProgram(t, h), reports: reports}
	h.mu.Lock()
	t.Cleanup(h.mu.Unlock)
	var err error
	p.channel, err = h.cm.newChannel(p, func(end int) (err error) {
		p.fd, err = p.AddFD(end)
		return err
	})
	require.NoError(t, err)
	return p
}

func (p *cmProgram) try(command uint32, args any, room uint16) unix.Errno {
	b := encode(args)
	n := copy(p.memory[requestAt:], append(encode(cmHeader{command, uint16(len(b)), room}), b...))
	_, errno := p.channel.write(p, requestAt, n)
	return errno
}

func (p *cmProgram) do(command uint32, args any) {
	p.t.Helper()
	require.Zero(p.t, p.try(command, args, 0x200), "command %d: %v", command, p.reports)
}

func (p *cmProgram) newID() handle {
	p.do(cmCreate, createIDArgs{UserID: 1, Response: responseAt, Space: uint16(mad.SpaceTCP)})
	return decodeAt[handle](p.program, responseAt)
}

func localhost(port uint16) sockaddr { return encodeSockaddr(netip.AddrPortFrom(loopback4, port), 0) }

func (p *cmProgram) bound(port uint16) handle {
	id := p.newID()
	p.do(cmBind, bindArgs{Addr: localhost(port), ID: id})
	return id
}

// next waits for an event.
func (p *cmProgram) next() eventResponse {
	for p.channel.events.Len() == 0 {
		p.host.mu.Unlock()
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, -1)
		p.host.mu.Lock()
	}
	p.do(cmGetEvent, getEventArgs{responseAt})
	return decodeAt[eventResponse](p.program, responseAt)
}

// call returns once the request has arrived, which on the fabric is at once.
func (p *cmProgram) call(port uint16) {
	id := p.newID()
	p.do(cmResolveAddr, resolveArgs{Dst: localhost(port), ID: id})
	require.Equal(p.t, eventAddrResolved, p.next().Kind)
	p.do(cmResolveRoute, valueArgs{id, 1000})
	require.Equal(p.t, eventRouteResolved, p.next().Kind)
	p.do(cmConnect, connectArgs{connParam{QPN: 100 + uint32(id), Valid: 1}, id})
	p.host.catchUp()
}

func TestARequestWaitsForAPortThatIsBound(t *testing.T) {
	p := newCMProgram(t)
	server := p.bound(7)
	p.call(7)
	require.Len(t, p.host.cm.held, 1)
	p.do(cmListen, valueArgs{ID: server})
	assert.Equal(t, eventConnectRequest, p.next().Kind)
}

func TestARequestWaitsForTheSecondListenerOfAPort(t *testing.T) {
	p := newCMProgram(t)
	first := p.bound(7)
	p.do(cmListen, valueArgs{ID: first})
	p.call(7)
	require.Equal(t, eventConnectRequest, p.next().Kind)
	p.do(cmDestroy, idArgs{Response: responseAt, ID: first})

	p.call(7)
	require.Len(t, p.host.cm.held, 1)
	p.do(cmListen, valueArgs{ID: p.bound(7)})
	assert.Equal(t, eventConnectRequest, p.next().Kind)
}

func TestARequestIsRejectedIfNoListenerComes(t *testing.T) {
	for port, held := range map[uint16]int{7: 1, 8: 0} {
		p := newCMProgram(t)
		p.bound(7)
		p.call(port)
		assert.Len(t, p.host.cm.held, held)
		e := p.next()
		assert.Equal(t, eventRejected, e.Kind)
		assert.EqualValues(t, ibcm.ReasonNoListener, e.Status)
	}
}

func TestAProgramCanWriteItsOwnEvent(t *testing.T) {
	p := newCMProgram(t)
	id := p.newID()
	assert.Equal(t, unix.EINVAL, p.try(cmWriteEvent, writeEventArgs{ID: id, Kind: eventEstablished}, 0))
	for _, kind := range []cmEventKind{eventUser, eventInternal} {
		p.do(cmWriteEvent, writeEventArgs{ID: id, Kind: kind, Status: -3, Arg: 1 << 40})
		want := eventResponse{UserID: 1, ID: id, Kind: kind, Status: -3}
		order.PutUint64(want.Param[:], 1<<40)
		assert.Equal(t, want, p.next())
	}
}

func TestCommandsThatNoLibraryWouldGive(t *testing.T) {
	p := newCMProgram(t)
	id := p.bound(7)
	assert.Equal(t, unix.EINVAL, p.try(99, none{}, 0))
	assert.Equal(t, unix.ENOSYS, p.try(13, none{}, 0))
	assert.Equal(t, unix.ENOENT, p.try(cmListen, valueArgs{ID: id + 1}, 0))
	assert.Equal(t, unix.ENOSPC, p.try(cmDestroy, idArgs{Response: responseAt, ID: id}, 3))
	assert.Equal(t, unix.EOPNOTSUPP, p.try(cmResolveService, justHandle{id}, 0), "and the ID is still there")

	copy(p.memory[requestAt:], encode(cmHeader{Command: 99}))
	_, errno := p.channel.write(p, requestAt, 1<<31-1)
	assert.Equal(t, unix.EINVAL, errno, "a long write is not read to its end")
}

func TestAChannelServesOnlyTheCredentialsThatOpenedIt(t *testing.T) {
	p := newCMProgram(t)
	id := p.newID()
	var err error
	p.credentials, err = process.Thread(os.Getpid()).Credentials()
	require.NoError(t, err)
	assert.Equal(t, unix.EACCES, p.try(cmListen, valueArgs{ID: id}, 0))
	assert.Contains(t, p.reports.String(), "rdma_listen failed with EACCES: the user, groups or capabilities have changed")
}

// This would take minutes if each ID looked through the events of all.
func TestAllIDsCanBeDestroyedWithUnreadEvents(t *testing.T) {
	const ports = 1 << 10
	p := newCMProgram(t)
	ids := make([]handle, mostCMIDs)
	for i := range ids { // which are more than the dynamic ports
		ids[i] = p.newID()
		p.do(cmResolveAddr, resolveArgs{Dst: localhost(uint16(i / ports)), ID: ids[i]})
	}
	assert.Equal(t, unix.ENOMEM, p.try(cmCreate, createIDArgs{Response: responseAt, Space: uint16(mad.SpaceTCP)}, 4))
	for _, id := range ids[:len(ids)-1] {
		p.do(cmDestroy, idArgs{Response: responseAt, ID: id})
	}
	assert.Equal(t, ids[len(ids)-1], p.next().ID)
	assert.Equal(t, unix.EAGAIN, p.try(cmGetEvent, getEventArgs{responseAt}, 0x200))
}

func TestARouteHasTheIndexOfItsDevice(t *testing.T) {
	p := newCMProgram(t)
	p.host.mu.Unlock()
	_, err := p.host.Open("127.0.0.2", verbs.Config{Network: sim.New(nil)})
	p.host.mu.Lock()
	require.NoError(t, err)
	for index, d := range p.host.devices {
		id := p.newID()
		p.do(cmBind, bindArgs{Addr: encodeSockaddr(netip.AddrPortFrom(d.ip(), 0), 0), ID: id})
		p.do(cmQueryRoute, idArgs{Response: responseAt, ID: id})
		assert.EqualValues(t, index, decodeAt[routeResponse](p.program, responseAt).DeviceIndex)
	}
}
