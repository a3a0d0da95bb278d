// Package rsocket gives ordinary socket programs a net.Conn and a net.Listener
// that run over RDMA. It speaks the stream protocol of Linux's rsockets, so the
// other end can be a program under librspreload.so.
//
//	l, err := rsocket.ListenAddr("tcp", ":8080")
//	err = http.Serve(l, handler)
//
//	c, err := rsocket.DialAddr("tcp", "192.0.2.1:8080")
//
// [Listen] and [Dial] take a device and options too.
//
// The port in an address is the connection manager's. A device on another UDP port
// than 4791 has that port in the address's zone, as in "192.0.2.1%25udp5000:8080".
// [Dial] takes this form, and so does a URL.
//
// A connection's buffers start at 256 KiB, and grow to 2 MiB for bulk transfers unless
// [Config] gives their sizes.
//
// # Errors
//
// Errors other than io.EOF are of type *net.OpError, and with errors.Is match
// what TCP's would: net.ErrClosed, os.ErrDeadlineExceeded, and syscall's
// ECONNREFUSED, ECONNRESET, EPIPE and ETIMEDOUT. Read returns io.EOF only if the
// peer has said that its stream is complete. A bad argument matches verbs.ErrInvalid.
//
// # Before the program exits
//
// The bytes of a Write have left the process when it returns. Closing a connection
// or its device also waits for their acknowledgement, and so repairs loss. Only
// [Conn.Close] and [Conn.CloseWrite] give the peer io.EOF.
//
// docs/sockets.md has the protocol's details.
package rsocket
