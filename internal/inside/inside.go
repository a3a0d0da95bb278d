// Package inside lets this module's packages above verbs reach what verbs does
// not export. The variables are set during initialization. Their arguments are
// untyped only because verbs imports this package.
package inside

import "github.com/goroce/goroce/qp"

// Set by package verbs.
var (
	// Device returns what is behind a *verbs.Device; nil unless Open made it.
	Device func(dev any) *qp.Device
	// QP returns what is behind a *verbs.QP; nil unless CreateQP made it.
	QP func(q any) *qp.QP
	// Raise queues a verbs.Event on a *verbs.Device, if its object is of that device.
	Raise func(dev, event any) error
)

// NewAgent is set by package cm. In a program that imports it, even a device that
// has never listened rejects a request, where it would otherwise stay silent.
var NewAgent = func(*qp.Management) qp.Agent { return nil }
