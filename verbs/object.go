package verbs

import (
	"container/list"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/goroce/goroce/internal/errs"
)

// A resource is a handle that a device owns.
type resource interface {
	fmt.Stringer
	// release does the work of Close. It may be called again and from several
	// goroutines, and returns to each only once the work is done.
	release()
}

// An object is a resource's entry in its device's registry, whose lock guards it.
type object struct {
	resource resource
	entry    *list.Element // nil once closed
	uses     []*object
	users    int
}

// A registry knows what is open on a device, and what uses what. The data path
// never takes its lock.
type registry struct {
	mu     sync.Mutex
	open   list.List // of *object, oldest first
	closed bool
}

// add enters r, which keeps the objects in uses from closing. If the device or
// one of those is closed already, it releases r instead.
func (g *registry) add(o *object, r resource, uses ...*object) (err error) {
	g.mu.Lock()
	if g.closed {
		err = errs.Closed.Errorf("the device is closed")
	} else if i := slices.IndexFunc(uses, func(u *object) bool { return u.entry == nil }); i >= 0 {
		err = errs.Closed.Errorf("%v is closed", uses[i].resource)
	} else {
		o.resource, o.uses, o.entry = r, uses, g.open.PushBack(o)
		for _, u := range uses {
			u.users++
		}
	}
	g.mu.Unlock()
	if err != nil {
		r.release()
	}
	return err
}

// close releases o's resource unless something uses it.
func (g *registry) close(o *object) error {
	g.mu.Lock()
	if o.users > 0 && !g.closed {
		defer g.mu.Unlock()
		return failed("close", errs.Busy.Errorf("%v is in use by %s", o.resource, g.usersOf(o)))
	}
	if o.entry != nil {
		g.open.Remove(o.entry)
		o.entry = nil
		for _, u := range o.uses {
			u.users--
		}
	}
	g.mu.Unlock()
	o.resource.release()
	return nil
}

func (g *registry) usersOf(o *object) string {
	const shown = 4
	var names []string
	more := 0
	for e := g.open.Front(); e != nil; e = e.Next() {
		switch user := e.Value.(*object); {
		case !slices.Contains(user.uses, o):
		case len(names) < shown:
			names = append(names, user.resource.String())
		default:
			more++
		}
	}
	if more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}

// closeAll closes everything and refuses whatever comes later. The CQs go first,
// so that no QP has to pick its completions out of one; the rest newest first.
func (g *registry) closeAll() {
	var cqs, rest []*object
	g.mu.Lock()
	g.closed = true
	for e := g.open.Back(); e != nil; e = e.Prev() {
		o := e.Value.(*object)
		if _, isCQ := o.resource.(*CQ); isCQ {
			cqs = append(cqs, o)
		} else {
			rest = append(rest, o)
		}
	}
	g.mu.Unlock()
	for _, o := range append(cqs, rest...) {
		_ = g.close(o) // nothing is busy once closed is set
	}
}
