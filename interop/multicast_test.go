//go:build interop && linux

package interop

import (
	"context"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

// A member is a UD QP with a CQ of its own for receives, and a receive posted.
type member struct {
	t     *testing.T
	qp    *verbs.QP
	cq    *verbs.CQ
	inbox []byte
}

func newMember(t *testing.T, dev *verbs.Device) *member {
	m := &member{t: t, inbox: make([]byte, 256)}
	pd, err := dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true})
	require.NoError(t, err)
	sends, err := dev.CreateCQ(8, nil)
	require.NoError(t, err)
	m.cq, err = dev.CreateCQ(1, nil)
	require.NoError(t, err)
	m.qp, err = pd.CreateQP(verbs.QPConfig{Type: verbs.UD, SendCQ: sends, RecvCQ: m.cq, MaxSendWR: 8, MaxRecvWR: 1, QKey: qKey})
	require.NoError(t, err)
	require.NoError(t, m.qp.Ready())
	m.listen()
	return m
}

func (m *member) listen() {
	require.NoError(m.t, m.qp.PostRecv(verbs.RecvWR{SGL: []verbs.SGE{{Data: m.inbox}}}))
}

func (m *member) say(to verbs.Dest, text string) {
	require.NoError(m.t, m.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, To: to, SGL: []verbs.SGE{{Data: []byte(text)}}}))
}

// expect requires the next datagram to be text, sent by from to the address dst,
// and returns where to answer it.
func (m *member) expect(f family, from *member, dst netip.Addr, text string) verbs.Dest {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), longestWait)
	defer cancel()
	var wcs [1]verbs.WC
	_, err := m.cq.Wait(ctx, wcs[:])
	require.NoError(m.t, err, "waiting for %q", text)
	wc := wcs[0]
	require.NoError(m.t, wc.Err())
	require.Equal(m.t, text, string(m.inbox[verbs.GRHSize:wc.ByteLen]))
	assert.Equal(m.t, from.qp.Endpoint().Dest(), wc.From)
	h := parseHeader(m.inbox[:verbs.GRHSize], f)
	assert.Equal(m.t, []netip.Addr{f.host, dst}, []netip.Addr{h.src, h.dst})
	m.listen()
	return wc.From
}

// rxe has no part in this. It is here for the lab's bridge, as loopback cannot
// carry IPv6 multicast.
func TestMulticastOnABridge(t *testing.T) {
	for f, group := range map[family]netip.Addr{ipv4: netip.MustParseAddr("239.77.0.1"), ipv6: netip.MustParseAddr("ff15::77:1")} {
		for name, cfg := range map[string]udp.Config{"native": {}, "portable": {Portable: true}} {
			t.Run(f.name+"/"+name, func(t *testing.T) {
				open := func() *verbs.Device {
					dev, err := verbs.Open(netip.AddrPortFrom(f.host, 0).String(), &verbs.Config{Network: udp.New(&cfg)})
					require.NoError(t, err)
					t.Cleanup(func() {
						assert.Zero(t, dev.Counters()["drop_icrc"])
						assert.NoError(t, dev.Close())
					})
					return dev
				}
				here, there := open(), open()
				sender, stayer, leaver := newMember(t, here), newMember(t, there), newMember(t, there)
				to := verbs.Dest{Addr: netip.AddrPortFrom(group, 0), QPN: verbs.MulticastQPN, QKey: qKey}
				for _, m := range []*member{sender, stayer, leaver} {
					require.NoError(t, m.qp.Attach(to.Addr))
				}

				sender.say(to, "to all three")
				sender.expect(f, sender, group, "to all three")
				stayer.expect(f, sender, group, "to all three")
				back := leaver.expect(f, sender, group, "to all three")
				leaver.say(back, "to the sender alone")
				sender.expect(f, leaver, f.host, "to the sender alone")

				require.NoError(t, leaver.qp.Detach(to.Addr))
				leaver.say(to, "to the other two")
				sender.expect(f, leaver, group, "to the other two")
				stayer.expect(f, leaver, group, "to the other two")
				// A copy for the leaver would have come with the stayer's, ahead of this.
				sender.say(leaver.qp.Endpoint().Dest(), "to the leaver alone")
				leaver.expect(f, sender, f.host, "to the leaver alone")
			})
		}
	}
}
