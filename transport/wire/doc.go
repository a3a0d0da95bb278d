// Package wire encodes and decodes RoCEv2: the InfiniBand transport headers
// that follow a UDP header, and the invariant CRC (ICRC) that ends them. Programs
// that only use verbs do not need it. It is the language of verbstest.Peer, of
// fault.Match.Func and of package capture's layers.
//
// A datagram is built with [Packet.Append] and [Flow.Seal], and taken apart
// with [Flow.Verify] and [Packet.Parse]. None of the four allocates, given room, or
// blocks. The package knows nothing of queue pairs.
//
// Later releases may know more opcodes, and give [Packet] fields for them.
package wire
