package link

// BatchSize is the number of packets at which a batch is full.
const BatchSize = 128

// A Batch is the packets of one transmission. Its zero value is empty.
type Batch struct {
	Packets []Packet
	scratch []byte
}

// Reset empties b, and lets go of the memory that its packets borrowed.
func (b *Batch) Reset() {
	for i := range b.Packets {
		b.Packets[i].Payload, b.Packets[i].Path = nil, nil
	}
	b.Packets, b.scratch = b.Packets[:0], b.scratch[:0]
}

// Full reports whether b should take no more payloads.
func (b *Batch) Full() bool { return len(b.Packets) >= BatchSize }

// Add appends a packet that is zero but for its path. The pointer is good until the
// next Add.
func (b *Batch) Add(path *Path) *Packet {
	b.Packets = append(b.Packets, Packet{})
	p := &b.Packets[len(b.Packets)-1]
	p.Path = path
	return p
}

// Scratch returns n bytes for payloads that cannot be borrowed. They last until Reset.
func (b *Batch) Scratch(n int) []byte {
	const least = 32 << 10
	if cap(b.scratch)-len(b.scratch) < n { // earlier payloads keep the old array
		b.scratch = make([]byte, 0, max(least, n, 2*cap(b.scratch)))
	}
	used := len(b.scratch)
	b.scratch = b.scratch[:used+n]
	return b.scratch[used:]
}
