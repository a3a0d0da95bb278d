package verbs_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/verbs"
)

func TestDrainFailsIfCompletionsAreAbandoned(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*rig.End) error
		want error
	}{
		"close":        {func(e *rig.End) error { return e.QP.Close() }, verbs.ErrClosed},
		"close device": {func(e *rig.End) error { return e.Dev.Close() }, verbs.ErrClosed},
		"reset":        {func(e *rig.End) error { e.Move(verbs.StateReset); return nil }, verbs.ErrState},
		"poll, close":  {func(e *rig.End) error { e.Next(); return e.QP.Close() }, nil},
	} {
		check := func(t *testing.T, e *rig.End) {
			drained := make(chan error)
			go func() { drained <- e.QP.Drain(t.Context()) }()
			synctest.Wait()
			require.NoError(t, c.end(e))
			assert.ErrorIs(t, <-drained, c.want, name)
		}
		synctest.Test(t, func(t *testing.T) {
			e := rig.NewEnd(t, rig.Sim(), rig.Options{})
			require.NoError(t, e.QP.Init())
			e.Recv(1)
			check(t, e)
		})
		synctest.Test(t, func(t *testing.T) {
			from, to, srq, m := sharing(t, rig.Sim(), rig.Options{}, verbs.SRQConfig{MaxWR: 1})
			require.NoError(t, srq.PostRecv(slot(m, 0)))
			run(from[0], from[0].WR(0, verbs.OpSend, 3, to[0]))
			check(t, to[0])
		})
	}
}

func TestDrainFailsIfItsFlushOverrunsTheCQ(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := rig.NewEnd(t, rig.Sim(), rig.Options{})
		require.NoError(t, e.CQ.Resize(1))
		require.NoError(t, e.QP.Init())
		e.Recv(1)
		e.Recv(2)
		assert.ErrorIs(t, e.QP.Drain(t.Context()), verbs.ErrOverrun)
	})
}
