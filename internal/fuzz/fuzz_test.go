package fuzz

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

// A script is steps of four bytes: one picks the action and three seed its dice, so
// a mutation changes one step and leaves the others their meaning. The first step
// shapes the device.
const (
	stepSize  = 4
	mostSteps = 400
)

type action struct {
	name   string
	weight int
	do     func(*world)
}

var actions = []action{
	{"peer sends a request", 18, (*world).peerRequests},
	{"peer goes on with a message", 4, (*world).peerGoesOn},
	{"peer repeats a packet", 4, (*world).peerRepeats},
	{"peer answers", 14, (*world).peerAnswers},
	{"peer sends junk", 1, (*world).peerSendsJunk},
	{"peer calls a listener", 3, (*world).peerCalls},
	{"peer sends a MAD", 7, (*world).peerSendsMAD},
	{"post sends", 13, (*world).postSends},
	{"post receives", 6, (*world).postReceives},
	{"post a key operation", 8, (*world).postKeyOp},
	{"replace a region or window", 2, (*world).replaceMemory},
	{"modify a QP", 4, (*world).modifyQP},
	{"replace a QP", 1, (*world).replaceQP},
	{"answer a request", 3, (*world).answerRequest},
	{"connect", 2, (*world).connect},
	{"hang up", 1, (*world).hangUp},
	{"pause", 5, (*world).pause},
}

// wheel has each action as often as its weight.
var wheel = func() (all []action) {
	for _, a := range actions {
		all = append(all, slices.Repeat([]action{a}, a.weight)...)
	}
	return all
}()

func play(t *testing.T, script []byte) (reached map[string]uint64) {
	if len(script) < stepSize {
		return nil
	}
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, newDice(script))
		for i := 1; i < min(len(script)/stepSize, mostSteps); i++ {
			step := script[i*stepSize:]
			a := wheel[int(step[0])%len(wheel)]
			w.dice = newDice(step)
			w.note("step %d: %s", i, a.name)
			a.do(w)
			w.settle()
		}
		w.finish()
		reached = w.reached
	})
	return reached
}

func seedScripts() (scripts [][]byte) {
	for seed := range 16 {
		script := make([]byte, 250*stepSize)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(script) // never fails
		scripts = append(scripts, script)
	}
	return scripts
}

func FuzzDevice(f *testing.F) {
	for _, script := range seedScripts() {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) { play(t, script) })
}

// A fuzzer whose every packet is dropped at the door would pass too.
func TestSeedsGetDeep(t *testing.T) {
	total := map[string]uint64{}
	for _, script := range seedScripts() {
		for what, n := range play(t, script) {
			total[what] += n
		}
	}
	for _, what := range []string{
		"SEND", "WRITE", "READ", "FETCH_ADD", "COMPARE_SWAP", "ATOMIC_WRITE", "FLUSH", "REG_MR", "LOCAL_INV", "BIND_MW",
		"RECV", "RECV_WRITE_WITH_IMM", "remote invalidation", "memory changed", "READ response", "atomic result",
		"accepted", "connected",
	} {
		assert.GreaterOrEqual(t, total[what], uint64(3), what)
	}
}

// dice make the choices of one step.
type dice struct{ *rand.Rand }

func newDice(step []byte) dice {
	return dice{rand.New(rand.NewPCG(uint64(step[1])|uint64(step[2])<<8|uint64(step[3])<<16, uint64(step[0])))}
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func oneOf[T any](d dice, all ...T) T { return all[d.IntN(len(all))] }

// mostly picks one of all, and nearly always one that suits, if any does.
func mostly[T any](d dice, all []T, suits func(T) bool) T {
	if good := slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !suits(v) }); len(good) > 0 && !d.oneIn(10) {
		return oneOf(d, good...)
	}
	return oneOf(d, all...)
}

// spoil returns a number near v, or one at an edge.
func spoil[T ~uint8 | ~uint16 | ~uint32 | ~uint64](d dice, v T) T {
	return oneOf(d, v+1, v-1, v+8, v-8, v^1<<d.IntN(32), 0, ^T(0), ^T(0)-7, ^T(0)/2+1, T(d.Uint64()))
}

// size returns a length up to most, often one at the edge of a packet.
func (d dice) size(most int) int {
	return min(most, oneOf(d, 0, 1, 8, 255, 256, 257, 512, 1024, most, d.IntN(64), d.IntN(most+1), d.IntN(most+1)))
}

func (d dice) bytes(n int) []byte {
	b := make([]byte, n)
	var word uint64
	for i := range b {
		word >>= 8
		if i%8 == 0 {
			word = d.Uint64()
		}
		b[i] = byte(word)
	}
	return b
}

func newest[T any](all []T, n int) []T { return all[max(0, len(all)-n):] }
