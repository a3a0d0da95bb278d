package verbs_test

import (
	"io"
	"net/netip"
	"reflect"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/verbs"
)

var smallCard = verbs.Limits{
	MaxPD: 2, MaxMR: 3, MaxMW: 4, MaxCQ: 5, MaxQP: 6, MaxSRQ: 7, MaxAH: 8,
	MaxWR: 32, MaxSGE: 4, MaxSRQWR: 9, MaxSRQSGE: 3, MaxInline: 10, MaxCQE: 256, MaxReadDepth: 2,
	MaxMRSize: 64 << 10, MaxFastRegPages: 11, MaxMessage: 5000, MaxMTU: verbs.MTU1024, MaxGroups: 1, MaxGroupQPs: 2,
}

func errorOf[T any](_ T, err error) error { return err }

func TestEveryLimitIsEnforcedAndNamed(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := rig.NewPair(t, net, rig.Options{Limits: smallCard})
		assert.Equal(t, smallCard, a.Dev.Limits())
		tested := map[string]bool{}
		exceeds := func(limit string, err error) {
			t.Helper()
			tested[limit] = true
			assert.ErrorIs(t, err, verbs.ErrLimit, limit)
			assert.ErrorContains(t, err, limit)
		}
		createQP := func(cfg verbs.QPConfig) (*verbs.QP, error) {
			cfg.Type, cfg.SendCQ, cfg.RecvCQ = verbs.UD, a.CQ, a.CQ
			return a.PD.CreateQP(cfg)
		}
		for limit, c := range map[string]struct {
			room   int
			create func() (io.Closer, error)
		}{
			"MaxPD":  {1, func() (io.Closer, error) { return a.Dev.AllocPD(nil) }},
			"MaxMR":  {2, func() (io.Closer, error) { return a.PD.AllocMR(11) }},
			"MaxMW":  {4, func() (io.Closer, error) { return a.PD.AllocMW(verbs.MWType2) }},
			"MaxCQ":  {4, func() (io.Closer, error) { return a.Dev.CreateCQ(256, nil) }},
			"MaxQP":  {5, func() (io.Closer, error) { return createQP(verbs.QPConfig{MaxInline: 10}) }},
			"MaxSRQ": {7, func() (io.Closer, error) { return a.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 9, MaxSGE: 3}) }},
			"MaxAH":  {8, func() (io.Closer, error) { return a.PD.CreateAH(b.Dev.Addr()) }},
		} {
			for range 2 { // closing makes room again
				var open []io.Closer
				for range c.room {
					open = append(open, must(c.create()))
				}
				err := errorOf(c.create())
				exceeds(limit, err)
				assert.ErrorIs(t, err, syscall.ENOMEM)
				if limit != "MaxPD" && limit != "MaxCQ" {
					assert.ErrorContains(t, a.PD.Close(), open[0].(interface{ String() string }).String())
				}
				for _, o := range open {
					require.NoError(t, o.Close())
				}
			}
		}
		exceeds("MaxWR", errorOf(createQP(verbs.QPConfig{MaxSendWR: 33})))
		exceeds("MaxSGE", errorOf(createQP(verbs.QPConfig{MaxRecvSGE: 5})))
		exceeds("MaxInline", errorOf(createQP(verbs.QPConfig{MaxInline: 11})))
		exceeds("MaxReadDepth", errorOf(createQP(verbs.QPConfig{ReadDepth: 3})))
		exceeds("MaxMTU", errorOf(createQP(verbs.QPConfig{MTU: verbs.MTU2048})))
		exceeds("MaxSRQWR", errorOf(a.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 10})))
		exceeds("MaxSRQSGE", errorOf(a.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 1, MaxSGE: 4})))
		exceeds("MaxCQE", a.CQ.Resize(257))
		exceeds("MaxFastRegPages", errorOf(a.PD.AllocMR(12)))
		huge := make([]byte, 64<<10+1)
		exceeds("MaxMRSize", errorOf(a.PD.RegMR(huge, 0)))
		exceeds("MaxMRSize", errorOf(a.PD.RegMRIOVA(huge, 0, 0)))
		exceeds("MaxMRSize", errorOf(must(a.PD.AllocMR(1)).Map([][]byte{huge}, 0, 1<<20)))
		exceeds("MaxMRSize", a.MR.Rereg(a.PD, huge, 0))
		exceeds("MaxMessage", a.QP.PostSend(a.WR(0, verbs.OpRead, 5001, b)))
		transfer(t, a, b, verbs.OpRead, 5000, 1)
		a.Move(verbs.StateSQD)
		exceeds("MaxReadDepth", a.QP.Modify(verbs.QPAttr{MaxDestReadAtomic: 3}, verbs.AttrMaxDestReadAtomic))

		if a.Dev.Addr().Addr().Is6() {
			return // loopback carries no IPv6 multicast
		}
		group := netip.AddrPortFrom(netip.MustParseAddr("239.1.2.3"), a.Dev.Addr().Port())
		attach := func(group netip.AddrPort) error { return must(createQP(verbs.QPConfig{})).Attach(group) }
		require.NoError(t, attach(group))
		require.NoError(t, attach(group))
		exceeds("MaxGroupQPs", attach(group))
		exceeds("MaxGroups", attach(netip.AddrPortFrom(group.Addr().Next(), group.Port())))
		assert.Len(t, tested, reflect.TypeFor[verbs.Limits]().NumField())
	})
}

func TestLimitsCanOnlyBeLowered(t *testing.T) {
	a := rig.NewEnd(t, rig.Sim(), rig.Options{Limits: verbs.Limits{MaxMW: -1, MaxMRSize: 64 << 10}})
	assert.ErrorContains(t, errorOf(a.PD.AllocMW(verbs.MWType1)), "MaxMW of 0")
	assert.Equal(t, 1, must(must(a.PD.AllocMR(64)).Map([][]byte{a.Buf, a.Buf}, 0, 4096)), "as much as MaxMRSize allows")
	for text, limits := range map[string]verbs.Limits{
		"Limits.MaxSGE is 33": {MaxSGE: 33}, "Limits.MaxQP is -2": {MaxQP: -2}, "MTU is 1500": {MaxMTU: 1500},
	} {
		assert.ErrorContains(t, errorOf(verbs.Open("127.0.0.1:0", &verbs.Config{Limits: limits})), text)
	}
}
