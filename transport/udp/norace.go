//go:build !race

package udp

import (
	"net/netip"

	"github.com/goroce/goroce/internal/link"
)

func raceRelease([]link.Packet)          {}
func raceAcquire(netip.AddrPort, uint32) {}
