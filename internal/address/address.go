// Package address reads the address of a device as people type it.
package address

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/transport/wire"
)

// Parse reads an IP address or "localhost", and an optional UDP port. The result
// is a unicast address that is not IPv4-mapped.
func Parse(text string) (netip.AddrPort, error) {
	return read(text, func(name string) ([]netip.Addr, error) {
		return nil, refuse("%q is a host name, which is not looked up here: call verbs.LookupAddr first", name)
	})
}

// Lookup is [Parse] that looks a host name up. Of its addresses, the first of IPv4 wins.
func Lookup(ctx context.Context, text string) (netip.AddrPort, error) {
	return read(text, func(name string) ([]netip.Addr, error) { return net.DefaultResolver.LookupNetIP(ctx, "ip", name) })
}

// Trim removes spaces, and the invisible characters that come along with pasted text.
func Trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

// A Resolver returns at least one address of a host name, or an error.
type Resolver func(name string) ([]netip.Addr, error)

var refuse = errs.Invalid.Errorf

func read(text string, lookup Resolver) (netip.AddrPort, error) {
	addr, err := readDevice(text, lookup)
	if errors.Is(err, errs.Invalid) {
		err = fmt.Errorf(`%w; want an IP address and an optional port, such as "127.0.0.1", "127.0.0.1:0" or "[::1]:4791"`, err)
	}
	return addr, err
}

func readDevice(text string, lookup Resolver) (netip.AddrPort, error) {
	host, port, err := split(Trim(text))
	if err != nil {
		return netip.AddrPort{}, err
	}
	ips, err := Host(host, lookup)
	if err != nil {
		return netip.AddrPort{}, err
	}
	switch ip := ips[max(0, slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() }))].Unmap(); {
	case ip.WithZone("").IsUnspecified():
		return netip.AddrPort{}, errWildcard
	case ip.IsMulticast(), ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return netip.AddrPort{}, refuse("%v names a group, not one host", ip)
	default:
		return netip.AddrPortFrom(ip, port), nil
	}
}

var errWildcard = refuse("a device cannot use a wildcard address, because each packet's ICRC covers its source and destination")

func split(text string) (host string, port uint16, err error) {
	host, digits, hasPort := text, "", false
	switch {
	case text == "":
		return "", 0, refuse("the address is empty")
	case strings.Contains(text, "://"):
		return "", 0, refuse("the address is a URL: leave out %q", text[:strings.Index(text, "://")+3])
	case strings.Contains(text, "/"):
		return "", 0, refuse("a device's address has no prefix length or other part after a slash: leave out %q", text[strings.Index(text, "/"):])
	case text[0] == '[':
		inside, rest, closed := strings.Cut(text[1:], "]")
		if !closed {
			return "", 0, refuse(`the "[" is not closed`)
		}
		host = inside
		digits, hasPort = strings.CutPrefix(Trim(rest), ":")
		if !hasPort && rest != "" {
			return "", 0, refuse(`%q follows the "]", where only a colon and a port may`, rest)
		}
	case strings.Count(text, ":") == 1:
		host, digits, hasPort = strings.Cut(text, ":")
	}
	if !hasPort {
		return Trim(host), wire.Port, nil
	}
	n, err := strconv.ParseUint(Trim(digits), 10, 16)
	if err != nil {
		return "", 0, refuse("the port is %q, not a number up to 65535", Trim(digits))
	}
	return Trim(host), uint16(n), nil
}

// Host returns at least one address of a host that is given without port or brackets.
// Only what can be a name, other than localhost, goes to lookup.
func Host(host string, lookup Resolver) ([]netip.Addr, error) {
	if host == "" || host == "*" {
		return nil, errWildcard
	}
	bare, zone, _ := strings.Cut(host, "%")
	if r, found := findIllegal(bare, ".:-_", false); found {
		return nil, refuse("%q has the character %+q, which is in no address or host name", host, r)
	}
	ip, err := netip.ParseAddr(host)
	switch r, found := findIllegal(zone, ".-_@+*() ", true); {
	case r == ':':
		return nil, refuse("an IPv6 address goes in brackets if a port follows")
	case found:
		return nil, refuse("the zone %q has the character %+q, which is in no interface's name", zone, r)
	case err == nil:
		return []netip.Addr{ip}, nil
	case strings.Contains(host, ":"):
		return nil, refuse("%q is not an IPv6 address (%s); one goes in brackets if a port follows", host, detail(err))
	case bare != host:
		return nil, refuse("%q has a zone, which only an IPv6 address can", host)
	case endsInNumber(host):
		return nil, refuse("%q is not an IPv4 address (%s)", host, detail(err))
	case strings.EqualFold(strings.TrimSuffix(host, "."), "localhost"):
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	return lookup(host)
}

// findIllegal returns the first character of s that is neither a letter, a digit
// nor one of others.
func findIllegal(s, others string, beyondASCII bool) (illegal rune, found bool) {
	for _, r := range s {
		usual := (beyondASCII || r <= unicode.MaxASCII) && (unicode.IsLetter(r) || unicode.IsDigit(r))
		if !usual && !strings.ContainsRune(others, r) {
			return r, true
		}
	}
	return 0, false
}

// endsInNumber tells a mistyped IPv4 address from a host name, whose last label
// does not begin with a digit.
func endsInNumber(host string) bool {
	host = strings.TrimRight(host, ".")
	i := strings.LastIndex(host, ".")
	last := host[i+1:]
	return strings.Trim(last, "0123456789") == "" || i >= 0 && unicode.IsDigit(rune(last[0]))
}

// detail is an error of netip.ParseAddr without the call and its argument.
func detail(err error) string {
	_, text, _ := strings.Cut(err.Error(), `"): `)
	return text
}
