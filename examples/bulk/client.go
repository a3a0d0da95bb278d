package main

import (
	"bytes"
	"context"
	cryptorand "crypto/rand"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/goroce/goroce/verbs"
)

// A region belongs to the one goroutine that took it from the pool, and so does
// its key. A second user, or a copy of the key kept from before a rotation,
// would invalidate a key that is gone, and that post fails with ErrStaleKey.
type region struct {
	id            uint32
	mr            *verbs.MR
	firstKey, key verbs.Key
	rotations     int
	done          chan struct{} // gets two values a transfer: the chain's completion and the answer
}

type client struct {
	cq      *verbs.CQ
	qps     []*verbs.QP
	regions []*region
	pool    chan *region

	rotations int          // after which a region leaves the pool
	retired   atomic.Int32 // regions that have left it
}

// newClient returns a client whose QPs are not connected yet. Closing dev frees it.
func newClient(dev *verbs.Device, rotations int) (*client, error) {
	const chainLength = 3
	c := &client{pool: make(chan *region, numRegions), rotations: rotations}
	pd, err := dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true})
	if err != nil {
		return nil, err
	}
	// A failure completes every request of a chain, signalled or not.
	c.cq, err = dev.CreateCQ((chainLength+1)*numRegions, nil)
	if err != nil {
		return nil, err
	}
	for range numQPs {
		qp, err := pd.CreateQP(verbs.QPConfig{
			Type: verbs.RC, SendCQ: c.cq, RecvCQ: c.cq, MaxSendWR: chainLength * numRegions, MaxRecvWR: numRegions,
		})
		if err != nil {
			return nil, err
		}
		c.qps = append(c.qps, qp)
	}
	for id := range uint32(numRegions) {
		mr, err := pd.AllocMR(numPages)
		if err != nil {
			return nil, err
		}
		r := &region{id: id, mr: mr, firstKey: mr.RKey(), key: mr.RKey(), done: make(chan struct{}, 2)}
		c.regions = append(c.regions, r)
		c.pool <- r
	}
	return c, nil
}

// work makes transfers until every region has had its rotations.
func (c *client) work(ctx context.Context) error {
	for {
		var r *region
		select {
		case r = <-c.pool:
		case <-ctx.Done():
			return ctx.Err()
		}
		if r == nil {
			return nil
		}

		pages := make([][]byte, numPages)
		for i := range pages {
			pages[i] = make([]byte, pageSize)
			_, _ = cryptorand.Read(pages[i]) // never fails
		}
		pages[0] = pages[0][rand.N(pageSize):] // data need not start on a page boundary
		want := bytes.Join(pages, nil)
		complement(want)
		if err := transfer(ctx, c.qps[rand.N(numQPs)], r, pages); err != nil {
			return fmt.Errorf("region %d: %w", r.id, err)
		}
		if !bytes.Equal(bytes.Join(pages, nil), want) {
			return fmt.Errorf("region %d: wrong data came back through key %v", r.id, r.key)
		}

		if r.rotations < c.rotations {
			c.pool <- r
		} else if c.retired.Add(1) == numRegions {
			close(c.pool)
		}
	}
}

// transfer lends pages to the server, and returns when it has finished with
// them. The key stays valid until r's next transfer, so this trusts the server:
// a client that does not would invalidate it before it looks at the data.
func transfer(ctx context.Context, qp *verbs.QP, r *region, pages [][]byte) error {
	// Addresses are ours to choose, provided that the first page ends on a boundary.
	ad := advert{Addr: 1<<32 - uint64(len(pages[0])), Key: r.key.Next(), Tag: r.id}
	mapped, err := r.mr.Map(pages, ad.Addr, pageSize)
	if err != nil {
		return err
	}
	if mapped < len(pages) {
		return fmt.Errorf("only %d of %d pages fit in one registration", mapped, len(pages))
	}
	for _, page := range pages {
		ad.Length += uint32(len(page))
	}
	message, err := binary.Append(nil, binary.BigEndian, ad)
	if err != nil {
		return err
	}

	if err := qp.PostRecv(verbs.RecvWR{}); err != nil {
		return err
	}
	const access = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite
	err = qp.PostSend(
		verbs.SendWR{Op: verbs.OpLocalInv, InvalidateKey: r.key},
		verbs.SendWR{Op: verbs.OpRegMR, Reg: verbs.FastReg{MR: r.mr, Key: ad.Key, Access: access}},
		verbs.SendWR{Op: verbs.OpSend, ID: uint64(r.id), Flags: verbs.SendSignaled, SGL: []verbs.SGE{{Data: message}}},
	)
	if err != nil {
		return err
	}
	r.key = ad.Key
	r.rotations++

	// The answer frees the pages, and the completion the chain's slots in the QP.
	for range cap(r.done) {
		select {
		case <-r.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// dispatch hands each completion to the goroutine that waits for it.
func (c *client) dispatch(ctx context.Context) error {
	for {
		wc, err := next(ctx, c.cq)
		if err != nil {
			return fmt.Errorf("client: %w", err)
		}
		id := wc.ID
		if wc.Queue == verbs.RecvQueue {
			id = uint64(wc.Imm)
		}
		if id >= numRegions {
			return fmt.Errorf("client: an answer has the unknown tag %d", id)
		}
		c.regions[id].done <- struct{}{}
	}
}

// next waits for a completion, and returns a failed one as an error.
func next(ctx context.Context, cq *verbs.CQ) (verbs.WC, error) {
	var wcs [1]verbs.WC
	if _, err := cq.Wait(ctx, wcs[:]); err != nil {
		return verbs.WC{}, err
	}
	return wcs[0], wcs[0].Err()
}
