package verbs

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/sim"
)

func TestAUsualRequestIsWrittenAsAnyOther(t *testing.T) {
	dev, err := Open("10.0.0.1:0", &Config{Network: sim.New(nil)})
	require.NoError(t, err)
	defer dev.Close()
	pd, err := dev.AllocPD(nil)
	require.NoError(t, err)
	c, err := dev.CreateCQ(1, nil)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	var regions []*MR
	for _, access := range []Access{0, AccessLocalWrite} {
		buf := make([]byte, 256)
		for i := range buf {
			buf[i] = byte(random.Uint32())
		}
		region, err := pd.RegMR(buf, access)
		require.NoError(t, err)
		regions = append(regions, region)
	}
	for _, typ := range []QPType{RC, UC} {
		q, err := pd.CreateQP(QPConfig{Type: typ, SendCQ: c, RecvCQ: c, MaxSendWR: 1, MaxSendSGE: 1, MaxInline: 64})
		require.NoError(t, err)
		usual := 0
		for range 20000 {
			region := regions[random.IntN(2)]
			wr := SendWR{
				ID: random.Uint64(), Op: Op(random.IntN(int(OpRecv) + 2)), Flags: SendFlags(random.IntN(32)), Imm: random.Uint32(),
				RemoteAddr: random.Uint64(), RKey: Key(random.Uint32()),
				SGL: []SGE{{Addr: region.Addr() + random.Uint64N(200), Length: random.Uint32N(100), LKey: region.LKey() + Key(random.IntN(10)/9)}},
			}
			entry := func() *qp.Send { return &qp.Send{SGL: make(mr.List, 0, 1), Inline: make([]byte, 0, 64)} }
			if quick, general := entry(), entry(); q.writeUsual(&wr, quick) {
				require.NoError(t, q.writeSend(&wr, general, 0))
				require.Equal(t, general, quick)
				usual++
			}
		}
		require.Greater(t, usual, 500)
	}
}
