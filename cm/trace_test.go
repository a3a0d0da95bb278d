package cm_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs/verbstest"
)

func TestTrace(t *testing.T) {
	var log bytes.Buffer
	opts := rc
	opts.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	virtually(t, opts, func(t *testing.T, l *lab) {
		l.lose(fault.RTU, 1)
		result := l.dial(t.Context(), l.client.QP, nil)
		time.Sleep(3 * time.Second)
		server := must(l.next().Accept(l.server.QP, nil))
		require.NoError(t, server.Established(t.Context()))
		require.NoError(t, (<-result).conn.Disconnect(t.Context()))
		require.NoError(t, server.Close())

		result = l.dial(t.Context(), l.client.Sibling().QP, nil)
		require.NoError(t, l.next().Reject(nil))
		<-result
		_, err := cm.Connect(t.Context(), l.client.Sibling().QP, cm.Addr{Device: l.server.Dev.Addr(), Port: 1}, nil)
		require.Error(t, err)
	})

	// Each ID becomes a letter, in the order in which the client and then the server show them.
	letters, got := map[string]string{"0": "0"}, ""
	for _, device := range []string{"10.0.0.1", "10.0.0.2"} {
		for _, m := range regexp.MustCompile(`msg=(icm_\w+) device=`+device+`:4791 (.*)`).FindAllStringSubmatch(log.String(), -1) {
			got += m[1] + " " + regexp.MustCompile(`\d+`).ReplaceAllStringFunc(m[2], func(id string) string {
				if letters[id] == "" {
					letters[id] = fmt.Sprintf("%c", 'a'+len(letters)-1)
				}
				return letters[id]
			}) + "\n"
		}
	}
	assert.Equal(t, strings.TrimLeft(`
icm_send_req local_id=a remote_id=0 state=IDLE lap_state=LAP_UNINIT
icm_send_rtu local_id=a remote_id=b state=REP_RCVD lap_state=LAP_UNINIT
icm_send_dup_rep local_id=a remote_id=b state=ESTABLISHED lap_state=LAP_UNINIT
icm_send_dreq local_id=a remote_id=b state=ESTABLISHED lap_state=LAP_UNINIT
icm_send_req local_id=c remote_id=0 state=IDLE lap_state=LAP_UNINIT
icm_send_req local_id=d remote_id=0 state=IDLE lap_state=LAP_UNINIT
icm_send_mra local_id=b remote_id=a state=REQ_RCVD lap_state=LAP_UNINIT
icm_send_dup_req local_id=b remote_id=a state=MRA_REQ_SENT lap_state=LAP_UNINIT
icm_send_rep local_id=b remote_id=a state=MRA_REQ_SENT lap_state=LAP_UNINIT
icm_send_drep local_id=b remote_id=a state=TIMEWAIT lap_state=LAP_UNINIT
icm_dreq_skipped local_id=b remote_id=a state=TIMEWAIT lap_state=LAP_UNINIT
icm_send_rej local_id=e remote_id=c state=REQ_RCVD reason=CONSUMER_DEFINED
icm_no_listener_err local_id=0 remote_id=d state=IDLE lap_state=LAP_UNINIT
icm_issue_rej local_id=d remote_id=0
`, "\n"), got)
}

// A gatedWriter blocks until it is closed.
type gatedWriter chan struct{}

func (w gatedWriter) Write(b []byte) (int, error) {
	<-w
	return len(b), nil
}

func TestSlowLoggerDoesNotOutlastTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(gatedWriter)
		defer close(gate)
		logger := slog.New(slog.NewTextHandler(gate, &slog.HandlerOptions{Level: slog.LevelDebug}))
		e := verbstest.NewNet(t, &verbstest.Config{Logger: logger}).NewEnd()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		requireRejected(t, second(cm.Connect(ctx, e.QP, cm.Addr{Device: e.Dev.Addr(), Port: 1}, nil)), cm.ReasonNoListener)
		assert.Equal(t, time.Second, time.Since(start))
	})
}
