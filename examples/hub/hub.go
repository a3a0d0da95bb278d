package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// The protocol: a request is a tag of the client's choosing, and its reply is
// that tag and the next ticket. A client waits for one reply before it asks again.
const (
	cmPort      = 7471
	requestSize = 8
	replySize   = requestSize + 8
)

// buffers is the number of receives that all clients share. It can be far below
// the number of clients: a request that finds none is sent again.
const buffers = 64

// params has a silent peer noticed sooner than by default.
var params = cm.Params{Timeout: 10 * time.Second, KeepAlive: 10 * time.Second}

// A hub hands out tickets, numbered from 1.
type hub struct {
	pd       *verbs.PD
	cq       *verbs.CQ
	srq      *verbs.SRQ
	memory   []byte // the receive with ID i has the ith requestSize bytes
	mr       *verbs.MR
	listener *cm.Listener
	slots    chan struct{} // holds a token for each client's QP
	tickets  uint64        // handed out so far; belongs to poll
}

// A session is the hub's side of one client, and the UserData of its QP.
type session struct {
	qp *verbs.QP

	// These belong to poll.
	sending bool   // a reply is in the send queue
	reply   []byte // waits for that one to complete
}

// newHub returns a hub that is listening. Closing dev frees it.
func newHub(dev *verbs.Device, maxClients int) (_ *hub, err error) {
	h := &hub{memory: make([]byte, buffers*requestSize), slots: make(chan struct{}, maxClients)}
	h.pd, err = dev.AllocPD(nil)
	if err != nil {
		return nil, err
	}
	// With room for every receive and one reply to each client, it cannot overrun.
	h.cq, err = dev.CreateCQ(buffers+maxClients, nil)
	if err != nil {
		return nil, err
	}
	h.mr, err = h.pd.RegMR(h.memory, verbs.AccessLocalWrite)
	if err != nil {
		return nil, err
	}
	h.srq, err = h.pd.CreateSRQ(verbs.SRQConfig{MaxWR: buffers})
	if err != nil {
		return nil, err
	}
	for id := range uint64(buffers) {
		if err := h.postRecv(id); err != nil {
			return nil, err
		}
	}
	h.listener, err = cm.Listen(dev, cmPort, nil)
	return h, err
}

func (h *hub) postRecv(id uint64) error {
	return h.srq.PostRecv(verbs.RecvWR{ID: id, SGL: []verbs.SGE{h.mr.SGE(int(id)*requestSize, requestSize)}})
}

// serve runs until the device fails or ctx is cancelled, which is no error unless it has a cause.
// When it returns, the listener and every client's QP are closed.
func (h *hub) serve(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { stop(h.poll(ctx)) })
	stop(h.accept(ctx, &running))
	_ = h.listener.Close()
	running.Wait()
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// accept serves each request on a goroutine, or turns it away, until ctx ends or the device fails.
func (h *hub) accept(ctx context.Context, sessions *sync.WaitGroup) error {
	for {
		r, err := h.listener.Next(ctx)
		if err != nil {
			return err
		}
		select {
		case h.slots <- struct{}{}:
			sessions.Go(func() {
				if err := h.serveClient(ctx, r); err != nil {
					reject(r, err.Error())
				}
				<-h.slots
			})
		default:
			reject(r, "the hub is full")
		}
	}
}

func reject(r *cm.Request, why string) {
	_ = r.Reject([]byte(why[:min(len(why), cm.MaxRejectData)])) // fails if the client has given up
}

// serveClient lasts as long as one client's connection. It fails only in making that.
func (h *hub) serveClient(ctx context.Context, r *cm.Request) (err error) {
	s := new(session)
	s.qp, err = h.pd.CreateQP(verbs.QPConfig{
		Type: verbs.RC, SendCQ: h.cq, RecvCQ: h.cq, SRQ: h.srq,
		MaxSendWR: 1, MaxInline: replySize, UserData: s,
	})
	if err != nil {
		return err
	}
	defer s.qp.Close() // which disconnects; receives that it has taken still complete
	conn, err := r.Accept(s.qp, &params)
	if err != nil {
		return err
	}
	select {
	case <-conn.Context().Done():
	case <-ctx.Done():
	}
	return nil
}

// poll handles the completions of all clients until ctx ends or the device fails.
func (h *hub) poll(ctx context.Context) error {
	wcs := make([]verbs.WC, 32)
	for {
		n, err := h.cq.Wait(ctx, wcs)
		if err != nil {
			return err
		}
		for _, wc := range wcs[:n] {
			s := wc.UserData.(*session)
			if !h.complete(s, wc) {
				s.qp.Close() // which ends its serveClient
			}
			// Whatever became of the request, its buffer serves again.
			if wc.Queue == verbs.RecvQueue {
				if err := h.postRecv(wc.ID); err != nil {
					return fmt.Errorf("repost a receive: %w", err)
				}
			}
		}
	}
}

// complete acts on one of s's completions, and reports whether s may stay.
func (h *hub) complete(s *session, wc verbs.WC) bool {
	switch {
	case wc.Status != verbs.StatusSuccess:
		return false
	case wc.Queue == verbs.SendQueue:
		s.sending = false
	case wc.Op != verbs.OpRecv || wc.ByteLen != requestSize || s.reply != nil:
		return false
	default:
		h.tickets++
		s.reply = append(make([]byte, 0, replySize), h.memory[wc.ID*requestSize:][:requestSize]...)
		s.reply = binary.BigEndian.AppendUint64(s.reply, h.tickets)
	}
	// If the ACK of a reply is lost, the next request finds the send queue full.
	if s.sending || s.reply == nil {
		return true
	}
	wr := verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendInline | verbs.SendSignaled, SGL: []verbs.SGE{{Data: s.reply}}}
	s.sending, s.reply = true, nil
	return s.qp.PostSend(wr) == nil
}
