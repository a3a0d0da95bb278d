package main

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// A server accepts clients and tidies up after them. Its device does the rest.
type server struct {
	layout   layout
	memory   []byte
	pd       *verbs.PD
	mr       *verbs.MR
	cq       *verbs.CQ // stays empty, but a QP must have one
	listener *cm.Listener
}

// newServer returns an empty store that is listening. Closing dev frees it.
func newServer(dev *verbs.Device, buckets, pageSize uint32) (_ *server, err error) {
	s := &server{layout: layout{Magic: magic, Buckets: buckets, PageSize: pageSize}}
	s.memory = make([]byte, uint64(buckets)*s.layout.bucketSize())
	s.pd, err = dev.AllocPD(nil)
	if err != nil {
		return nil, err
	}
	const access = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite | verbs.AccessRemoteAtomic
	s.mr, err = s.pd.RegMR(s.memory, access)
	if err != nil {
		return nil, err
	}
	s.layout.Addr, s.layout.Key = s.mr.Addr(), s.mr.RKey()
	s.cq, err = dev.CreateCQ(1, nil)
	if err != nil {
		return nil, err
	}
	s.listener, err = cm.Listen(dev, cmPort, nil)
	return s, err
}

// serve runs until ctx ends, which is no error, and disconnects its clients.
func (s *server) serve(ctx context.Context) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	for id := uint64(1); ; id++ {
		r, err := s.listener.Next(ctx)
		if err != nil {
			if ctx.Err() != nil {
				err = nil
			}
			return err
		}
		clients.Go(func() {
			if err := s.serveClient(ctx, r, id); err != nil {
				reason := []byte(err.Error())
				_ = r.Reject(reason[:min(len(reason), cm.MaxRejectData)]) // fails if the client has given up
			}
		})
	}
}

// serveClient lasts as long as one client's connection. It fails only in making that.
func (s *server) serveClient(ctx context.Context, r *cm.Request, id uint64) (err error) {
	l, p := s.layout, params
	l.ClientID = id
	p.Data, err = binary.Append(nil, binary.BigEndian, l)
	if err != nil {
		return err
	}
	qp, err := s.pd.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: s.cq, RecvCQ: s.cq})
	if err != nil {
		return err
	}
	defer qp.Close()
	conn, err := r.Accept(qp, &p)
	if err != nil {
		return err
	}
	select {
	case <-conn.Context().Done():
		s.freeLocks(id) // the QP has been flushed, so no more of its WRITEs can land
	case <-ctx.Done():
	}
	return conn.Close()
}

func (s *server) freeLocks(id uint64) {
	s.mr.Do(func() {
		for b := range slices.Chunk(s.memory, int(s.layout.bucketSize())) {
			if binary.NativeEndian.Uint64(b) == id { // as atomics store it
				clear(b[:wordSize])
			}
		}
	})
}
