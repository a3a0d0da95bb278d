package measure

import (
	"cmp"
	"fmt"

	"github.com/goroce/goroce/verbs"
)

// needs are what an end asks of its device.
type needs struct {
	src, dst             int // bytes
	sendDepth, recvDepth int // of each QP
	inline               int // bytes
	signalled            int // the most send completions pending on each QP
	shared               int // the most completions pending that are not counted by QP
}

// A device is an end made of verbs: a source and a destination region, and QPs
// that share one CQ.
type device struct {
	*env
	pd               *verbs.PD
	cq               *verbs.CQ
	qps              []*verbs.QP
	turn             int // the QP of the next request, if they take turns
	srcMR            *verbs.MR
	wholeDst         []verbs.SGE
	peerSrc, peerDst remoteMemory
	wcs              [64]verbs.WC
}

// connectDevice returns a device whose QPs are connected to the other end's.
func connectDevice(e *env, n needs) *device {
	d := &device{env: e}
	d.open(n)
	d.connect(n)
	return d
}

// open makes everything but the QPs.
func (d *device) open(n needs) {
	const access = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite | verbs.AccessRemoteAtomic
	d.src, d.dst = make([]byte, n.src), make([]byte, n.dst)
	d.openDevice(verbs.Limits{MaxQP: d.Spec.Conns})
	var pdErr, srcErr, dstErr, cqErr error
	d.pd, pdErr = d.dev.AllocPD(nil)
	d.srcMR, srcErr = d.pd.RegMR(d.src, verbs.AccessRemoteRead)
	d.dstMR, dstErr = d.pd.RegMR(d.dst, access)
	d.cq, cqErr = d.dev.CreateCQ(max(1, n.shared+d.Spec.QPs*(n.signalled+n.recvDepth)), nil)
	d.record(cmp.Or(pdErr, srcErr, dstErr, cqErr))
	d.wholeDst = []verbs.SGE{d.dstMR.SGE(0, n.dst)}
}

// connect makes the QPs, and connects them.
func (d *device) connect(n needs) {
	ours := Address{Src: remoteMemory{d.srcMR.Addr(), d.srcMR.RKey()}, Dst: remoteMemory{d.dstMR.Addr(), d.dstMR.RKey()}}
	for range d.Spec.QPs {
		qp, err := d.pd.CreateQP(verbs.QPConfig{
			Type: verbs.RC, SendCQ: d.cq, RecvCQ: d.cq, MaxSendWR: n.sendDepth, MaxRecvWR: n.recvDepth,
			MaxInline: n.inline, MTU: d.Spec.MTU,
		})
		d.record(err)
		d.qps = append(d.qps, qp)
		ours.QPs = append(ours.QPs, qp.Endpoint())
	}
	theirs := d.swap(ours)
	if len(theirs.QPs) != len(d.qps) {
		d.record(fmt.Errorf("the peer has %d QPs, want %d", len(theirs.QPs), len(d.qps)))
	}
	for i := 0; i < len(d.qps) && d.err == nil; i++ {
		d.err = d.qps[i].Connect(theirs.QPs[i], nil)
	}
	d.peerSrc, d.peerDst = theirs.Src, theirs.Dst
}

// poll returns the completions that are ready, all successful. They are good
// until the next call.
func (d *device) poll() ([]verbs.WC, error) {
	n, err := d.cq.Poll(d.wcs[:])
	for i := range n {
		if d.wcs[i].Status != verbs.StatusSuccess {
			return nil, d.wcs[i].Err()
		}
	}
	return d.wcs[:n], err
}

// await spins until poll has something, or the client has failed.
func (d *device) await() (wcs []verbs.WC) {
	for len(wcs) == 0 && d.err == nil {
		d.err = d.yield()
		if d.err == nil {
			wcs, d.err = d.poll()
		}
	}
	return wcs
}

// nextQP returns the QP whose turn it is, and passes the turn on.
func (d *device) nextQP() *verbs.QP {
	qp := d.qps[d.turn]
	d.turn++
	if d.turn == len(d.qps) {
		d.turn = 0
	}
	return qp
}
