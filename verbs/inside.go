package verbs

import (
	"github.com/goroce/goroce/internal/inside"
	"github.com/goroce/goroce/qp"
)

func init() {
	inside.Device = func(dev any) *qp.Device {
		if d := dev.(*Device); d != nil {
			return d.qps
		}
		return nil
	}
	inside.Raise = func(dev, event any) error { return dev.(*Device).raise(event.(Event)) }
	inside.QP = func(handle any) *qp.QP {
		if q := handle.(*QP); q != nil {
			return q.inner
		}
		return nil
	}
}
