package main

import (
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

// A writePoller is the client of write_poll.
type writePoller struct {
	*streamer
	passes int // over the QPs, between two readings of the clock
}

func newWritePoller(s spec, network transport.Network) (client, error) {
	w := newWindow(s)
	w.chains, w.bursts = 1, 1
	d, err := openDevice(s, network, streamShape(verbs.OpWrite, w))
	if err != nil {
		return nil, err
	}
	// On the fabric, a reading for each small WRITE would be a tenth of the result.
	passes := min(max(64*kib/s.Size/byteSize(s.QPs), 1), 32)
	return &writePoller{newStreamer(d, verbs.OpWrite, w), int(passes)}, nil
}

func (p *writePoller) run(m *meter) error {
	for more := true; more; more = m.count(p.passes * len(p.qps)) {
		for range p.passes {
			for qp := range p.qps {
				if err := p.post(qp); err != nil {
					return err
				}
				if _, err := p.await(m); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
