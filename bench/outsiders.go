package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/goroce/goroce/bench/internal/floors"
	"github.com/goroce/goroce/bench/internal/peers"
)

// The programs of the peers.
const (
	ucxProgram       = "ucx_perftest"
	libfabricProgram = "fi_pingpong"
)

// An outsider is a floor or a peer: a measurement that has its own loop and clock.
type outsider struct {
	about   string
	kind    kind
	program string // that must be installed, if any
	run     func(ctx context.Context, path string, size int64, d time.Duration) (peers.Figures, error)
}

var outsiders = map[string]outsider{
	"udp_4k_gso_iovec_roce": floor(stream, floors.OffloadedStream),
	"chan_pingpong":         floor(serial, floors.ChanPingPong),
	"key_lockfree_2g":       floor(lookup, floors.KeyCheck),

	"ucx_send":    ucx(pingPong, "tag_lat"),
	"ucx_read":    ucx(roundTrip, "ucp_get"),
	"ucx_read_bw": ucx(stream, "ucp_get -O 8"), // as many outstanding as read_bw has
	"ucx_fadd":    ucx(roundTrip, "ucp_fadd"),
	"ucx_write":   ucx(stream, "ucp_put_bw"),
	"fi_send":     {"libfabric over reliable UDP; its p50 is the mean", pingPong, libfabricProgram, peers.Libfabric},
}

func floor(k kind, nsPerOp func(time.Duration) (float64, error)) outsider {
	return outsider{"floor", k, "", func(_ context.Context, _ string, _ int64, d time.Duration) (peers.Figures, error) {
		ns, err := nsPerOp(d)
		return peers.Figures{NsPerOp: ns}, err
	}}
}

func ucx(k kind, test string) outsider {
	return outsider{"UCX over TCP, " + test, k, ucxProgram,
		func(ctx context.Context, path string, size int64, d time.Duration) (peers.Figures, error) {
			return peers.UCX(ctx, path, test, size, d)
		}}
}

func (g *rig) measureOutsider(ctx context.Context, o outsider, s spec) (result, error) {
	f, err := o.run(ctx, g.programs[o.program], int64(s.Size), g.duration)
	if err != nil {
		return result{}, err
	}
	r := result{spec: s, NsPerOp: *figure(f.NsPerOp)}
	if o.kind == pingPong || o.kind == roundTrip {
		r.P50 = figure(f.LatencyUS)
	}
	if o.kind == stream {
		r.GBPerS, r.MmsgPerS = figure(float64(s.Size)/f.NsPerOp), figure(1e3/f.NsPerOp)
	}
	return r, nil
}

// findPeers looks for the peers' programs, and says which it will go without.
func (g *rig) findPeers() error {
	g.programs = map[string]string{}
	if runtime.GOOS != "linux" {
		g.log.say("UCX and libfabric are left out: -peers works on Linux only")
		return nil
	}
	for _, p := range []struct{ name, program string }{{"UCX", ucxProgram}, {"libfabric", libfabricProgram}} {
		variable := "GOROCE_" + strings.ToUpper(p.program)
		path, err := exec.LookPath(cmp.Or(os.Getenv(variable), p.program))
		switch {
		case err == nil:
			g.programs[p.program] = path
		case os.Getenv(variable) != "":
			return fmt.Errorf("%s: %w", variable, err)
		default:
			g.log.say("%s is left out: %s is not on PATH, and %s does not name it", p.name, p.program, variable)
		}
	}
	return nil
}

// lacks reports whether s needs a program that was not asked for or not found.
func (g *rig) lacks(s spec) bool {
	program := outsiders[s.Test].program
	return program != "" && g.programs[program] == ""
}
