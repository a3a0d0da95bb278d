//go:build linux && (amd64 || arm64)

package uverbs

import (
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/verbs"
)

type domain struct{ *verbs.PD }

func (c *call) allocPD(*noArgs) (justHandle, error) {
	pd, err := c.dev.AllocPD(nil)
	if err != nil {
		return justHandle{}, err
	}
	return justHandle{c.create(&domain{pd})}, nil
}

const onDemand, hugePages = 1 << 6, 1 << 7

// accessOf leaves out the flags of enum ibv_access_flags that are not rights.
func accessOf(flags uint32) verbs.Access { return verbs.Access(flags &^ (onDemand | hugePages)) }

type region struct {
	*verbs.MR
	ctx   *deviceContext
	space *addressSpace
	size  uint64
}

func (c *call) registerMR(in *regionArgs) (out regionResponse, err error) {
	r := &region{ctx: c.deviceContext, size: in.Length}
	if in.Access&onDemand != 0 && in.Start == 0 && in.Length == math.MaxUint64 { // the whole address space
		in.Length = math.MaxInt64
	}
	pd, err := lookup[*domain](c.deviceContext, in.PD, "PD")
	access, end := accessOf(in.Access), in.Start+in.Length
	switch {
	case err != nil:
	case in.Length == 0, end < in.Start, end > math.MaxInt64:
		err = failure(unix.EINVAL, "%d bytes at %#x are no range of memory", in.Length, in.Start)
	case (in.Start^in.IOVA)%uint64(os.Getpagesize()) != 0:
		err = failure(unix.EINVAL, "the address %#x and the IOVA %#x are at different offsets in their pages", in.Start, in.IOVA)
	case in.Access&onDemand == 0:
		err = c.caller.Check(in.Start, end, access&verbs.AccessLocalWrite != 0)
	}
	if err == nil {
		r.space, err = c.useAddressSpace()
	}
	if err != nil {
		return out, err
	}
	if access&verbs.AccessZeroBased != 0 {
		access, in.IOVA = access&^verbs.AccessZeroBased, 0
	}
	if r.MR, err = pd.RegMemory(r.space.memory, int64(in.Start), int64(in.Length), in.IOVA, access); err != nil {
		c.leave(r.space)
		return out, err
	}
	c.regions[indexOf(r.LKey())] = r
	return regionResponse{c.create(r, pd), uint32(r.LKey()), uint32(r.RKey())}, nil
}

// useAddressSpace returns the caller's. After a fork, a context serves several.
func (c *call) useAddressSpace() (*addressSpace, error) {
	pid, _, err := c.caller.Process()
	if err != nil {
		return nil, err
	}
	c.memoriesMu.Lock()
	defer c.memoriesMu.Unlock()
	if space := c.memories[pid]; space == nil || space.Gone() {
		opened, err := c.caller.OpenMemory(pid)
		if err != nil {
			return nil, err
		}
		c.memories[pid] = &addressSpace{memory: opened, pid: pid}
	}
	c.memories[pid].regions++
	return c.memories[pid], nil
}

func (x *deviceContext) leave(space *addressSpace) {
	if space.regions--; space.regions > 0 {
		return
	}
	x.memoriesMu.Lock()
	defer x.memoriesMu.Unlock()
	if _ = space.Close(); x.memories[space.pid] == space {
		delete(x.memories, space.pid)
	}
}

// dying reports whether the context has regions, and only in processes that have ended. What
// fails then is no mistake. It may be called with the gate.
func (x *deviceContext) dying() bool {
	x.memoriesMu.Lock()
	defer x.memoriesMu.Unlock()
	for _, space := range x.memories {
		if !space.Gone() {
			return false
		}
	}
	return len(x.memories) > 0
}

func (r *region) Close() error {
	if err := r.MR.Close(); err != nil {
		return err
	}
	delete(r.ctx.regions, indexOf(r.LKey()))
	r.ctx.leave(r.space)
	return nil
}

type window struct {
	*verbs.MW
	ctx *deviceContext
	typ verbs.MWType
}

func (c *call) allocMW(in *windowArgs) (out windowResponse, err error) {
	pd, err := lookup[*domain](c.deviceContext, in.PD, "PD")
	if err != nil {
		return out, err
	}
	w := &window{ctx: c.deviceContext, typ: verbs.MWType(in.Type)}
	if w.MW, err = pd.AllocMW(w.typ); err != nil {
		return out, err
	}
	c.windows[indexOf(w.RKey())] = w
	return windowResponse{c.create(w, pd), uint32(w.RKey())}, nil
}

func (w *window) Close() error {
	delete(w.ctx.windows, indexOf(w.RKey()))
	return w.MW.Close()
}
