package main

import (
	"bytes"
	"context"
	"crypto/subtle"
	"encoding/binary"
	"fmt"

	"github.com/goroce/goroce/verbs"
)

// An advert is the client's request, sent big-endian. The answer is an empty
// SEND with Tag as its immediate value.
type advert struct {
	Addr   uint64
	Length uint32
	Key    verbs.Key
	Tag    uint32
}

const advertSize = 20

// A server answers the adverts of one QP, one at a time.
type server struct {
	qp              *verbs.QP
	sends, receives *verbs.CQ
	inboxes         [numRegions][advertSize]byte
	buf             [numPages * pageSize]byte
}

// newServer returns a server whose QP is not connected yet. Closing dev frees it.
func newServer(dev *verbs.Device) (*server, error) {
	s := new(server)
	pd, err := dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true})
	if err != nil {
		return nil, err
	}
	s.sends, err = dev.CreateCQ(2, nil)
	if err != nil {
		return nil, err
	}
	s.receives, err = dev.CreateCQ(numRegions, nil)
	if err != nil {
		return nil, err
	}
	s.qp, err = pd.CreateQP(verbs.QPConfig{
		Type: verbs.RC, SendCQ: s.sends, RecvCQ: s.receives, MaxSendWR: 2, MaxRecvWR: numRegions,
	})
	return s, err
}

// serve runs until ctx ends or something fails.
func (s *server) serve(ctx context.Context) (err error) {
	for inbox := uint64(0); inbox < numRegions && err == nil; inbox++ {
		err = s.listen(inbox)
	}
	for err == nil {
		err = s.answer(ctx)
	}
	return fmt.Errorf("server: %w", err)
}

func (s *server) listen(inbox uint64) error {
	return s.qp.PostRecv(verbs.RecvWR{ID: inbox, SGL: []verbs.SGE{{Data: s.inboxes[inbox][:]}}})
}

func (s *server) answer(ctx context.Context) error {
	wc, err := next(ctx, s.receives)
	if err != nil {
		return err
	}
	var ad advert
	if _, err := binary.Decode(s.inboxes[wc.ID][:wc.ByteLen], binary.BigEndian, &ad); err != nil {
		return err
	}
	if ad.Length > uint32(len(s.buf)) {
		return fmt.Errorf("an advert of %d bytes is beyond the limit of %d", ad.Length, len(s.buf))
	}
	if err := s.listen(wc.ID); err != nil {
		return err
	}

	data := s.buf[:ad.Length]
	move := verbs.SendWR{Op: verbs.OpRead, SGL: []verbs.SGE{{Data: data}}, RemoteAddr: ad.Addr, RKey: ad.Key}
	if err := s.finish(ctx, move); err != nil {
		return err
	}
	complement(data)
	move.Op = verbs.OpWrite
	// RC keeps the order, so the data is in place when the answer arrives.
	return s.finish(ctx, move, verbs.SendWR{Op: verbs.OpSendImm, Imm: ad.Tag})
}

// finish posts a chain and waits for its end.
func (s *server) finish(ctx context.Context, chain ...verbs.SendWR) error {
	chain[len(chain)-1].Flags |= verbs.SendSignaled
	if err := s.qp.PostSend(chain...); err != nil {
		return err
	}
	_, err := next(ctx, s.sends)
	return err
}

var ones = bytes.Repeat([]byte{0xff}, numPages*pageSize)

func complement(data []byte) { subtle.XORBytes(data, data, ones) }
