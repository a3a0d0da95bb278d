package verbs_test

import (
	"encoding/json"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

func TestOpenReadsAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.1":             "10.0.0.1:4791",
		" 10.0.0.1:5 ":         "10.0.0.1:5",
		"::ffff:10.0.0.1":      "10.0.0.1:4791",
		"Localhost:5":          "127.0.0.1:5",
		"FD00::1":              "[fd00::1]:4791",
		"[fd00::1]":            "[fd00::1]:4791",
		"[fe80::1%eth0]:65535": "[fe80::1]:65535",
	} {
		dev, err := verbs.Open(text, &verbs.Config{Network: sim.New(nil)})
		require.NoError(t, err)
		assert.Equal(t, want, dev.Addr().String())
		assert.Equal(t, verbs.PortAttr{Active: true, GID: dev.Addr().Addr(), ActiveMTU: 4096, PKey: 0xffff}, dev.Port())
		require.NoError(t, dev.Close())
	}
}

func TestOpenSaysWhatToDo(t *testing.T) {
	for advice, addrs := range map[string][]string{
		"cannot use a wildcard": {"0.0.0.0", "0.0.0.0:0", "::", "[::]:4791", ":4791", "::ffff:0.0.0.0", "::%lo"},
		"want an IP address":    {"", "127.0.0.1:65536", "127.0.0.1:", "[::1"},
		"names a group":         {"224.0.0.1", "ff02::1", "255.255.255.255"},
	} {
		for _, addr := range addrs {
			_, err := verbs.Open(addr, nil)
			assert.ErrorIs(t, err, verbs.ErrInvalid, addr)
			assert.ErrorContains(t, err, advice, addr)
			assert.ErrorContains(t, err, `such as "127.0.0.1"`, addr)
		}
	}
	for _, addr := range []string{"198.51.100.77", "2001:db8::77", "127.255.255.255", "::1%nosuchinterface"} {
		_, err := verbs.Open(addr, nil)
		assert.ErrorIs(t, err, verbs.ErrAddrNotLocal)
		assert.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
		assert.ErrorContains(t, err, "127.0.0.1", "it lists the addresses that would do")
	}
}

func TestTakenAddress(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		first, cfg := rig.NewEnd(t, net, rig.Options{}).Dev, &verbs.Config{Network: net.Network}
		_, err := verbs.Open(first.Addr().String(), cfg)
		for _, is := range []error{verbs.ErrAddrInUse, syscall.EADDRINUSE, fs.ErrExist} {
			assert.ErrorIs(t, err, is)
		}
		assert.ErrorContains(t, err, "give port 0")

		require.NoError(t, first.Close())
		second, err := verbs.Open(first.Addr().String(), cfg)
		require.NoError(t, err, "Close frees the address")
		require.NoError(t, second.Close())
	})
}

func TestCreateRefusesBadArguments(t *testing.T) {
	net := rig.Sim()
	a, b := rig.NewEnd(t, net, rig.Options{}), rig.NewEnd(t, net, rig.Options{})
	limits := a.Dev.Limits()
	for text, spoil := range map[string]func(*verbs.QPConfig){
		"Type is 0":                        func(c *verbs.QPConfig) { c.Type = 0 },
		"SendCQ is nil":                    func(c *verbs.QPConfig) { c.SendCQ = nil },
		"RecvCQ belongs to another device": func(c *verbs.QPConfig) { c.RecvCQ = b.CQ },
		"MaxSendWR is -1":                  func(c *verbs.QPConfig) { c.MaxSendWR = -1 },
		"device's MaxWR":                   func(c *verbs.QPConfig) { c.MaxRecvWR = limits.MaxWR + 1 },
		"device's MaxSGE":                  func(c *verbs.QPConfig) { c.MaxSendSGE = limits.MaxSGE + 1 },
		"MaxRecvSGE is -1":                 func(c *verbs.QPConfig) { c.MaxRecvSGE = -1 },
		"device's MaxInline":               func(c *verbs.QPConfig) { c.MaxInline = limits.MaxInline + 1 },
		"device's MaxReadDepth":            func(c *verbs.QPConfig) { c.ReadDepth = limits.MaxReadDepth + 1 },
		"MTU is 5":                         func(c *verbs.QPConfig) { c.MTU = 5 },
	} {
		cfg := verbs.QPConfig{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: a.CQ}
		spoil(&cfg)
		_, err := a.PD.CreateQP(cfg)
		assert.ErrorContains(t, err, text)
		assert.ErrorIs(t, err, syscall.EINVAL)
	}
	_, err := a.Dev.CreateCQ(0, nil)
	assert.ErrorIs(t, err, verbs.ErrInvalid)
	_, err = a.Dev.CreateCQ(limits.MaxCQE+1, nil)
	assert.ErrorIs(t, err, verbs.ErrLimit)
	_, err = a.PD.RegMR(a.Buf, verbs.AccessRemoteWrite)
	assert.ErrorContains(t, err, "needs LocalWrite")
}

func TestClosingWhatIsInUse(t *testing.T) {
	a := rig.NewEnd(t, rig.Sim(), rig.Options{})
	err := a.PD.Close()
	assert.ErrorIs(t, err, syscall.EBUSY)
	assert.ErrorContains(t, err, a.MR.String()+", "+a.QP.String())
	assert.ErrorIs(t, a.CQ.Close(), verbs.ErrBusy)
	for range 2 {
		for _, closer := range []func() error{a.QP.Close, a.MR.Close, a.CQ.Close, a.PD.Close} {
			require.NoError(t, closer())
		}
	}
	_, err = a.PD.RegMR(a.Buf, 0)
	assert.ErrorIs(t, err, verbs.ErrClosed)
	_, err = a.NewPD().CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: a.CQ})
	assert.ErrorContains(t, err, "CQ 1 is closed")
}

func TestClosedDevice(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := rig.NewPair(t, net, rig.Options{})
		a.Post(a.WR(1, verbs.OpSend, 9000, b))
		require.NoError(t, a.Dev.Close())
		_, pdErr := a.Dev.AllocPD(nil)
		_, cqErr := a.Dev.CreateCQ(1, nil)
		_, mrErr := a.PD.RegMR(nil, 0)
		_, qpErr := a.PD.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: a.CQ})
		_, pollErr := a.CQ.Poll(make([]verbs.WC, 1))
		for i, err := range []error{
			pdErr, cqErr, mrErr, qpErr, pollErr, a.QP.PostSend(verbs.SendWR{}), a.QP.PostRecv(verbs.RecvWR{}),
			a.QP.Connect(b.QP.Endpoint(), nil), a.QP.Modify(verbs.QPAttr{}, 0),
		} {
			assert.ErrorIs(t, err, verbs.ErrClosed, i)
		}
		ran := false
		a.MR.Do(func() { ran = true })
		assert.True(t, ran)
		for _, closer := range []func() error{a.PD.Close, a.CQ.Close, a.QP.Close, a.MR.Close} {
			assert.NoError(t, closer())
		}
	})
}

func TestSeedDecidesKeysAndNumbers(t *testing.T) {
	type identity struct {
		verbs.Endpoint
		verbs.SGE
	}
	identify := func(seed uint64) identity {
		e := rig.NewEnd(t, rig.Net{Network: sim.New(&sim.Config{Seed: seed}), Addr: "10.0.0.1"}, rig.Options{})
		return identity{e.QP.Endpoint(), e.MR.SGE(0, 1)}
	}
	assert.Equal(t, identify(1), identify(1))
	one, two := identify(1), identify(2)
	assert.NotEqual(t, one.QPN, two.QPN)
	assert.NotEqual(t, one.PSN, two.PSN)
	assert.NotEqual(t, one.LKey, two.LKey)
}

var perMessage = regexp.MustCompile(`^(cm_(?:sent|rcvd|retried|failed)_)(.*)`)

func TestEveryCounterIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../docs/counters.md")
	require.NoError(t, err)
	counters := rig.NewEnd(t, rig.Sim(), rig.Options{}).Dev.Counters()
	rows := map[string]bool{}
	for name := range counters {
		if run := perMessage.FindStringSubmatch(name); run != nil {
			assert.Contains(t, string(page), "`"+run[2]+"`")
			name = run[1] + "KIND"
		}
		rows[name] = true
		assert.Contains(t, string(page), "| `"+name+"` |")
	}
	assert.Len(t, rows, strings.Count(string(page), "\n| `"))
}

func TestEndpointText(t *testing.T) {
	const text = "[fd00::1]:5000,qpn=0x12ab,psn=0x34cd56,mtu=1024,reads=16,qkey=0x80010000"
	want := verbs.Endpoint{Addr: netip.MustParseAddrPort("[fd00::1]:5000"), QPN: 0x12ab, PSN: 0x34cd56, MTU: 1024, ReadDepth: 16, QKey: 0x80010000}
	encoded, err := json.Marshal(want)
	require.NoError(t, err)
	assert.Equal(t, `"`+text+`"`, string(encoded))
	var got verbs.Endpoint
	require.NoError(t, json.Unmarshal(encoded, &got))
	assert.Equal(t, want, got)
	_, err = verbs.Endpoint{}.MarshalText()
	assert.ErrorIs(t, err, verbs.ErrInvalid)
}
