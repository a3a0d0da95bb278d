package observe

import (
	"fmt"
	"maps"
	"slices"
)

// An Object is something that the program must close.
type Object struct {
	Name       fmt.Stringer
	Created    Site
	CloseError error // why its last Close failed, if one has
	serial     int
}

// Opened records an object.
func (d *Device) Opened(object fmt.Stringer) {
	d.audit(func() {
		d.serial++
		d.objects[object] = Object{Name: object, Created: d.here(), serial: d.serial}
	})
}

// Closed forgets an object.
func (d *Device) Closed(object fmt.Stringer) {
	d.audit(func() { delete(d.objects, object) })
}

// Refused records why an object could not be closed.
func (d *Device) Refused(object fmt.Stringer, cause error) {
	d.audit(func() {
		if o, open := d.objects[object]; open {
			o.CloseError = cause
			d.objects[object] = o
		}
	})
}

// Open returns the objects that are, oldest first.
func (d *Device) Open() (open []Object) {
	d.audit(func() {
		open = slices.SortedFunc(maps.Values(d.objects), func(x, y Object) int { return x.serial - y.serial })
	})
	return open
}
