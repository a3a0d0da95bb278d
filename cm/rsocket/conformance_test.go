package rsocket_test

import (
	"bytes"
	"flag"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/goroce/goroce/internal/rig"
)

func TestNettest(t *testing.T) {
	withAndWithoutLoss(t, func(t *testing.T, n rig.Net) {
		s := newSite(t, n, nil)
		nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
			c1, err = s.dial()
			if err == nil {
				c2, err = s.l.Accept()
			}
			return c1, c2, func() { _, _ = c1.Close(), c2.Close() }, err // some tests close them
		})
	})
}

func TestHTTP(t *testing.T) {
	for _, proto := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(proto[5:], func(t *testing.T) {
			withAndWithoutLoss(t, func(t *testing.T, n rig.Net) { testHTTP(t, newSite(t, n, nil), proto) })
		})
	}
}

func testHTTP(t *testing.T, s *site, proto string) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		_, err = w.Write(body)
		assert.NoError(t, err)
	}
	server := &httptest.Server{Listener: s.l, Config: &http.Server{Handler: http.HandlerFunc(echo)}, EnableHTTP2: true}
	if proto == "HTTP/2.0" {
		server.StartTLS()
	} else {
		server.Start()
	}
	defer server.Close()
	client := server.Client()
	transport := client.Transport.(*http.Transport)
	transport.DialContext = s.dialer.DialContext
	if tls := transport.TLSClientConfig; tls != nil {
		tls.ServerName = "example.com" // which httptest's certificate has
	}

	post := func(size int, seed uint64) {
		body := random(size, seed)
		resp, err := client.Post(server.URL, "application/octet-stream", bytes.NewReader(body))
		if !assert.NoError(t, err) {
			return
		}
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		assert.NoError(t, err)
		assert.Equal(t, proto, resp.Proto)
		assert.True(t, bytes.Equal(body, got), "the echo of %d bytes differs", size)
	}
	post(1, 0) // HTTP/2 then shares this connection, and abandons no handshake
	var wg sync.WaitGroup
	for seed := range uint64(4) {
		wg.Go(func() {
			for _, size := range []int{0, 100, 70 * kib, 600 * kib, 1} {
				post(size, seed)
			}
		})
	}
	wg.Wait()
}

func TestLongCopy(t *testing.T) {
	size := int64(1 << 30)
	if testing.Short() || raceEnabled {
		size = 32 << 20
	}
	inRealTime(t, func(t *testing.T, n rig.Net) {
		t.Parallel()
		testCopy(t, n, size)
	})
}

var lossyCopy = flag.Int64("copy", 16<<20, "the `bytes` that TestCopyWithLoss moves")

func TestCopyWithLoss(t *testing.T) {
	withAndWithoutLoss(t, func(t *testing.T, n rig.Net) { testCopy(t, n, *lossyCopy) })
}

// testCopy sends pieces of every length from all over a random block.
func testCopy(t *testing.T, n rig.Net, size int64) {
	a, b := newSite(t, n, nil).pair()
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	sent, received := crc32.New(castagnoli), crc32.New(castagnoli)
	sending := begin(func() error {
		const longest = 512 * kib
		block, r, w := random(2*longest, 1), rand.New(rand.NewPCG(1, 1)), io.MultiWriter(a, sent)
		for left := size; left > 0; {
			n, err := w.Write(block[r.IntN(longest):][:min(left, 1+r.Int64N(longest))])
			if err != nil {
				return err
			}
			left -= int64(n)
		}
		return a.Close()
	})
	got, err := io.CopyBuffer(received, b, make([]byte, 100_000))
	require.NoError(t, err)
	require.NoError(t, sending())
	assert.Equal(t, size, got)
	assert.Equal(t, sent.Sum32(), received.Sum32())
}
