package cm

import (
	"net/netip"

	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/mad"
)

// verdicts is the final answers to the newest requests that are over. A late copy
// of one gets the same answer, where Linux would show it to the program again.
type verdicts struct {
	answers map[question]*mad.Message
	order   fifo.Queue[question]
}

type question struct {
	remote
	tid uint64
}

// mostVerdicts keeps them within 2 MiB.
const mostVerdicts = 4096

// add keeps answer, unless its request has one already.
func (v *verdicts) add(to netip.AddrPort, answer mad.Message) {
	q := question{remote{to, answer.RemoteID}, answer.TID}
	switch {
	case v.answers == nil:
		v.answers = map[question]*mad.Message{}
	case v.answers[q] != nil:
		return
	case v.order.Len() == mostVerdicts:
		delete(v.answers, v.order.Pop())
	}
	v.answers[q] = &answer
	v.order.Push(q)
}

func (v *verdicts) find(from netip.AddrPort, request *mad.Message) *mad.Message {
	return v.answers[question{remote{from, request.LocalID}, request.TID}]
}
