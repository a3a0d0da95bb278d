package capture

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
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
// Devices stand in the order opened, and then those from elsewhere. An arrow says
// that the packet was on the wire, not that anything took it. A packet is marked as
// resent if one like it is in memory before it. From the third on, such packets are
// only counted. With more than 26 devices a row names its two in place of the arrow.
// With no packets or no rows the result is "". It is for people, and its form may change.
func (n *Network) Ladder(rows int) string {
	if n == nil || rows <= 0 {
		return ""
	}
	records, earlier := n.kept()
	if len(records) == 0 {
		return ""
	}
	n.mu.Lock()
	opened := maps.Clone(n.opened)
	n.mu.Unlock()
	var s strings.Builder
	drawLadder(&s, records, opened, earlier, rows)
	return s.String()
}

// drawLadder needs at least one record. It leaves errors for w to remember.
func drawLadder(w io.Writer, records []record, opened map[netip.AddrPort]int, earlier, rows int) {
	rungs := foldRepeats(onceEach(records))
	for ; len(rungs) > rows; rungs = rungs[1:] {
		earlier += max(1, rungs[0].repeats)
	}
	posts := place(rungs, records, opened)

	legend, heading := make([]string, len(posts)), make([]string, len(posts))
	for i, addr := range posts {
		legend[i] = fmt.Sprintf("%s is %v", label(i), addr)
		heading[i] = fmt.Sprintf("%-*s", gap, label(i))
	}
	separator := ", "
	if len(posts) > maxPosts {
		separator, heading = "\n", []string{fmt.Sprintf(byName, "from", "", "to")}
	}
	fmt.Fprintf(w, "%s\n%10s  %s\n", strings.Join(legend, separator), "ms", strings.TrimSpace(strings.Join(heading, "")))
	if earlier > 0 {
		fmt.Fprintf(w, "%10s  (%s)\n", "", count(earlier, "earlier packet"))
	}
	for _, r := range rungs {
		ms := float64(r.at.Sub(records[0].at)) / float64(time.Millisecond)
		fmt.Fprintf(w, "%10.3f  %s  %s\n", ms, r.draw(len(posts)), r.text)
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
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
	qp, srcQP              uint32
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
	id = identity{flow: r.path.Flow, qp: r.DestQP, srcQP: r.SrcQP, psn: r.PSN, kind: r.Op.Kind(), dropped: r.dropped(), damaged: r.Damage != 0, copy: r.Copy}
	text = r.String()
	var m mad.Message
	if mad.KindIn(&r.Packet.Packet) != 0 && m.Parse(r.Payload) == nil {
		text, id.psn, id.message = m.String(), wire.PSN{}, m.String()
	} else if r.Op == wire.Ack {
		id.message = r.Syndrome.String()
	}
	return cmp.Or(r.instead, text), id
}

// onceEach leaves out the arrival of each packet that a rule then dropped.
func onceEach(records []record) (once []record) {
	if !slices.ContainsFunc(records, func(r record) bool { return r.fate == droppedArriving }) {
		return records
	}
	lost := map[identity]int{}
	for _, r := range slices.Backward(records) {
		_, id := r.describe()
		id = id.original()
		switch {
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
		seen[id]++
		if seen[id] > 2 && !r.headless && r.comment == "" {
			if len(rungs) == 0 || rungs[len(rungs)-1].repeats == 0 {
				rungs = append(rungs, rung{})
			}
			last := &rungs[len(rungs)-1]
			last.repeats++
			last.record, last.text = r, fmt.Sprintf("(%s, up to here)", count(last.repeats, "more repeat"))
			continue
		}
		if r.Copy {
			text += " [duplicated]"
		} else if sent[id.original()] > 1 && !r.headless && r.Op != wire.Ack && r.Op != wire.CNP {
			text += " [resent]"
		}
		if r.dropped() {
			text += " [dropped]"
		} else if r.Damage != 0 {
			text += " [corrupted]"
		}
		if r.comment != "" {
			text += " " + r.comment
		}
		rungs = append(rungs, rung{record: r, text: text})
	}
	return rungs
}

// place returns the devices that the rungs join, and sets their posts. Linux and
// cards send from ports that nothing is sent to; those count as 4791.
func place(rungs []rung, all []record, opened map[netip.AddrPort]int) (posts []netip.AddrPort) {
	listening := map[netip.AddrPort]bool{}
	for i := range all {
		listening[all[i].path.Dst] = true
	}
	device := func(addr netip.AddrPort) netip.AddrPort {
		if standard := netip.AddrPortFrom(addr.Addr(), wire.Port); opened[addr] == 0 && !listening[addr] && listening[standard] {
			return standard
		}
		return addr
	}
	index := map[netip.AddrPort]int{}
	for _, r := range rungs {
		index[device(r.path.Src)], index[device(r.path.Dst)] = 0, 0
	}
	rank := func(addr netip.AddrPort) int { return cmp.Or(opened[addr], math.MaxInt) }
	posts = slices.SortedFunc(maps.Keys(index), func(a, b netip.AddrPort) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Compare(b)) })
	for i, addr := range posts {
		index[addr] = i
	}
	for i := range rungs {
		r := &rungs[i]
		r.from, r.to = index[device(r.path.Src)], index[device(r.path.Dst)]
	}
	return posts
}

func label(i int) string {
	if i < 26 {
		return string(rune('A' + i))
	}
	return fmt.Sprint("D", i)
}

const (
	gap      = 6  // between posts
	maxPosts = 26 // beyond which rows would be unreadable, and their total size quadratic
	byName   = "%-6s %2s %-6s"
)

func (r *rung) draw(posts int) string {
	if posts > maxPosts && r.repeats > 0 {
		return fmt.Sprintf(byName, ":", "", ":")
	} else if posts > maxPosts {
		return fmt.Sprintf(byName, label(r.from), "->", label(r.to))
	}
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
