package measure

import (
	"io"
	"net"
	"runtime"
	"sync"

	"github.com/goroce/goroce/bench/internal/spec"
	"github.com/goroce/goroce/transport/sim"
)

// serve is the server of the test that the client asks for, until that goes or something fails.
func (e *Env) serve() (err error) {
	e.IsServer = true
	if e.PeerHost.IsValid() {
		err = admit(e)
	} else {
		err = e.Receive(&e.Spec)
	}
	if err != nil {
		return err
	}
	if e.Spec.Procs > 0 {
		runtime.GOMAXPROCS(e.Spec.Procs)
	}
	if _, err := e.Run(); err != nil {
		return err
	}
	return e.Receive(nil) // waits for the client to hang up
}

// serveInProcess returns the way to a server on the client's fabric, which is closed with the client.
func serveInProcess(client *Env) io.ReadWriteCloser {
	client.Fabric = &Fabric{Network: sim.New(nil)}
	e := NewEnv(client.Ctx, spec.Spec{})
	e.Abort, e.Fabric = client.Abort, client.Fabric
	near, far := net.Pipe()
	e.Attach(far, far)
	var serving sync.WaitGroup
	serving.Go(func() { e.Abort(e.serve()) })
	client.OnClose(func() error {
		serving.Wait()
		return e.Close()
	})
	return near
}
