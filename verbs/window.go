package verbs

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/mr"
)

// An MWType is a type of memory window.
type MWType uint8

// The types.
const (
	// MWType1 is bound with [QP.BindMW], again and again, and serves every QP
	// of its PD. A bind of length zero unbinds it.
	MWType1 MWType = 1
	// MWType2 is bound with [OpBindMW], and serves only the QP that bound it.
	// [OpLocalInv] or a peer's [OpSendInv] on that QP frees it for the next bind.
	MWType2 MWType = 2
)

// String returns "type 1" or "type 2".
func (t MWType) String() string { return fmt.Sprint("type ", uint8(t)) }

// An MW is a memory window: an rkey for part of a region, with rights of its own.
type MW struct {
	object object
	self   *MW // see MR.self
	dev    *Device
	typ    MWType
	handle *mr.Handle
	issued atomic.Uint32 // in its low byte, that of the last key from BindMW
}

// AllocMW returns a window that is not bound. It fails as [Device.AllocPD] does.
func (pd *PD) AllocMW(typ MWType) (*MW, error) {
	return get(pd, "allocate MW", func() (w *MW, err error) {
		d := pd.dev
		if typ != MWType1 && typ != MWType2 {
			return nil, errs.Invalid.Errorf("the type is %d, not MWType1 or MWType2", typ)
		}
		if err := d.objects.admits(&d.objects.mws, &pd.object); err != nil {
			return nil, err
		}
		w = &MW{dev: d, typ: typ}
		w.handle, err = d.keys.Alloc(pd.id, mr.Kind(typ), 0)
		if err != nil {
			return nil, err
		}
		w.self = w
		w.issued.Store(uint32(w.RKey()))
		return w, d.objects.add(&w.object, w, &d.objects.mws, &pd.object)
	})
}

// String returns the name that errors give the MW.
func (w *MW) String() string { return name(w, "MW", w.RKey) }

// KeyState returns the window's key and whether it is bound, as the requests that
// have run so far have left them.
func (w *MW) KeyState() (key Key, bound bool) {
	if w.check() != nil {
		return 0, false
	}
	r, bound := w.handle.Region()
	return r.Key(), bound
}

// RKey returns the key from [MW.KeyState].
func (w *MW) RKey() Key {
	key, _ := w.KeyState()
	return key
}

// keyWith returns the window's key with the low byte of k.
func (w *MW) keyWith(k Key) Key { return w.RKey()&^0xff | k&0xff }

// Close frees the window, bound or not. Once it returns no byte moves through it.
func (w *MW) Close() error {
	return do(w, "close", func() error { return w.dev.objects.close(&w.object, nil) })
}

func (w *MW) release() {
	r, _ := w.handle.Region()
	w.dev.revoke(r)
}

// Bind is the argument of a bind: Length bytes at Addr of MR become MW.
type Bind struct {
	MW *MW
	// Key gives a type 2 window the low byte of its new key. As on a card, the upper
	// 24 bits are ignored, and the window keeps its own.
	Key Key
	// MR needs AccessBind, and AccessLocalWrite if the window lets peers change
	// it. It cannot be closed or invalidated while the window is bound.
	MR           *MR
	Addr, Length uint64
	// Access is remote rights, which the region need not have itself, and for
	// type 2 perhaps AccessZeroBased.
	Access Access
}

// BindMW posts a request that binds a type 1 window, and returns the key that the
// window will have: the [Key.Next] of the last that a bind on any QP was given.
// If the request fails or is flushed, the old key stays. An error is a [*PostError].
func (q *QP) BindMW(id uint64, flags SendFlags, bind Bind) (Key, error) {
	wrs := [1]SendWR{{ID: id, Op: OpBindMW, Flags: flags, Bind: bind}}
	if err := q.postSend(wrs[:], mr.Window1); err != nil {
		return 0, err
	}
	return wrs[0].Bind.Key, nil
}

// bindArguments returns the handles in b, and chooses the key of a type 1 window. The region
// is nil for length zero.
func (q *QP) bindArguments(b *Bind, kind mr.Kind) (window *MW, parent *MR, err error) {
	if b.MW == nil || b.MW.self == nil {
		return nil, nil, errs.Invalid.Errorf("Bind.MW is not set")
	}
	window = b.MW.self
	err = q.pd.dev.checkOwner("Bind.MW", window.dev)
	if err == nil && window.typ != MWType(kind) {
		err = errs.Invalid.Errorf("%v is of type %d: bind type 1 with BindMW, and type 2 with OpBindMW", window, window.typ)
	}
	if err == nil && kind == mr.Window1 {
		b.Key = window.keyWith(Key(window.issued.Add(1)))
	}
	if err == nil && b.Length > 0 {
		parent, err = q.own("Bind.MR", b.MR)
	}
	return window, parent, err
}

// bound returns what a bind will install.
func (q *QP) bound(window *MW, parent *MR, b *Bind, by mr.Origin) (*mr.Region, error) {
	view := q.protocol.View()
	var parentKey mr.Key
	if parent != nil {
		parentKey = parent.LKey()
		if parent.handle != nil {
			parentKey = view.Key(parentKey)
		}
	}
	r, err := view.Window(window.handle, window.keyWith(b.Key), parentKey, b.Addr, b.Length, b.Access, by)
	if errors.Is(err, errs.WrongPD) {
		err = errs.ForeignPD.Errorf("%v", err)
	}
	return r, err
}
