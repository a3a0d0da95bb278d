//go:build interop

package decoders

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/capture"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// A sent is a packet as its device built it, before anything encoded it.
type sent struct {
	wire.Flow
	wire.Packet
}

// A traffic is a capture of every opcode and every CM message.
type traffic struct {
	path    string
	packets []sent
	// The QPs that the connection manager joined, and the one that it resolved.
	client, server, resolved verbs.Endpoint
}

const (
	cmPort = 7471
	qkey   = 0x1badcafe
)

// record makes traffic between devices at addr.
func record(t *testing.T, addr string) *traffic {
	tr := &traffic{path: filepath.Join(t.TempDir(), "all.pcapng")}
	var file bytes.Buffer
	var recorder *capture.Network
	synctest.Test(t, func(t *testing.T) {
		recorder = capture.New(rig.Sim().Network, &capture.Config{To: &file, StandardPort: true})
		net, faults := rig.Net{Network: recorder, Addr: addr}.Faulty(1)
		var mu sync.Mutex
		faults.Add(fault.Rule{Match: fault.Match{Func: func(flow wire.Flow, p wire.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			p.Payload = slices.Clone(p.Payload)
			tr.packets = append(tr.packets, sent{flow, p})
			return false
		}}})
		faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Write}, Count: 1, Do: fault.Mark()})
		reliable(t, net)
		unreliable(t, net)
		tr.connect(t, net)
		tr.resolve(t, net)
	})
	require.NoError(t, recorder.Flush())
	require.NoError(t, os.WriteFile(tr.path, file.Bytes(), 0o600))

	for i := range 256 {
		if op := wire.Opcode(i); op.Kind() != 0 {
			require.True(t, slices.ContainsFunc(tr.packets, func(p sent) bool { return p.Op == op }), "the traffic lacks %v", op)
		}
	}
	for kind := mad.REQ; kind <= mad.SIDRRep; kind++ {
		require.True(t, slices.ContainsFunc(tr.packets, func(p sent) bool { return mad.KindIn(&p.Packet) == kind }), "the traffic lacks %v", kind)
	}
	return tr
}

// lengths make an Only packet, and then a First, a Middle and a Last; both end in padding.
var lengths = []int{101, 2*256 + 70}

func transfer(a, b *rig.End, ops ...verbs.Op) {
	for _, op := range ops {
		for _, n := range lengths {
			wr := a.WR(1, op, n, b)
			wr.Imm, wr.Flags = 0xfeed0000+uint32(n), wr.Flags|verbs.SendSolicited
			if op == verbs.OpSendInv {
				m, err := b.PD.AllocMR(1)
				require.NoError(a.T, err)
				wr.InvalidateKey = m.RKey()
			}
			received := op != verbs.OpWrite && op != verbs.OpRead
			if received {
				b.Recv(2, b.MR.SGE(0, n))
			}
			a.Post(wr)
			a.Done(1)
			if received {
				b.Done(2)
			}
		}
	}
}

func reliable(t *testing.T, net rig.Net) {
	a, b := rig.NewPair(t, net, rig.Options{QP: verbs.QPConfig{MTU: verbs.MTU256}})
	transfer(a, b, verbs.OpSend, verbs.OpSendImm, verbs.OpSendInv, verbs.OpWrite, verbs.OpWriteImm, verbs.OpRead)
	for _, op := range []verbs.Op{verbs.OpFetchAdd, verbs.OpCompareSwap, verbs.OpAtomicWrite, verbs.OpFlush} {
		wr := a.WR(1, op, 8, b)
		wr.Add, wr.Compare, wr.Swap = 0x0102030405060708, 0x1112131415161718, 0xf1f2f3f4f5f6f7f8
		if op == verbs.OpFlush {
			wr.SGL, wr.Flush = nil, verbs.Flush{Type: verbs.AccessFlushGlobal, Length: 64}
		}
		a.Post(wr)
		a.Done(1)
	}

	a.Post(a.WR(1, verbs.OpSend, 64, b))
	a.Await("rcvd_rnr_err", 1)
	b.Recv(2, b.MR.SGE(0, 64))
	a.Done(1)
	refused := a.WR(1, verbs.OpWrite, 64, b)
	refused.RKey++
	a.Post(refused)
	a.Expect(1, verbs.StatusRemoteAccess)
}

func unreliable(t *testing.T, net rig.Net) {
	a, b := rig.NewPair(t, net, rig.Options{QP: verbs.QPConfig{Type: verbs.UC, MTU: verbs.MTU256}})
	transfer(a, b, verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm)

	ud := rig.Options{QP: verbs.QPConfig{Type: verbs.UD, QKey: qkey}}
	a, b = rig.NewEnd(t, net, ud), rig.NewEnd(t, net, ud)
	require.NoError(t, a.QP.Ready())
	require.NoError(t, b.QP.Ready())
	for _, op := range []verbs.Op{verbs.OpSend, verbs.OpSendImm} {
		b.Recv(2, b.MR.SGE(0, 200))
		a.Post(verbs.SendWR{Op: op, Imm: 0xfeedface, SGL: a.SGL(0, 99), To: b.QP.Endpoint().Dest()})
		b.Done(2)
	}
}

// serve has answer take the next request for e's port.
func serve(t *testing.T, e *rig.End, typ verbs.QPType, answer func(*cm.Request) error) cm.Addr {
	l, err := cm.Listen(e.Dev, cmPort, &cm.ListenConfig{Type: typ})
	require.NoError(t, err)
	go func() {
		if r, err := l.Next(t.Context()); assert.NoError(t, err) {
			assert.NoError(t, answer(r))
		}
	}()
	return l.Addr()
}

func (tr *traffic) connect(t *testing.T, net rig.Net) {
	options := rig.Options{QP: verbs.QPConfig{MTU: verbs.MTU2048}}
	a, b, unwilling := rig.NewEnd(t, net, options), rig.NewEnd(t, net, options), rig.NewEnd(t, net, options)
	tr.client, tr.server = a.QP.Endpoint(), b.QP.Endpoint()
	params := &cm.Params{Data: []byte("request"), InitiatorDepth: 3, ResponderResources: 5, RNRLimit: 4, TrafficClass: 104, HopLimit: 9}

	_, err := cm.Connect(t.Context(), a.QP, serve(t, unwilling, verbs.RC, func(r *cm.Request) error { return r.Reject([]byte("refusal")) }), params)
	require.ErrorIs(t, err, cm.ErrRejected)

	c, err := cm.Connect(t.Context(), a.QP, serve(t, b, verbs.RC, func(r *cm.Request) error {
		time.Sleep(10 * time.Second) // long enough for an MRA
		_, err := r.Accept(b.QP, &cm.Params{Data: []byte("acceptance"), RNRLimit: 2})
		return err
	}), params)
	require.NoError(t, err)
	require.NoError(t, c.Disconnect(t.Context()))
}

func (tr *traffic) resolve(t *testing.T, net rig.Net) {
	ud := rig.Options{QP: verbs.QPConfig{Type: verbs.UD, QKey: qkey}}
	a, b := rig.NewEnd(t, net, ud), rig.NewEnd(t, net, ud)
	tr.resolved = b.QP.Endpoint()
	_, _, err := cm.Resolve(t.Context(), a.QP, serve(t, b, verbs.UD, func(r *cm.Request) error { return r.Answer(b.QP, nil) }), nil)
	require.NoError(t, err)
}

// lines runs a decoder, and returns its output: a line for each packet.
func (tr *traffic) lines(t *testing.T, tool string, args ...string) []string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), tool, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "HOME="+t.TempDir(), "XDG_CONFIG_HOME="), &stderr // nobody's preferences
	out, err := cmd.Output()
	require.NoError(t, err, "these tests need: apt-get install tshark python3-scapy\n%s", &stderr)
	lines := strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
	require.Len(t, lines, len(tr.packets))
	return lines
}
