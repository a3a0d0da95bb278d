package qp_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"time"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/sim"
)

// A file is memory that the device reaches only by calls.
type file struct {
	data   []byte
	writes int
}

func (f *file) ReadAt(b []byte, offset int64) (int, error) { return copy(b, f.data[offset:]), nil }

func (f *file) WriteAt(b []byte, offset int64) (int, error) {
	f.writes++
	return copy(f.data[offset:], b), nil
}

// A channel is a sink that hands over each completion at once, and always has room.
type channel chan cq.Completion

func (ch channel) Push(batch []cq.Completion) {
	for _, c := range batch {
		c.Source.Freed.Add(c.Frees)
		ch <- c
	}
}

func (channel) Reserve() bool                 { return true }
func (channel) Lose(*cq.Source, uint64) error { return nil }
func (channel) Purge(*cq.Source)              {}
func (channel) Abandon(*cq.Source)            {}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A device of one's own, with its own memory and its own sink. One QP, connected to itself,
// WRITEs 16 packets.
func Example() {
	link := must(sim.New(nil).Attach(transport.Request{Addr: netip.MustParseAddrPort("10.0.0.1:4791")}))
	defer link.Close()
	keys := mr.NewTable(link.Seed)
	dev, pd := qp.NewDevice(link, qp.DeviceConfig{Keys: keys, MaxMTU: 1024}), keys.NewPD()

	message, target := bytes.Repeat([]byte("RDMA"), 4096), &file{data: make([]byte, 16384)}
	from := must(keys.Register(pd, message, 0))
	to := must(keys.RegisterMemory(pd, target, 0, 16384, 0x1000, mr.LocalWrite|mr.RemoteWrite))

	done := make(channel, 1)
	q := dev.NewQP(qp.Config{Type: qp.RC, PD: pd, SendCQ: done, RecvCQ: done, SendWR: 1, SendSGE: 1, Raise: func(qp.Event, error) {}})
	check(q.Connect(qp.Attr{State: qp.RTS, Access: mr.RemoteWrite, Dest: link.Addr, DestQPN: q.Num(), PathMTU: 1024}, time.Second))

	check(q.BeginSend())
	w := q.NextSend()
	w.Op, w.Signaled, w.Length, w.RemoteAddr, w.RKey = cq.OpWrite, true, 16384, to.Addr(), to.Key()
	*w.SGL.Append() = mr.SGE{Addr: from.Addr(), Length: w.Length, Key: from.Key()}
	q.EndSend(q.AddSend(w))

	fmt.Println((<-done).Status, bytes.Equal(message, target.data))
	fmt.Println(target.writes, "calls of WriteAt: one for the last packet, and one for all the others")
	// Output:
	// success true
	// 2 calls of WriteAt: one for the last packet, and one for all the others
}
