// Package wrap is what the networks that wrap another have in common: a layer
// between each device's engine and its real link.
package wrap

import (
	"net/netip"
	"sync"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// Members is the devices that are open on a wrapper. A packet between two of them
// passes two layers, and only the sender's may act on it. The zero value is empty.
type Members struct{ links sync.Map }

// Has reports whether the device at addr is one of them.
func (m *Members) Has(addr netip.AddrPort) bool {
	_, ok := m.links.Load(addr)
	return ok
}

// A Layer is an engine that passes everything on to the device's. A wrapper embeds
// it, and replaces the methods that it cares about.
type Layer struct {
	link.Engine // nil until the link has started
	// Local is the device's address.
	Local netip.AddrPort
}

// Down implements link.Port.
func (l *Layer) Down() bool {
	port, ok := l.Engine.(link.Port)
	return ok && port.Down()
}

func (l *Layer) base() *Layer { return l }

// An Engine is a type that embeds a [Layer].
type Engine interface {
	link.Engine
	base() *Layer
}

// A Link is a real link that drives a device through a layer.
type Link struct {
	link.Link
	layer   Engine
	members *Members
}

// Wrap puts layer on top of inner, whose device is a member until the result is closed.
func (m *Members) Wrap(inner link.Link, layer Engine) *Link {
	l := &Link{inner, layer, m}
	layer.base().Local = inner.Info().Addr
	m.links.Store(layer.base().Local, l)
	return l
}

// Start implements link.Link.
func (l *Link) Start(e link.Engine) {
	l.layer.base().Engine = e
	l.Link.Start(l.layer)
}

// Close implements link.Link.
func (l *Link) Close() error {
	err := l.Link.Close()
	l.members.links.CompareAndDelete(l.layer.base().Local, l) // another may have the address by now
	return err
}

// RecordLoss implements link.LossRecorder, for each recorder from here down.
func (l *Link) RecordLoss(flow wire.Flow, p *link.Packet) {
	if r, ok := l.layer.(link.LossRecorder); ok {
		r.RecordLoss(flow, p)
	}
	if r, ok := l.Link.(link.LossRecorder); ok {
		r.RecordLoss(flow, p)
	}
}
