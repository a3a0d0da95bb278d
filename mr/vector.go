package mr

// A Space is another process's memory, for which one call can make many copies. Each method returns
// how many pieces, from the first on, it has copied in full. It need not say why it stopped: the
// others are tried again through their [Memory].
type Space interface {
	ReadPieces([]Piece) int
	WritePieces([]Piece) int
}

// A Piece is one copy to or from a [Space]. Its data is not empty.
type Piece struct {
	Offset int64
	Data   []byte
	Last   bool // it ends a message, whose last bytes must land after all before them, and before all that follow
}

// A SpaceMemory is a Memory that is part of a Space, at the same offsets.
type SpaceMemory interface {
	Memory
	// Space returns a pointer, or nil if the memory is in none at present.
	Space() Space
}

// HasSpaces reports whether any region has been registered in a [SpaceMemory].
func (t *Table) HasSpaces() bool { return t.hasSpaces.Load() }

// A vector is pieces of one Space.
type vector struct {
	space  Space
	recent *Region // that of the last piece
	pieces []Piece
}

// admits reports whether r is in the vector's space, which the first region decides.
func (v *vector) admits(r *Region) bool {
	if r == v.recent {
		return true
	}
	memory, ok := r.memory.(SpaceMemory)
	if !ok {
		return false
	}
	space := memory.Space()
	if space == nil || v.space != nil && v.space != space {
		return false
	}
	v.space, v.recent = space, r
	return true
}

func (v *vector) reset() {
	clear(v.pieces)
	v.space, v.recent, v.pieces = nil, nil, v.pieces[:0]
}

func (r *Region) offsetOf(addr uint64) int64 { return int64(r.base + addr - r.addr) }

// piece returns where the byte at offset of l is, and how many of n bytes lie there. The region is nil
// unless it is an ordinary one that grants need.
func (u *User) piece(l List, offset uint32, n int, need Access) (r *Region, addr uint64, size int) {
	s, at, size := l.at(offset, n)
	return u.ordinaryOf(s, need), s.Addr + uint64(at), size
}

// A Scatter gathers the stores of many packets to one [Space], and makes them in one call. Its zero value is empty.
type Scatter struct {
	vector
	ends []int // for each packet, the number of pieces up to its end
}

// Add is [Region.Store] to come. It reports false if that must be made by itself.
func (s *Scatter) Add(r *Region, addr uint64, src []byte) bool {
	if !s.admits(r) {
		return false
	}
	s.pieces = append(s.pieces, Piece{Offset: r.offsetOf(addr), Data: src})
	return true
}

// AddList is Add for [User.Store].
func (s *Scatter) AddList(u *User, l List, offset uint32, src []byte) bool {
	for len(src) > 0 {
		r, addr, n := u.piece(l, offset, len(src), LocalWrite)
		if r == nil || !s.Add(r, addr, src[:n]) {
			return false
		}
		src, offset = src[n:], offset+uint32(n)
	}
	return true
}

// EndPacket says that all of a packet's stores have been added, and whether it ends its message.
func (s *Scatter) EndPacket(last bool) {
	n := len(s.pieces)
	if last && n > 0 {
		s.pieces[n-1].Last = true
	}
	s.ends = append(s.ends, n)
}

// Store makes the stores of the packets that have ended, and empties s. It returns how many
// packets, from the first on, have been stored in full.
func (s *Scatter) Store() (packets int) {
	done := 0
	if n := len(s.ends); n > 0 && s.ends[n-1] > 0 {
		done = s.space.WritePieces(s.pieces[:s.ends[n-1]])
	}
	for packets < len(s.ends) && s.ends[packets] <= done {
		packets++
	}
	s.reset()
	s.ends = s.ends[:0]
	return packets
}

// A Gather reads the payloads of many packets from one [Space] in one call. It is then the [Scratch] of
// the fetches that follow, which check their keys as always, and take its bytes if they come in the
// same order. Nothing may be stored to the memory between Begin and End.
type Gather struct {
	vector
	out  Scratch
	next int // the first piece that has not been fetched to its end
}

// Begin has g keep its bytes in out.
func (g *Gather) Begin(out Scratch) { g.out = out }

// Add asks for n bytes at addr, which have been checked. It reports false if they must be read by themselves.
func (g *Gather) Add(r *Region, addr uint64, n int) bool {
	if !g.admits(r) {
		return false
	}
	g.pieces = append(g.pieces, Piece{Offset: r.offsetOf(addr), Data: g.out.Scratch(n)})
	return true
}

// AddList is Add for n bytes of l from offset on.
func (g *Gather) AddList(u *User, l List, offset uint32, n int) bool {
	for n > 0 {
		r, addr, size := u.piece(l, offset, n, 0)
		if r == nil || !g.Add(r, addr, size) {
			return false
		}
		n, offset = n-size, offset+uint32(size)
	}
	return true
}

// Load reads what has been asked for.
func (g *Gather) Load() {
	if len(g.pieces) > 0 {
		done := g.space.ReadPieces(g.pieces)
		clear(g.pieces[done:])
		g.pieces = g.pieces[:done]
	}
}

// Scratch implements [Scratch].
func (g *Gather) Scratch(n int) []byte { return g.out.Scratch(n) }

// End empties g. The bytes that have been fetched last as long as their Scratch.
func (g *Gather) End() {
	g.reset()
	g.out, g.next = nil, 0
}

// gathered returns between least and most bytes from addr on if scratch has them next, and else nil.
func (r *Region) gathered(addr uint64, least, most int, scratch Scratch) []byte {
	g, ok := scratch.(*Gather)
	if !ok || g.next == len(g.pieces) || !g.admits(r) {
		return nil
	}
	p := &g.pieces[g.next]
	if p.Offset != r.offsetOf(addr) || len(p.Data) < least {
		return nil
	}
	b := p.Data[:min(most, len(p.Data))]
	p.Offset, p.Data = p.Offset+int64(len(b)), p.Data[len(b):]
	if len(p.Data) == 0 {
		g.next++
	}
	return b
}
