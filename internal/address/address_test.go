package address

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/errs"
)

var understood = map[string]string{
	"10.0.0.1":                    "10.0.0.1:4791",
	"10.0.0.1:0":                  "10.0.0.1:0",
	"10.0.0.1:00080":              "10.0.0.1:80",
	" 10.0.0.1 : 5\r\n":           "10.0.0.1:5",
	"\ufeff10.0.0.1\u00a0\u200b":  "10.0.0.1:4791",
	"[10.0.0.1]:5":                "10.0.0.1:5",
	"::FFFF:10.0.0.1":             "10.0.0.1:4791",
	"[::ffff:a00:1]:5":            "10.0.0.1:5",
	"FD00::A":                     "[fd00::a]:4791",
	"[ fd00::1 ] :5":              "[fd00::1]:5",
	"[fd00::1]":                   "[fd00::1]:4791",
	"fe80::1%eth0.7":              "[fe80::1%eth0.7]:4791",
	"[FE80::1%Ethernet 2]:65535":  "[fe80::1%Ethernet 2]:65535",
	"fd00:0000:0:0:0:0000:0:0001": "[fd00::1]:4791",
	"localhost":                   "127.0.0.1:4791",
	"LocalHost.:0":                "127.0.0.1:0",
}

var refused = map[string]string{
	" ":                  "the address is empty",
	"0.0.0.0":            "wildcard",
	":4791":              "wildcard",
	"*:4791":             "wildcard",
	"[]":                 "wildcard",
	"::%lo":              "wildcard",
	"::ffff:0.0.0.0":     "wildcard",
	"224.0.0.1":          "224.0.0.1 names a group",
	"255.255.255.255":    "names a group",
	"udp://10.0.0.1":     `leave out "udp://"`,
	"10.0.0.1/24":        `leave out "/24"`,
	"[::1":               `"[" is not closed`,
	"::1]:5":             `the character ']'`,
	"[::1]5":             `"5" follows the "]"`,
	"10.0.0.1:":          `the port is ""`,
	"10.0.0.1:65536":     `the port is "65536", not a number up to 65535`,
	"10.0.0.1:-1":        `the port is "-1"`,
	"10.0.0.1:roce":      `the port is "roce"`,
	"10.0.0.1 4791":      `the character ' '`,
	"10.0.0.1\uff1a4791": `the character '\uff1a'`,
	"10,0,0,1":           `the character ','`,
	`"10.0.0.1"`:         `the character '"'`,
	"10.0.0.1\x00":       `the character '\x00'`,
	"10.0.0.256":         "not an IPv4 address (IPv4 field has value >255)",
	"10.0.0.01":          "leading zero",
	"127.1":              "too short",
	"10.0.0.1x":          "not an IPv4 address",
	"10.0.0.1.":          "not an IPv4 address",
	"4791":               "not an IPv4 address",
	"10.0.0.1%eth0":      "only an IPv6 address",
	"fe80::1%eth0:4791":  "goes in brackets",
	"fd00::1:65000":      "goes in brackets",
	"fe80::1%":           "not an IPv6 address",
	"fe80::1%a,b":        `the zone "a,b"`,
	"node1.example:5":    `"node1.example" is a host name`,
}

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	for text, want := range understood {
		got, err := Parse(text)
		require.NoError(t, err, "%q", text)
		assert.Equal(t, want, got.String(), "%q", text)
	}
	for text, cause := range refused {
		_, err := Parse(text)
		assert.ErrorIs(t, err, errs.Invalid, "%q", text)
		assert.ErrorContains(t, err, cause, "%q", text)
	}
}

func TestHostNames(t *testing.T) {
	errUnknown := errors.New("no such host")
	hosts := map[string][]string{"both": {"fd00::1", "::ffff:10.0.0.1", "10.0.0.2"}, "3six": {"fd00::6", "fd00::7"}, "blocked": {"0.0.0.0"}}
	lookup := func(name string) (ips []netip.Addr, _ error) {
		for _, ip := range hosts[name] {
			ips = append(ips, netip.MustParseAddr(ip))
		}
		if ips == nil {
			return nil, errUnknown
		}
		return ips, nil
	}
	for text, want := range map[string]string{" both:5": "10.0.0.1:5", "3six": "[fd00::6]:4791"} {
		got, err := read(text, lookup)
		require.NoError(t, err)
		assert.Equal(t, want, got.String())
	}
	_, err := read("blocked", lookup)
	assert.ErrorContains(t, err, "wildcard")
	_, err = read("other", lookup)
	assert.ErrorIs(t, err, errUnknown)
}

func FuzzParse(f *testing.F) {
	for _, table := range []map[string]string{understood, refused} {
		for text := range table {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Parse(text)
		strict, strictErr := netip.ParseAddrPort(text)
		ip := strict.Addr().Unmap()
		if strictErr == nil && ip.IsGlobalUnicast() && strict.Addr().Zone() == "" {
			require.NoError(t, err, "netip reads it")
			require.Equal(t, netip.AddrPortFrom(ip, strict.Port()), got)
		}
		if err != nil {
			require.ErrorIs(t, err, errs.Invalid)
			require.NotContains(t, err.Error(), " ();", "the cause is missing")
			return
		}
		ip = got.Addr()
		require.False(t, !ip.IsValid() || ip.Is4In6() || ip.IsMulticast() || ip.WithZone("").IsUnspecified(), "%v", got)
		again, err := Parse(got.String())
		require.NoError(t, err)
		require.Equal(t, got, again)
	})
}
