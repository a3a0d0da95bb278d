package measure

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// DefaultPort is perftest's.
const DefaultPort = "18515"

// ListenAddress reads a host and perhaps a port, and returns both. It never takes a
// missing host for every address, since a listener serves anybody.
func ListenAddress(text string) (string, error) {
	const examples = "such as 192.0.2.1, 192.0.2.1:" + DefaultPort + " or [2001:db8::1]:" + DefaultPort
	text = strings.TrimSpace(text)
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		host, portText = text, DefaultPort
		if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			host = text[1 : len(text)-1]
		}
	}
	_, notIP := netip.ParseAddr(host)
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case strings.Trim(host, "0123456789") == "": // nothing, or a port alone
		return "", errors.New("it has no host: want an address " + examples)
	case notIP != nil && (strings.ContainsAny(text, "/ \t") || strings.ContainsAny(host, ":[]%") || strings.Trim(host, "0123456789.") == ""):
		return "", errors.New("want a host name or an IP address, and perhaps a port, " + examples)
	case err != nil:
		return "", fmt.Errorf("the port is %q, and must be a number up to 65535", portText)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

// RemoteAddress is ListenAddress for -connect.
func RemoteAddress(text string) (string, error) {
	addr, err := ListenAddress(text)
	if strings.HasSuffix(addr, ":0") {
		err = errors.New("the port is 0: give the one that the listener printed")
	}
	return addr, err
}
