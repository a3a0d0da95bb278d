package measure

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

var threeConnections = Spec{Test: "connect", Net: Sim, Size: 200, Conns: 3, Type: "uc", Iters: 10}

// withDialer calls f as the client of three connections to come, in virtual time.
func withDialer(t *testing.T, f func(*dialer) (Result, error)) (r Result, err error) {
	synctest.Test(t, func(t *testing.T) {
		client, server, closeBoth := newPair(t, threeConnections)
		defer closeBoth()
		r, err = runPair(client, server, func() (Result, error) {
			d := &dialer{host: openHost(client), server: client.swap(Address{}).Listener}
			require.NoError(t, d.err)
			return f(d)
		})
	})
	return r, err
}

// onceConnected calls f in place of the transfer and the disconnects, and returns the server's report.
func onceConnected(t *testing.T, f func(*dialer) error) (server HostReport, err error) {
	_, err = withDialer(t, func(d *dialer) (Result, error) {
		receiveReport := func(uint64) error {
			d.Receive(&server)
			return d.err
		}
		d.round(newMeter(d.env), time.Minute, work{verify: receiveReport, run: func(m *meter) error {
			m.count(1)
			require.NoError(t, d.connect())
			return f(d)
		}})
		return Result{}, d.err
	})
	return server, err
}

func TestFailedConnectsAreCounted(t *testing.T) {
	r, err := withDialer(t, func(d *dialer) (Result, error) {
		d.server.Port++
		r := d.measure(threeConnections)
		return r, d.err
	})
	require.NoError(t, err)
	assert.EqualValues(t, 3, r.Figures["failed"])
	assert.Contains(t, r.FirstFailure, "rejected")
}

func TestMissingMessagesAreCounted(t *testing.T) {
	r, err := withDialer(t, func(d *dialer) (_ Result, err error) {
		// With an SRQ that is never filled, the client's QPs drop every echo.
		d.srq, err = d.pd.CreateSRQ(verbs.SRQConfig{MaxWR: 1})
		if err != nil {
			return Result{}, err
		}
		r := d.measure(threeConnections)
		return r, d.err
	})
	require.NoError(t, err)
	assert.EqualValues(t, 30, r.Server.Received)
	assert.Subset(t, r.Figures, Figures{"missing": 30, "failed": 30})
}

func TestFailedDisconnectsAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server, closeBoth := newPair(t, threeConnections)
		defer closeBoth()
		d, a := &dialer{host: openHost(client)}, &acceptor{host: openHost(server)}
		require.NoError(t, errors.Join(d.err, a.err))
		var err error
		a.listener, err = cm.Listen(a.dev, 0, &cm.ListenConfig{Type: verbs.UC})
		require.NoError(t, err)
		a.spawn(func() error { return repeat(a.ctx, a.accept) })
		d.server, d.keepAlive = a.listener.Addr(), func() {}
		require.NoError(t, d.connect())
		synctest.Wait()
		require.NoError(t, a.conns[1].conn.Disconnect(d.ctx))
		require.NoError(t, d.disconnect())
		assert.EqualValues(t, 1, d.failed)
	})
}

func TestLeftoversAreCounted(t *testing.T) {
	r, err := onceConnected(t, func(d *dialer) error {
		for range 100 {
			go func() { <-d.ctx.Done() }()
		}
		return d.conns[0].conn.Disconnect(d.ctx)
	})
	require.NoError(t, err)
	assert.Equal(t, 2, r.Left.QPs)
	assert.EqualValues(t, 2, r.Left.IDs)
	assert.InDelta(t, 100, r.Left.Goroutines, 10, "those of earlier tests may still be exiting")
}

func TestConnectCatchesWrongData(t *testing.T) {
	for want, tamper := range map[string]func(d *dialer) error{
		"byte 199 of 200": func(d *dialer) error {
			d.buffer(0)[199] ^= 1
			return d.postSend(0, 0)
		},
		"message 0 arrived on connection 1": func(d *dialer) error {
			d.conns[0].qp = d.conns[1].qp
			return d.postSend(0, 0)
		},
		"message 0 arrived after message 0": func(d *dialer) error {
			if err := d.postSend(0, 0); err != nil {
				return err
			}
			return d.postSend(0, 0)
		},
	} {
		_, err := onceConnected(t, func(d *dialer) error {
			pattern(0).Fill(d.buffer(0), 0)
			require.NoError(t, tamper(d))
			<-d.ctx.Done()
			return nil
		})
		assert.ErrorIs(t, err, errWrongData)
		assert.ErrorContains(t, err, want)
	}
}
