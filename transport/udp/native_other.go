//go:build !linux

package udp

import "github.com/goroce/goroce/internal/link"

// bufferAccounting is how many bytes of buffer the system grants for each one
// asked for.
const bufferAccounting = 1

func openNative(req link.Request, iface localInterface, cfg Config) (link.Link, error) {
	return openPortable(req, iface, cfg)
}
