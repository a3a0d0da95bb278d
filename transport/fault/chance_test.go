package fault

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/transport/wire"
)

func TestForgottenPacketGetsANewRoll(t *testing.T) {
	var d dice
	rolls := map[uint64]bool{}
	for range 3 {
		rolls[d.roll(&wire.Flow{}, &wire.Packet{DestQP: 2})] = true
		for i := range 2*generation + 1 {
			d.roll(&wire.Flow{}, &wire.Packet{DestQP: 3, PSN: wire.NewPSN(0).Add(-i * runLength)})
		}
	}
	assert.Len(t, rolls, 3)
}
