//go:build interop && linux

package interop

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// Each of these tools sends 16 zeros, the client first, and then both disconnect.
func TestRdmaClientAndServer(t *testing.T) {
	bothRoles(t, families, func(t *testing.T, f family, r role) {
		s, port, zeros := openCM(t, f), newCMPort(), make([]byte, 16)
		qp := s.newQP(verbs.RC, 1, 2*len(zeros))
		var conn *cm.Conn
		var wait func() string
		if r == client {
			wait = startListener(t, port, "rdma_server", "-s", f.guest.String(), "-p", fmt.Sprint(port))
			conn = s.connect(qp, port, nil)
			s.post(qp, zeros)
			assert.Equal(t, zeros, s.receive())
		} else {
			l := s.listen(port, verbs.RC)
			wait = start(t, inGuest(s.ctx, "rdma_client", "-s", f.host.String(), "-p", fmt.Sprint(port)), "")
			conn = s.accept(l, qp, nil)
			assert.Equal(t, zeros, s.receive())
			s.post(qp, zeros)
		}
		s.next(s.sends)
		s.requireDisconnected(conn)
		assert.Contains(t, wait(), ": end 0")
	})
}

// The server sends on every connection, the client answers, and the server
// disconnects. The tool neither sets nor reads the bytes.
func TestUcmatose(t *testing.T) {
	const connections, count, size = 100, 10, 200
	bothRoles(t, []family{ipv4}, func(t *testing.T, f family, r role) {
		s, port := openCM(t, f), newCMPort()
		args := []string{"ucmatose", "-c", fmt.Sprint(connections), "-C", fmt.Sprint(count), "-S", fmt.Sprint(size), "-p", fmt.Sprint(port)}
		qps, conns, want := make([]*verbs.QP, connections), make([]*cm.Conn, connections), map[verbs.QPN]int{}
		for i := range qps {
			qps[i] = s.newQP(verbs.RC, count, 2*size)
			want[qps[i].QPN()] = count
		}
		send := func() {
			for _, qp := range qps {
				for range count {
					s.post(qp, make([]byte, size))
				}
			}
			for range connections * count {
				s.next(s.sends)
			}
		}
		receive := func() {
			got := map[verbs.QPN]int{}
			for range connections * count {
				wc := s.next(s.receives)
				require.EqualValues(t, size, wc.ByteLen)
				got[wc.QPN]++
			}
			require.Equal(t, want, got)
		}

		var wait func() string
		if r == client {
			wait = startListener(t, port, append(args, "-b", f.guest.String())...)
			errs := make(chan error, connections)
			for i, qp := range qps { // all at once, as the tool does
				go func() {
					var err error
					conns[i], err = cm.Connect(s.ctx, qp, s.guest(port), nil)
					errs <- err
				}()
			}
			for range qps {
				require.NoError(t, <-errs)
			}
			receive()
			send()
			for _, conn := range conns {
				s.requireDisconnected(conn)
			}
		} else {
			l := s.listen(port, verbs.RC)
			wait = start(t, inGuest(s.ctx, append(args, "-s", f.host.String())...), "")
			for i, qp := range qps {
				conns[i] = s.accept(l, qp, nil)
			}
			send()
			receive()
			for _, conn := range conns {
				require.NoError(t, conn.Disconnect(s.ctx))
			}
		}
		out := wait()
		assert.Contains(t, out, "data transfers complete")
		assert.Contains(t, out, "return status 0")
	})
}

// The client sends with its QPN as the immediate value, and the server answers as
// often. The server sends from the start of the buffer into which it has received,
// so its answer is the header area and then the first bytes of the last datagram.
func TestUdaddy(t *testing.T) {
	const port, count, size = 7174, 10, 200 // the port cannot be changed
	bothRoles(t, families, func(t *testing.T, f family, r role) {
		s := openCM(t, f)
		args := []string{"udaddy", "-C", fmt.Sprint(count), "-S", fmt.Sprint(size)}
		qp, message := s.newQP(verbs.UD, count, verbs.GRHSize+2*size), []byte(printable(size, 0))
		send := func(to verbs.Dest) {
			for range count {
				require.NoError(t, qp.PostSend(verbs.SendWR{Op: verbs.OpSendImm, Imm: uint32(qp.QPN()), SGL: []verbs.SGE{{Data: message}}, To: to}))
				s.next(s.sends)
			}
		}
		receive := func() (from verbs.Dest, payload []byte) {
			wc := s.next(s.receives)
			require.EqualValues(t, verbs.GRHSize+size, wc.ByteLen)
			require.EqualValues(t, wc.From.QPN, wc.Imm)
			require.Equal(t, f.guest, wc.From.Addr.Addr())
			return wc.From, s.inboxes[wc.ID][verbs.GRHSize:wc.ByteLen]
		}

		var wait func() string
		if r == client {
			wait = startListener(t, port, append(args, "-b", f.guest.String())...)
			to, _, err := cm.Resolve(s.ctx, qp, s.guest(port), nil)
			require.NoError(t, err)
			assert.Equal(t, cm.QKey, to.QKey)
			send(to)
			for range count {
				from, payload := receive()
				assert.Equal(t, to.QPN, from.QPN)
				assert.Equal(t, message[:size-verbs.GRHSize], payload[verbs.GRHSize:])
			}
		} else {
			l := s.listen(port, verbs.UD)
			wait = start(t, inGuest(s.ctx, append(args, "-s", f.host.String())...), "")
			require.NoError(t, s.request(l).Answer(qp, nil))
			var from verbs.Dest
			for range count {
				from, _ = receive()
			}
			send(from)
		}
		assert.Contains(t, wait(), "data transfers complete")
	})
}
