//go:build interop && linux

package interop

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

// goroceSide is the side in this process.
type goroceSide struct {
	t   *testing.T
	dev *verbs.Device
	cq  *verbs.CQ
	qp  *verbs.QP
	mr  *verbs.MR
	buf []byte
}

func openGoroce(t *testing.T, s setup, size int) *goroceSide {
	t.Helper()
	dev, err := verbs.Open(s.family.host.String(), &verbs.Config{Network: s.network})
	require.NoError(t, err)
	t.Cleanup(func() {
		counters := dev.Counters()
		assert.Zero(t, counters["drop_icrc"], "no test corrupts packets")
		if t.Failed() {
			maps.DeleteFunc(counters, func(_ string, n uint64) bool { return n == 0 })
			t.Log("goroce's counters:", counters)
		}
		assert.NoError(t, dev.Close())
	})
	require.Contains(t, dev.Counters(), "drop_icrc")

	g := &goroceSide{t: t, dev: dev, buf: make([]byte, size)}
	pd, err := dev.AllocPD(nil)
	require.NoError(t, err)
	g.mr, err = pd.RegMR(g.buf, verbs.AccessLocalWrite|verbs.AccessRemoteWrite|verbs.AccessRemoteRead|verbs.AccessRemoteAtomic)
	require.NoError(t, err)
	g.cq, err = dev.CreateCQ(2*queueDepth, nil)
	require.NoError(t, err)
	g.qp, err = pd.CreateQP(verbs.QPConfig{
		Type: verbs.RC, SendCQ: g.cq, RecvCQ: g.cq, MaxSendWR: queueDepth, MaxRecvWR: queueDepth,
		MTU: s.mtu, ReadDepth: readDepth,
	})
	require.NoError(t, err)
	return g
}

func (g *goroceSide) connect(peer verbs.Endpoint) { require.NoError(g.t, g.qp.Connect(peer, nil)) }

func (g *goroceSide) region() remote { return remote{g.mr.Addr(), g.mr.RKey()} }

func (g *goroceSide) store(offset int, data []byte) { g.mr.Do(func() { copy(g.buf[offset:], data) }) }

func (g *goroceSide) load(offset, length int) (data []byte) {
	g.mr.Do(func() { data = slices.Clone(g.buf[offset : offset+length]) })
	return data
}

func (g *goroceSide) postRecv(id uint64, offset, length int) {
	require.NoError(g.t, g.qp.PostRecv(verbs.RecvWR{ID: id, SGL: []verbs.SGE{g.mr.SGE(offset, length)}}))
}

func (g *goroceSide) postSend(chain ...request) {
	wrs := make([]verbs.SendWR, len(chain))
	for i, r := range chain {
		wrs[i] = r.SendWR
		wrs[i].SGL = []verbs.SGE{g.mr.SGE(r.offset, r.length)}
	}
	require.NoError(g.t, g.qp.PostSend(wrs...))
}

func (g *goroceSide) wait() completion {
	ctx, cancel := context.WithTimeout(g.t.Context(), patience)
	defer cancel()
	var wcs [1]verbs.WC
	_, err := g.cq.Wait(ctx, wcs[:])
	require.NoError(g.t, err, "goroce has no completion")
	wc := wcs[0]
	if err := wc.Err(); err != nil {
		g.t.Log("goroce:", err)
	}
	c := completion{id: wc.ID, status: wc.Status, op: wc.Op, hasImm: wc.HasImm, imm: wc.Imm}
	if wc.Queue == verbs.RecvQueue {
		c.byteLen = wc.ByteLen
	}
	return c
}

func (g *goroceSide) idle() bool {
	n, err := g.cq.Poll(make([]verbs.WC, 1))
	require.NoError(g.t, err)
	return n == 0
}
