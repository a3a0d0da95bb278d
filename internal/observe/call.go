package observe

import (
	"fmt"
	"slices"
	"sync/atomic"
)

// A Verb is a call that can be made to fail.
type Verb string

// The verbs. Package verbstest says which calls each stands for.
const (
	AllocPD           Verb = "AllocPD"
	RegMR             Verb = "RegMR"
	AllocMW           Verb = "AllocMW"
	CreateCQ          Verb = "CreateCQ"
	CreateCompChannel Verb = "CreateCompChannel"
	CreateQP          Verb = "CreateQP"
	CreateSRQ         Verb = "CreateSRQ"
	CreateAH          Verb = "CreateAH"
	Attach            Verb = "Attach"
	Modify            Verb = "Modify"
	PostSend          Verb = "PostSend"
	PostRecv          Verb = "PostRecv"
	Poll              Verb = "Poll"
)

// Verbs is all of them.
var Verbs = []Verb{AllocPD, RegMR, AllocMW, CreateCQ, CreateCompChannel, CreateQP, CreateSRQ, CreateAH, Attach, Modify, PostSend, PostRecv, Poll}

type failure struct {
	calls int // until the one that fails
	err   error
	fired *atomic.Bool
}

// FailCall makes the n-th call of v from now return an error that wraps err.
func (d *Device) FailCall(v Verb, n int, err error, fired *atomic.Bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failures[v] = append(d.failures[v], failure{n, fmt.Errorf("injected failure of %s: %w", v, err), fired})
}

// Call counts a call of v, and returns the error that it must fail with, or nil.
func (d *Device) Call(v Verb) error {
	if d.Auditor == nil {
		return nil
	}
	return d.call(v) // apart, so that the test above is inlined
}

func (d *Device) call(v Verb) (err error) {
	const spin = 16 // polls in a row, after which only one that finds something is worth a stack trace
	d.mu.Lock()
	defer d.mu.Unlock()
	d.polls++
	if v != Poll {
		d.polls = 0
	}
	if d.polls < spin {
		d.noteGoroutine()
	}
	planned := d.failures[v]
	for i := range planned {
		planned[i].calls--
		if planned[i].calls == 0 {
			err = planned[i].err
			planned[i].fired.Store(true)
		}
	}
	if err != nil {
		d.failures[v] = slices.DeleteFunc(planned, func(f failure) bool { return f.calls == 0 })
	}
	return err
}
