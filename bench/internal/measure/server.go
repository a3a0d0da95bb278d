package measure

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"sync"

	"github.com/goroce/goroce/transport/sim"
)

// reachServer asks for the server of e's spec, if that has one.
func (r *Runner) reachServer(e *env) error {
	switch {
	case e.Spec.Net == "":
		return nil
	case e.Spec.Net == Sim:
		e.attachServer(serveInProcess(e))
	case r.Remote == "":
		e.shmName = rand.Text()
		server, err := startChild(orders{Profiles: r.Profiles.forNextServer(), ShmName: e.shmName})
		if err != nil {
			return err
		}
		e.attachServer(server)
	default:
		e.record(r.dial(e))
	}
	e.Send(e.Spec)
	return e.err
}

func (e *env) attachServer(conn io.ReadWriteCloser) {
	e.hangUp = sync.OnceValue(conn.Close)
	context.AfterFunc(e.ctx, func() { _ = e.hangUp() }) // ends a write to a server that has stalled
	e.attach(conn, conn)
}

// serve is the server of the test that the client asks for, until that goes or something fails.
func (e *env) serve() error {
	e.isServer = true
	if e.peerHost.IsValid() {
		e.admit()
	} else {
		e.Receive(&e.Spec)
	}
	e.try(e.confine)
	_, _ = e.Run() // the client has the result, and e the error
	e.Receive(nil) // waits for the client to hang up
	return e.err
}

// serveInProcess returns the way to a server on the client's fabric, which is closed with the client.
func serveInProcess(client *env) io.ReadWriteCloser {
	client.fabric = &fabric{Network: sim.New(nil)}
	e := newEnv(client.ctx, Spec{})
	e.abort, e.fabric = client.abort, client.fabric
	near, far := net.Pipe()
	e.attach(far, far)
	var serving sync.WaitGroup
	serving.Go(func() { e.abort(e.serve()) })
	client.onClose(func() error {
		serving.Wait()
		return e.Close()
	})
	return near
}
