package capture

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
)

// Ladder draws the newest packets in memory, in at most so many rows:
//
//	A is 10.0.0.1:4791, B is 10.0.0.2:4791
//	        ms  A     B
//	     0.000  |--x  |  RC SEND Only qp=0x2f1 psn=0x0051d9 payload=5 ackreq [dropped]
//	    10.000  |---->|  RC SEND Only qp=0x2f1 psn=0x0051d9 payload=5 ackreq [resent]
//	    10.000  |<----|  RC Acknowledge qp=0x8a3 psn=0x0051d9 ACK msn=1
//
// A packet is marked as resent if one like it is in memory before it. From the
// third on, such packets are only counted. With no packets the result is "".
func (n *Network) Ladder(rows int) string {
	records, earlier := n.kept()
	if len(records) == 0 || rows <= 0 {
		return ""
	}
	rungs := foldRepeats(onceEach(records))
	for ; len(rungs) > rows; rungs = rungs[1:] {
		earlier += max(1, rungs[0].repeats)
	}
	posts := place(rungs, records)

	var s strings.Builder
	legend, heading := make([]string, len(posts)), ""
	for i, addr := range posts {
		legend[i] = fmt.Sprintf("%s is %v", label(i), addr)
		heading += fmt.Sprintf("%-*s", gap, label(i))
	}
	fmt.Fprintf(&s, "%s\n%10s  %s\n", strings.Join(legend, ", "), "ms", strings.TrimSpace(heading))
	if earlier > 0 {
		fmt.Fprintf(&s, "%10s  (%d earlier packets)\n", "", earlier)
	}
	for _, r := range rungs {
		ms := float64(r.at.Sub(records[0].at)) / float64(time.Millisecond)
		fmt.Fprintf(&s, "%10.3f  %s  %s\n", ms, r.draw(len(posts)), r.text)
	}
	return s.String()
}

// A rung is one row: a packet, or a run of repeats.
type rung struct {
	*record
	text     string
	repeats  int
	from, to int // posts
}

// An identity is what a packet has in common with its retransmissions.
type identity struct {
	flow                   wire.Flow
	qp                     uint32
	psn                    wire.PSN
	kind                   wire.Kind
	message                string // of the CM, or an ACK's syndrome
	dropped, damaged, copy bool
}

// original returns the identity without what faults have done.
func (id identity) original() identity {
	id.dropped, id.damaged, id.copy = false, false, false
	return id
}

func (r *record) describe() (text string, id identity) {
	id = identity{flow: r.flow, qp: r.DestQP, psn: r.PSN, kind: r.Op.Kind(), dropped: r.dropped(), damaged: r.Damage != 0, copy: r.Copy}
	text = r.String()
	var m mad.Message
	if mad.KindIn(&r.Packet.Packet) != 0 && m.Parse(r.Payload) == nil {
		text, id.psn, id.message = m.String(), wire.PSN{}, m.String()
	} else if r.Op == wire.Ack {
		id.message = r.Syndrome.String()
	}
	return text, id
}

// onceEach leaves out the arrival of each packet that a rule then dropped.
func onceEach(records []record) (once []record) {
	lost := map[identity]int{}
	for _, r := range slices.Backward(records) {
		_, id := r.describe()
		switch id = id.original(); {
		case r.fate == droppedArriving:
			lost[id]++
		case lost[id] > 0:
			lost[id]--
			continue
		}
		once = append(once, r)
	}
	slices.Reverse(once)
	return once
}

func foldRepeats(records []record) (rungs []rung) {
	seen, sent := map[identity]int{}, map[identity]int{}
	for i := range records {
		r := &records[i]
		text, id := r.describe()
		sent[id.original()]++
		if seen[id]++; seen[id] > 2 {
			if len(rungs) == 0 || rungs[len(rungs)-1].repeats == 0 {
				rungs = append(rungs, rung{})
			}
			last := &rungs[len(rungs)-1]
			last.repeats++
			last.record, last.text = r, fmt.Sprintf("(%d more repeats, up to here)", last.repeats)
			continue
		}
		if r.Copy {
			text += " [duplicated]"
		} else if sent[id.original()] > 1 && r.Op != wire.Ack {
			text += " [resent]"
		}
		if r.dropped() {
			text += " [dropped]"
		} else if r.Damage != 0 {
			text += " [corrupted]"
		}
		rungs = append(rungs, rung{record: r, text: text})
	}
	return rungs
}

// place returns the devices that the rungs join, and sets their posts. Linux and
// cards send from ports that nothing is sent to; those count as 4791.
func place(rungs []rung, all []record) (posts []netip.AddrPort) {
	listening := map[netip.AddrPort]bool{}
	for i := range all {
		listening[all[i].flow.Dst] = true
	}
	post := func(addr netip.AddrPort) int {
		if standard := netip.AddrPortFrom(addr.Addr(), wire.Port); !listening[addr] && listening[standard] {
			addr = standard
		}
		if !slices.Contains(posts, addr) {
			posts = append(posts, addr)
		}
		return slices.Index(posts, addr)
	}
	for i := range rungs {
		r := &rungs[i]
		r.from, r.to = post(r.flow.Src), post(r.flow.Dst)
	}
	return posts
}

func label(i int) string {
	if i < 26 {
		return string(rune('A' + i))
	}
	return fmt.Sprint("D", i)
}

// gap is the distance between posts.
const gap = 6

func (r *rung) draw(posts int) string {
	row := []byte(strings.Repeat("|"+strings.Repeat(" ", gap-1), posts))[:(posts-1)*gap+1]
	step, head := 1, byte('>')
	if r.to < r.from {
		step, head = -1, '<'
	}
	end := r.to*gap - step
	if r.dropped() {
		end, head = end-2*step, 'x'
	}
	switch {
	case r.repeats > 0:
		return strings.ReplaceAll(string(row), "|", ":")
	case r.from == r.to:
		row[r.from*gap] = 'o'
	default:
		for i := r.from*gap + step; i != end; i += step {
			row[i] = '-'
		}
		row[end] = head
	}
	return string(row)
}
