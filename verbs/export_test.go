package verbs

import (
	"reflect"
	"sync"
)

// RegistrationLocks returns every lock that registering memory takes.
func (d *Device) RegistrationLocks() []*sync.Mutex {
	table := reflect.ValueOf(d.keys).Elem().FieldByName("mu").Addr().UnsafePointer()
	return []*sync.Mutex{&d.objects.mu, (*sync.Mutex)(table)}
}
