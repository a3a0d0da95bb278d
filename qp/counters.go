package qp

import (
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
)

// counters is a QP's share of its device's. Most QPs never meet the rare ones.
type counters struct {
	common [stats.Common]uint64
	rare   map[stats.Counter]uint64
}

// countCommon is count for one below stats.Common.
func (q *QP) countCommon(c stats.Counter) {
	q.dev.counters.Traffic[c]++
	q.counters.common[c]++
}

// count adds one to a rare counter of the QP and of its device.
func (q *QP) count(c stats.Counter) {
	q.dev.counters.Inc(c)
	if q.counters.rare == nil {
		q.counters.rare = map[stats.Counter]uint64{}
	}
	q.counters.rare[c]++
}

// onReceived counts a packet, as the engine does for the device.
func (q *QP) onReceived(p *link.Packet) {
	q.counters.common[stats.ReceivedPackets]++
	q.counters.common[stats.ReceivedBytes] += uint64(len(p.Payload))
}

// onSent follows a turn of the QP's, which has added those packets.
func (q *QP) onSent(packets []link.Packet) {
	q.counters.common[stats.SentBytes] += uint64(payloadBytes(packets))
	if q.limited {
		q.spendAllowance(packets)
	}
}

func payloadBytes(packets []link.Packet) (n int) {
	for i := range packets {
		n += len(packets[i].Payload)
	}
	return n
}

// Counters returns the QP's counters by name. Those of rare events are missing while they are zero.
func (q *QP) Counters() map[string]uint64 {
	all := map[string]uint64{}
	q.dev.link.Inspect(func() {
		for c, n := range q.counters.common {
			all[stats.Counter(c).String()] = n
		}
		for c, n := range q.counters.rare {
			all[c.String()] = n
		}
	})
	return all
}
