package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/goroce/goroce/verbs"
)

// snapshot returns what b held at one moment during the call, and its version then.
func (c *client) snapshot(ctx context.Context, b bucket) (entries, uint64, error) {
	page := make([]byte, c.PageSize)
	version, err := c.version(ctx, b)
	if err != nil {
		return nil, 0, err
	}
	for {
		if err := c.do(ctx, verbs.SendWR{Op: verbs.OpRead}, c.pageAddr(b, version), page); err != nil {
			return nil, 0, err
		}
		after, err := c.version(ctx, b)
		if err != nil {
			return nil, 0, err
		}
		if after == version {
			e, err := decode(page)
			return e, version, err
		}
		version = after
	}
}

func (c *client) version(ctx context.Context, b bucket) (uint64, error) {
	word := make([]byte, wordSize)
	if err := c.do(ctx, verbs.SendWR{Op: verbs.OpRead}, b.versionAddr(), word); err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(word), nil
}

// update has change edit b's entries, with no other writer in between. If change
// fails, b stays as it was.
func (c *client) update(ctx context.Context, b bucket, change func(entries) error) (err error) {
	if err := c.lock(ctx, b); err != nil {
		return err
	}
	defer func() {
		_, unlockErr := c.compareSwap(ctx, b.lockAddr(), c.ClientID, 0)
		err = cmp.Or(err, unlockErr)
	}()
	e, version, err := c.snapshot(ctx, b)
	if err != nil {
		return err
	}
	if err := change(e); err != nil {
		return err
	}
	page, err := e.encode(int(c.PageSize))
	if err != nil {
		return err
	}
	version++
	if err := c.do(ctx, verbs.SendWR{Op: verbs.OpWrite}, c.pageAddr(b, version), page); err != nil {
		return err
	}
	return c.do(ctx, verbs.SendWR{Op: verbs.OpAtomicWrite}, b.versionAddr(), binary.BigEndian.AppendUint64(nil, version))
}

// lock waits for b's lock, backing off so that its holder gets the network.
func (c *client) lock(ctx context.Context, b bucket) error {
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		swapped, err := c.compareSwap(ctx, b.lockAddr(), 0, c.ClientID)
		if swapped || err != nil {
			return err
		}
		time.Sleep(rand.N(pause))
	}
}

func (c *client) compareSwap(ctx context.Context, addr, from, to uint64) (swapped bool, _ error) {
	old := make([]byte, wordSize)
	err := c.do(ctx, verbs.SendWR{Op: verbs.OpCompareSwap, Compare: from, Swap: to}, addr, old)
	return err == nil && binary.NativeEndian.Uint64(old) == from, err
}
