package qp_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// A journal is a sink that has so much room, and notes what it is given.
type journal struct {
	room    int
	entries []string
}

func (j *journal) Reserve() bool {
	j.room--
	return j.room >= 0
}

func (j *journal) Lose(_ *cq.Source, id uint64) error {
	j.entries = append(j.entries, fmt.Sprint("lost ", id))
	return errors.New("no room")
}

func (j *journal) Push(batch []cq.Completion) {
	for _, c := range batch {
		j.entries = append(j.entries, fmt.Sprint(c.Op, " ", c.ID))
	}
}

func (*journal) Purge(*cq.Source)   {}
func (*journal) Abandon(*cq.Source) {}

// newEnd returns one whose QP completes to j.
func (j *journal) newEnd(t *testing.T, n rig.Net) *rig.End {
	e := rig.NewEnd(t, n, rig.Options{})
	var err error
	e.CQ, err = e.Dev.CreateCQ(1, &verbs.CQConfig{Sink: j})
	require.NoError(t, err)
	e.QP = e.NewQP()
	return e
}

func TestAnOverrunFollowsTheCompletionsThatFitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, j := rig.Sim(), &journal{room: 2}
		a, b := j.newEnd(t, n), rig.NewEnd(t, n, rig.Options{})
		rig.Connect(t, a.QP, b.QP)
		a.Post(a.WR(1, verbs.OpWrite, 8, b), a.WR(2, verbs.OpWrite, 8, b), a.WR(3, verbs.OpWrite, 8, b))
		assert.Equal(t, []string{"WRITE 1", "WRITE 2", "lost 3"}, j.entries)
	})
}

func TestAReceiveWaitsForItsACKWhileItsDeviceSendsToItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, j := rig.Sim(), &journal{room: 2}
		a, b := j.newEnd(t, n), j.newEnd(t, n)
		rig.Connect(t, a.QP, b.QP)
		b.Config.Type = verbs.UC
		x, y := b.Sibling(), b.Sibling()
		rig.Connect(t, x.QP, y.QP)
		b.Recv(2, b.MR.SGE(0, 64))
		b.MR.Do(func() { // so that the ACK shares a batch with the WRITE, and comes after it
			a.Post(a.WR(1, verbs.OpSend, 8, b))
			x.Post(x.WR(3, verbs.OpWrite, 8, y))
		})
		x.Done(3)
		assert.Equal(t, []string{"SEND 1", "RECV 2"}, j.entries)
	})
}

func TestAPacketThatAFaultDropsStillChangesTheCounters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, faults := rig.Sim().Faulty(1)
		a, b := rig.NewPair(t, n, rig.Options{QP: verbs.QPConfig{Type: verbs.UC}})
		faults.Add(fault.Rule{Do: fault.Drop()})
		var told atomic.Bool
		a.Dev.Link().Counters.OnChange(func() { told.Store(true) })
		a.Post(a.WR(1, verbs.OpWrite, 8, b))
		a.Done(1)
		assert.True(t, told.Load())
	})
}
