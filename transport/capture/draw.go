package capture

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/transport/wire"
)

// Draw writes to w the diagram of [Network.Ladder] for the RoCE packets in file, or
// a line to say that there are none. The file is pcap or pcapng, gzipped or not, of
// Ethernet, Linux's "any", loopback or raw IP. On ports other than 4791, packets are
// known by their ICRC or their headers. If the file is cut off or damaged, Draw draws
// the packets before that, and then fails.
func Draw(w io.Writer, file io.Reader) error {
	if w == nil || file == nil {
		return errs.Invalid.Errorf("capture: the writer w or the reader file is nil")
	}
	s := &sieve{
		file: io.LimitedReader{R: file, N: math.MaxInt64}, seed: maphash.MakeSeed(),
		flows: map[wire.Flow]bool{}, sightings: map[sighting]int{},
	}
	err := readFrames(&s.file, s.take)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file is cut off")
	}
	if err != nil && s.frames > 0 {
		err = fmt.Errorf("after %s: %w", count(s.frames, "packet"), err)
	}
	if err == nil {
		err = s.unreadable
	}
	s.sightings = nil // drawing needs the room
	out := bufio.NewWriter(w)
	if slices.ContainsFunc(s.records, func(r record) bool { return r.dropped() }) {
		markArrivals(s.records)
	}
	if len(s.records) > 0 {
		drawLadder(out, s.records, nil, 0, math.MaxInt)
	} else if err == nil {
		fmt.Fprintf(out, "no RoCE packets among %s\n", count(s.frames, "packet"))
	}
	if s.echoes > 0 {
		fmt.Fprintf(out, "(left out: %s seen again on another interface)\n", count(s.echoes, "packet"))
	}
	if s.cut > 0 {
		fmt.Fprintf(out, "(left out: %s cut too short to tell; use a larger snap length)\n", count(s.cut, "packet"))
	}
	return cmp.Or(out.Flush(), err)
}

// A sieve keeps the RoCE packets of a file.
type sieve struct {
	file                io.LimitedReader // only to count the bytes
	records             []record
	flows               map[wire.Flow]bool // that have carried RoCE
	seed                maphash.Seed
	sightings           map[sighting]int
	frames, echoes, cut int
	unreadable          error // a link type
}

// A sighting is a datagram at one place on its way. Without a place, it stands for
// whichever has seen the datagram most often.
type sighting struct {
	wire.Flow
	id             uint16
	headers, place uint64 // hashed
}

func (s *sieve) take(f *frame) error {
	// Packets differ by more than 4 bytes, if only in time, however well they are packed.
	if read := math.MaxInt64 - s.file.N; int64(len(s.records)+s.echoes) > 1<<16+read/4 {
		return errors.New("the file unpacks to implausibly many packets: gunzip it to see them all")
	}
	s.frames++
	var d datagram
	header, ip, err := f.split()
	if err == nil {
		d, err = datagramIn(ip)
	}
	switch {
	case err == nil:
		s.sift(f, header, d)
	case errors.Is(err, errCut):
		s.cut++
	case errors.Is(err, errLink) && s.unreadable == nil:
		s.unreadable = fmt.Errorf("%w %d: only Ethernet, Linux cooked, loopback and raw IP can be read", err, f.on.linkType)
	}
	return nil
}

func (s *sieve) sift(f *frame, linkHeader []byte, d datagram) {
	for size, first := d.segmentSize(), true; first || d.size > 0; first = false {
		packet := d.next(size)
		r, likely := packet.decode()
		if !likely && d.Dst.Port() != wire.Port && !s.flows[d.Flow] {
			if len(packet.data) < min(packet.size, bthSize) {
				s.cut++
			}
			return
		}
		s.flows[d.Flow], r.at = true, f.at
		if f.on.dropped {
			r.fate = droppedLeaving
		} else if s.isEcho(f, linkHeader, &packet) {
			s.echoes++
			continue
		}
		if len(f.comment) > 0 && first {
			r.comment = fmt.Sprintf("%.200q", f.comment)
		}
		s.records = append(s.records, r)
	}
}

// isEcho tells a packet that crosses several interfaces, such as a VLAN and its
// parent, from one that is resent: that passes the same place again.
func (s *sieve) isEcho(f *frame, linkHeader []byte, d *datagram) bool {
	anywhere := sighting{Flow: d.Flow, id: d.id, headers: maphash.Bytes(s.seed, d.data[:min(len(d.data), bthSize)])}
	here := anywhere
	here.place = maphash.Bytes(s.seed, linkHeader) + uint64(f.on.index)
	s.sightings[here]++
	if s.sightings[here] <= s.sightings[anywhere] {
		return true
	}
	s.sightings[anywhere]++
	return false
}

// markArrivals finds the packets that were dropped on arrival, which a file has twice.
// It does not say which they are, but a resend follows a timeout or an answer.
func markArrivals(records []record) {
	const soonerThanATimeout = time.Millisecond
	carriedAt, lastFrom := map[identity]int{}, map[netip.AddrPort]int{} // positions, from 1
	for i := range records {
		r := &records[i]
		_, id := r.describe()
		id = id.original()
		if !r.dropped() {
			carriedAt[id] = i + 1
		} else if twin := carriedAt[id]; twin > lastFrom[r.path.Dst] && r.at.Sub(records[twin-1].at) < soonerThanATimeout {
			r.fate = droppedArriving
			delete(carriedAt, id)
		}
		lastFrom[r.path.Src] = i + 1
	}
}
