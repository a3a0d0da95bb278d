package shm

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// The suites of packages verbs and cm run on this network too.

func config(name string) *verbstest.Config {
	return &verbstest.Config{Network: New(&Config{Name: name}), Addr: "10.0.0.1:0", BufSize: 3 * lap}
}

func portOf(dev *verbs.Device) *port { return dev.Link().Port().(*port) }

func transfer(t *testing.T, from, to *verbstest.End, op verbs.Op) {
	_, _ = rand.Read(from.Buf)
	from.Post(from.WR(1, op, len(from.Buf)-1, to))
	from.Done(1)
	require.True(t, bytes.Equal(from.Buf[:len(from.Buf)-1], to.Buf[:len(to.Buf)-1]))
}

func TestMessagesLongerThanARingSurviveLossAndDamage(t *testing.T) {
	a, b := verbstest.NewPair(t, config(rand.Text()))
	a.Net.Faults.Add(fault.Loss(0.01))
	a.Net.Faults.Add(fault.Rule{Probability: 0.01, Do: fault.Corrupt()})
	transfer(t, a, b, verbs.OpWrite)
	transfer(t, a, b, verbs.OpRead)
	assert.Positive(t, a.Dev.Counters()["drop_icrc"])
	assert.Positive(t, b.Dev.Counters()["drop_icrc"])
}

func TestRecordsTileEveryLap(t *testing.T) {
	r := mathrand.New(mathrand.NewPCG(1, 2))
	for at, i := uint32(1<<32-2*lap), 0; i < 10000; i++ {
		size := r.Uint32N(wire.MaxSize + 1)
		next := after(at, size)
		require.Zero(t, next%line)
		require.LessOrEqual(t, int(recordsAt+at%lap+headerSize+size), ringSize)
		require.True(t, next-at >= headerSize+size || next%lap == 0)
		at = next
	}
}

func TestNetworksOfDifferentNamesAreApart(t *testing.T) {
	name := rand.Text()
	open := func(name string) (*verbs.Device, error) {
		dev, err := verbs.Open("10.0.0.1", &verbs.Config{Network: New(&Config{Name: name})})
		t.Cleanup(func() { _ = dev.Close() })
		return dev, err
	}
	first, err := open(name)
	require.NoError(t, err)
	_, err = open(name + "2")
	require.NoError(t, err)
	_, err = open(name)
	require.ErrorIs(t, err, verbs.ErrAddrInUse)
	require.NoError(t, first.Close())
	_, err = open(name)
	require.NoError(t, err)
	_, err = open(name + name)
	require.ErrorContains(t, err, "Name has 52 bytes")
}

func TestEveryMemberOfAGroupGetsACopy(t *testing.T) {
	cfg, group := config(rand.Text()), netip.MustParseAddrPort("239.1.1.1:4791")
	cfg.QP = verbs.QPConfig{Type: verbs.UD, QKey: 7}
	n := verbstest.NewNet(t, cfg)
	var members []*verbstest.End
	for i := range 3 {
		e := n.NewEnd()
		require.NoError(t, e.QP.Ready())
		require.NoError(t, e.QP.Attach(group))
		defer e.QP.Detach(group) //nolint:errcheck // It is attached.
		members = append(members, e)
		for _, m := range members {
			m.Recv(uint64(i), 0, 64)
		}
		members[0].Post(verbs.SendWR{Op: verbs.OpSend, To: verbs.Dest{Addr: group, QPN: verbs.MulticastQPN, QKey: 7}})
		for _, m := range members {
			m.Done(uint64(i))
		}
	}
}

func TestAScribbledRingHarmsNoOtherPeer(t *testing.T) {
	r := mathrand.New(mathrand.NewPCG(3, 4))
	a, b := verbstest.NewPair(t, config(rand.Text()))
	for round := range 50 {
		fd, err := newSocket()
		require.NoError(t, err)
		s := &sender{socket: fd, target: target{flow: wire.Flow{Src: netip.MustParseAddrPort("10.0.0.9:1")}}}
		require.NoError(t, s.connect(portOf(b.Dev).socketName(b.Dev.Addr(), 0)))
		for i := 0; i+4 <= len(s.memory); i += 4 { // sizes that are possible, but in the last rounds
			binary.NativeEndian.PutUint32(s.memory[i:], r.Uint32()&(sealed|1<<(round/2+3)-4)|4)
		}
		require.NoError(t, unix.Close(fd))
		s.close()
	}
	transfer(t, a, b, verbs.OpWrite)
	counters := b.Dev.Counters()
	assert.Positive(t, counters["drop_length"])
	assert.Positive(t, counters["drop_icrc"])
}

func TestARingThatCouldShrinkIsRefused(t *testing.T) {
	fd, err := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(fd)
	require.NoError(t, unix.Ftruncate(fd, ringSize))
	_, err = mapRing(fd)
	assert.ErrorContains(t, err, "not sealed")
}

const peerVariable = "GOROCE_SHM_PEER"

func TestAKilledPeerGivesAnErrorAndFreesItsRings(t *testing.T) {
	var name, text string
	if _, err := fmt.Sscan(os.Getenv(peerVariable), &name, &text); err == nil { // this is the peer
		var theirs verbs.Endpoint
		e := verbstest.NewNet(t, config(name)).NewEnd()
		require.NoError(t, theirs.UnmarshalText([]byte(text)))
		require.NoError(t, e.QP.Connect(theirs, nil))
		fmt.Println(e.QP.Endpoint(), e.MR.Addr(), uint32(e.MR.RKey()))
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	name = rand.Text()
	a := verbstest.NewNet(t, config(name)).NewEnd()
	peer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	peer.Env = append(os.Environ(), fmt.Sprint(peerVariable, "=", name, " ", a.QP.Endpoint()))
	_, err := peer.StdinPipe()
	require.NoError(t, err)
	out, err := peer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, peer.Start())
	wr := verbs.SendWR{ID: 1, Op: verbs.OpWrite, Flags: verbs.SendSignaled, SGL: a.SGL(0, len(a.Buf))}
	var theirs verbs.Endpoint
	var rkey uint32
	_, err = fmt.Fscan(bufio.NewReader(out), &text, &wr.RemoteAddr, &rkey)
	require.NoError(t, errors.Join(err, theirs.UnmarshalText([]byte(text))))
	require.NoError(t, a.QP.Connect(theirs, nil))
	wr.RKey = verbs.Key(rkey)
	a.Post(wr)
	a.Done(1)

	require.NoError(t, peer.Process.Kill())
	require.Error(t, peer.Wait())
	a.Post(wr)
	assert.ErrorIs(t, a.Next().Err(), verbs.ErrPeerGone)
	p := portOf(a.Dev)
	p.link.Lock()
	defer p.link.Unlock()
	assert.Empty(t, p.senders)
	assert.Empty(t, p.receivers)
}
