package verbs_test

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/verbs"
)

const modelDepth = 16

// A modelPlayer is one end of a connection. It posts out's requests and in's
// receives as slots come free, and holds each completion against the model.
// Receives are few, so that RNR is part of the mix.
type modelPlayer struct {
	*rig.End
	out, in *program
	peer    *modelPlayer
	shared  *modelSRQ // nil if the QP has a receive queue
	playerProgress
}

// playerProgress counts within a round.
type playerProgress struct {
	posted, retired, sent int // requests, and their completions
	offered, received     int // receives
	copied                int // bytes, from the SRQ to the inbox
}

// newPlayers returns the players of two connected ends.
func newPlayers(rnd *rand.Rand, a, b *rig.End) [2]*modelPlayer {
	there, back := newProgram(rnd, a, b), newProgram(rnd, b, a)
	p, q := &modelPlayer{End: a, out: there, in: back}, &modelPlayer{End: b, out: back, in: there}
	p.peer, q.peer = q, p
	return [2]*modelPlayer{p, q}
}

// beginRound and endRound act for both ends.
func (p *modelPlayer) beginRound() {
	writeRound(p.out, p.in)
	p.playerProgress, p.peer.playerProgress = playerProgress{}, playerProgress{}
}

func (p *modelPlayer) endRound() error { return errors.Join(p.out.check(), p.in.check()) }

func (p *modelPlayer) done() bool {
	return p.sent == len(p.out.wantSent) && p.received == len(p.in.wantReceived)
}

func (p *modelPlayer) post() error {
	if batch := p.in.recvs[p.offered:min(p.received+2, len(p.in.recvs))]; p.shared == nil && len(batch) > 0 {
		if err := p.QP.PostRecv(batch...); err != nil {
			return err
		}
		p.offered += len(batch)
	}
	chain := make([]verbs.SendWR, 0, modelDepth)
	for ; p.posted < min(p.retired+modelDepth, len(p.out.steps)); p.posted++ {
		step := &p.out.steps[p.posted]
		if step.Op == verbs.OpRegMR {
			// The chain so far may need what is mapped now.
			if err := p.QP.PostSend(chain...); err != nil {
				return err
			}
			if _, err := step.Reg.MR.Map(step.pages, step.addr, modelPage); err != nil {
				return err
			}
			chain = chain[:0]
		}
		chain = append(chain, step.SendWR)
	}
	return p.QP.PostSend(chain...)
}

func (p *modelPlayer) take(wc verbs.WC) error {
	if err := wc.Err(); err != nil {
		return err
	}
	want, next := p.out.wantSent, &p.sent
	if wc.Queue == verbs.RecvQueue {
		want, next = p.in.wantReceived, &p.received
	}
	if *next == len(want) {
		return fmt.Errorf("a completion too many: %+v", wc)
	}
	expected := want[*next]
	*next++
	if wc.Queue == verbs.RecvQueue && p.shared != nil {
		expected.ID = wc.ID // any receive will do
	}
	switch {
	case wc != expected:
		return fmt.Errorf("the completion is\n%+v, want\n%+v", wc, expected)
	case wc.Queue == verbs.SendQueue:
		p.retired = int(wc.ID-p.out.steps[0].ID) + 1
	case p.shared != nil:
		if wc.Op == verbs.OpRecv {
			p.copied += copy(p.in.inbox.have[p.copied:], p.shared.buffers.have[wc.ID*arenaSize:][:wc.ByteLen])
		}
		return p.shared.post(wc.ID)
	}
	return nil
}

// A modelSRQ has a buffer for each receive, whose ID is the buffer's number.
type modelSRQ struct {
	*verbs.SRQ
	rnd     *rand.Rand
	buffers *modelMemory
}

func newModelSRQ(rnd *rand.Rand, e *rig.End, receives int) *modelSRQ {
	srq, err := e.PD.CreateSRQ(verbs.SRQConfig{MaxWR: receives, MaxSGE: 3})
	require.NoError(e.T, err)
	s := &modelSRQ{srq, rnd, newModelMemory(rnd, e, receives*arenaSize)}
	for id := range uint64(receives) {
		require.NoError(e.T, s.post(id))
	}
	return s
}

func (s *modelSRQ) post(id uint64) error {
	return s.PostRecv(verbs.RecvWR{ID: id, SGL: s.buffers.whole().split(s.rnd, int(id)*arenaSize, arenaSize)})
}
