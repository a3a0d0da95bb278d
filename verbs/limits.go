package verbs

import (
	"cmp"
	"math"
	"reflect"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/keyop"
)

// DeviceAttr is the limits of a device. To see a program meet those of a real
// card, lower them in [Config.Limits]. A refusal matches [ErrLimit] and names
// the field.
type DeviceAttr struct {
	// The most objects of each kind that are open at a time.
	MaxPD, MaxMR, MaxMW, MaxCQ, MaxQP, MaxSRQ, MaxAH int

	MaxWR        int // requests in a queue of a QP
	MaxSGE       int // SGEs in one of those
	MaxSRQWR     int // receives in an SRQ
	MaxSRQSGE    int // SGEs in one of those
	MaxInline    int // bytes in an inline request
	MaxCQE       int // entries in a CQ
	MaxReadDepth int // READs and atomics outstanding on a QP, each way

	MaxMRSize       int64 // bytes in a region
	MaxFastRegPages int   // pages in a fast registration
	MaxMessage      int64 // bytes in a request
	MaxMTU          MTU

	MaxGroups   int // multicast groups with a QP attached
	MaxGroupQPs int // QPs attached to one group
}

var defaultLimits = DeviceAttr{
	MaxPD: 1 << 20, MaxMR: keyop.MaxKeys - 1<<20, MaxMW: 1 << 20, MaxCQ: 1 << 20, MaxQP: 1 << 20, MaxSRQ: 1 << 20, MaxAH: 1 << 20,
	MaxWR: 1 << 16, MaxSGE: 32, MaxSRQWR: 1 << 20, MaxSRQSGE: 32, MaxInline: 1024, MaxCQE: 1 << 22, MaxReadDepth: 128,
	MaxMRSize: math.MaxInt64, MaxFastRegPages: keyop.MaxPages, MaxMessage: abi.MaxMessage, MaxMTU: MTU4096,
	MaxGroups: 256, MaxGroupQPs: 256,
}

// withDefaults fills in the limits that are zero, and tests the rest.
func (a DeviceAttr) withDefaults() (DeviceAttr, error) {
	given, defaults := reflect.ValueOf(&a).Elem(), reflect.ValueOf(defaultLimits)
	for i := range given.NumField() {
		v, most := given.Field(i).Int(), defaults.Field(i).Int()
		if v < -1 || v > most {
			return a, errs.Invalid.Errorf("Limits.%s is %d, not in -1..%d", given.Type().Field(i).Name, v, most)
		}
		given.Field(i).SetInt(max(0, cmp.Or(v, most)))
	}
	return a, abi.CheckMTU(int(a.MaxMTU), int(MTU4096))
}

// Attr returns the device's limits.
func (d *Device) Attr() DeviceAttr { return d.cfg.Limits }

// inRange tests a size against the limit with the given name.
func inRange[N int | int64](name string, value, least N, limit string, most N) error {
	switch {
	case value < least:
		return errs.Invalid.Errorf("%s is %d, less than %d", name, value, least)
	case value > most:
		return errs.Limit.Errorf("%s is %d, more than the device's %s of %d", name, value, limit, most)
	}
	return nil
}
