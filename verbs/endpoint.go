package verbs

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/goroce/goroce/internal/address"
	"github.com/goroce/goroce/internal/errs"
)

// An Endpoint is what a peer needs to know to connect to a QP. It is plain
// data, to be passed by any means. Its text form, which encoding/json and
// flag.TextVar use, is
//
//	127.0.0.1:4791,qpn=0x12ab,psn=0x34cd56,mtu=4096,reads=16,qkey=0x0
//
// where the fields after the address may come in any order, and all but qpn and
// psn may be left out. Numbers are decimal or, after 0x, hexadecimal. Case and
// spaces round the fields do not matter. The address is as for [Open], but no host
// name is looked up. Later releases will read what this one writes,
// and write a field that this one would refuse only if the program has set it.
type Endpoint struct {
	Addr netip.AddrPort // of the device; port 0 means 4791
	QPN  QPN
	PSN  PSN // of the first packet that the QP sends
	// MTU is the largest that the QP takes. Zero means whatever the other
	// side takes.
	MTU MTU
	// ReadDepth is the most outstanding READs and atomics that the QP takes.
	// Zero means 1.
	ReadDepth int
	QKey      QKey // for datagrams
}

// Endpoint returns the QP's endpoint, for the peer's [QP.Connect]. Its PSN is
// random, and is drawn anew when a connected QP is reset: to reconnect, reset
// both sides and then swap endpoints again. A QP set up with [QP.Modify] must
// be given that PSN as its SendPSN for the endpoint to hold.
func (q *QP) Endpoint() Endpoint {
	if q.check() != nil {
		return Endpoint{}
	}
	dev := q.pd.dev
	e := Endpoint{Addr: dev.protocol.FlowTo(q.cfg.Source, dev.Addr()).Src, QPN: q.QPN(), PSN: q.protocol.FirstPSN(), MTU: q.cfg.MTU, ReadDepth: q.cfg.ReadDepth, QKey: q.cfg.QKey}
	if qkey, set := q.protocol.QKey(); set && q.cfg.Type == UD {
		e.QKey = qkey
	}
	return e
}

// String returns e's text form.
func (e Endpoint) String() string {
	return fmt.Sprintf("%v,qpn=%v,psn=%#x,mtu=%d,reads=%d,qkey=%#x", e.Addr, e.QPN, uint32(e.PSN&0xffffff), e.MTU, e.ReadDepth, e.QKey)
}

// MarshalText returns e's text form. It fails if that could not be read back.
func (e Endpoint) MarshalText() ([]byte, error) {
	if !e.Addr.IsValid() {
		return nil, failed("write endpoint", errs.Invalid.Errorf("Addr is not set"))
	}
	text := e.String()
	if _, err := parseEndpoint(text); err != nil {
		return nil, failed(fmt.Sprintf("write endpoint %q", text), err)
	}
	return []byte(text), nil
}

// UnmarshalText sets e from its text form. After an error e is unchanged.
func (e *Endpoint) UnmarshalText(text []byte) error {
	parsed, err := parseEndpoint(string(text))
	if e == nil {
		err = errs.Invalid.Errorf("the *Endpoint is nil")
	}
	if err != nil {
		return failed(fmt.Sprintf("read endpoint %q", text), err)
	}
	*e = parsed
	return nil
}

func parseEndpoint(text string) (Endpoint, error) {
	names := []string{"qpn", "psn", "mtu", "reads", "qkey"}
	widths := []int{24, 24, 16, 16, 32}
	fields := strings.Split(strings.TrimSuffix(address.Trim(text), ","), ",")
	if strings.Contains(fields[0], "=") {
		return Endpoint{}, errs.Invalid.Errorf("it begins with %q: the address comes first, and commas part the fields", fields[0])
	}
	addr, err := address.Parse(fields[0])
	if err != nil {
		return Endpoint{}, err
	}
	values := map[string]uint64{}
	for _, field := range fields[1:] {
		name, number, _ := strings.Cut(strings.ToLower(field), "=")
		name, number = address.Trim(name), address.Trim(number)
		i := slices.Index(names, name)
		if i < 0 {
			return Endpoint{}, errs.Invalid.Errorf("unknown field %q: want %s", name, strings.Join(names, ", "))
		}
		if _, twice := values[name]; twice {
			return Endpoint{}, errs.Invalid.Errorf("%s is given twice", name)
		}
		digits, base := number, 10
		if hex, ok := strings.CutPrefix(number, "0x"); ok {
			digits, base = hex, 16
		}
		values[name], err = strconv.ParseUint(digits, base, widths[i])
		if err != nil {
			return Endpoint{}, errs.Invalid.Errorf("%s is %q, not a number of up to %d bits (decimal, or hexadecimal after 0x)", name, number, widths[i])
		}
	}
	for _, name := range names[:2] {
		if _, ok := values[name]; !ok {
			return Endpoint{}, errs.Invalid.Errorf("%s is missing", name)
		}
	}
	return Endpoint{
		Addr: addr, QPN: QPN(values["qpn"]), PSN: PSN(values["psn"]),
		MTU: MTU(values["mtu"]), ReadDepth: int(values["reads"]), QKey: QKey(values["qkey"]),
	}, nil
}
