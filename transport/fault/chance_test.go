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

func TestResendsOfOnePacketDoNotChangeItsNeighborsRolls(t *testing.T) {
	rolls := func(resendsOfFirst int) (all []uint64) {
		var d dice
		roll := func(psn int) uint64 { return d.roll(&wire.Flow{}, &wire.Packet{PSN: wire.NewPSN(0).Add(psn)}) }
		roll(100)
		for range resendsOfFirst {
			roll(0)
		}
		for psn := 1; psn < 3*runLength; psn++ {
			all = append(all, roll(psn), roll(psn))
			assert.NotEqual(t, all[len(all)-2], all[len(all)-1])
		}
		return all
	}
	assert.Equal(t, rolls(0), rolls(5))
}
