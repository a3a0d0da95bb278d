package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/goroce/goroce/verbs"
)

// A cluster is the receiver, the senders of bulk data, and after them the one of small WRITEs.
type cluster struct {
	cfg      *verbs.Config
	devices  *verbs.DeviceSet
	receiver *host
	senders  []*sender
}

type host struct {
	dev *verbs.Device
	pd  *verbs.PD
	mr  *verbs.MR
	cq  *verbs.CQ
}

// A sender posts a new WRITE for each that completes.
type sender struct {
	*host
	qp        *verbs.QP
	write     verbs.SendWR
	done      int
	latencies []time.Duration
}

// newCluster adds its hosts to devices. Closing that frees it.
func newCluster(devices *verbs.DeviceSet, cfg *verbs.Config) (c *cluster, err error) {
	c = &cluster{cfg: cfg, devices: devices}
	c.receiver, err = c.addHost()
	for i := 0; i < numSenders && err == nil; i++ {
		err = c.addSender(bulkSize, bulkDepth)
	}
	if err != nil {
		return c, err
	}
	return c, c.addSender(probeSize, 1)
}

func (c *cluster) addHost() (h *host, err error) {
	h = &host{}
	n := len(c.devices.List()) + 1
	h.dev, err = c.devices.Add(fmt.Sprint("host", n), fmt.Sprint("10.0.0.", n), c.cfg)
	if err != nil {
		return nil, err
	}
	h.pd, err = h.dev.AllocPD(nil)
	if err != nil {
		return nil, err
	}
	h.mr, err = h.pd.RegMR(make([]byte, bulkSize), verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	if err != nil {
		return nil, err
	}
	h.cq, err = h.dev.CreateCQ(bulkDepth, &verbs.CQConfig{Timestamps: true})
	return h, err
}

func (h *host) createQP() (*verbs.QP, error) {
	return h.pd.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: h.cq, RecvCQ: h.cq, MaxSendWR: bulkDepth, SignalAll: true})
}

func (c *cluster) addSender(size, depth int) (err error) {
	s := &sender{}
	s.host, err = c.addHost()
	if err != nil {
		return err
	}
	s.qp, err = s.createQP()
	if err != nil {
		return err
	}
	target, err := c.receiver.createQP()
	if err != nil {
		return err
	}
	s.write = verbs.SendWR{Op: verbs.OpWrite, SGL: []verbs.SGE{s.mr.SGE(0, size)}, RemoteAddr: c.receiver.mr.Addr(), RKey: c.receiver.mr.RKey()}
	c.senders = append(c.senders, s)
	err = errors.Join(s.qp.Connect(target.Endpoint(), nil), target.Connect(s.qp.Endpoint(), nil))
	for i := 0; i < depth && err == nil; i++ {
		err = s.post()
	}
	return err
}

// post puts the time in the request's ID, for its completion to bring back.
func (s *sender) post() error {
	s.write.ID = uint64(s.dev.Clock())
	return s.qp.PostSend(s.write)
}

// serve takes the completions that have come. With timed, it keeps their latencies.
func (c *cluster) serve(timed bool) error {
	var wcs [bulkDepth]verbs.WC
	for _, s := range c.senders {
		n, err := s.cq.Poll(wcs[:])
		for _, wc := range wcs[:n] {
			s.done++
			if timed {
				s.latencies = append(s.latencies, wc.Timestamp-time.Duration(wc.ID))
			}
			err = errors.Join(err, wc.Err(), s.post())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
