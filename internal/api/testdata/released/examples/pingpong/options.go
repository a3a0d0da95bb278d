package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/goroce/goroce/verbs"
)

const usage = "usage: pingpong -addr LOCAL [-type rc|uc|ud|srq] [-n rounds] [-s size] [-m mtu] [-p tcp-port] [SERVER]"

type options struct {
	addr    string
	server  string // empty on the server itself
	kind    kind
	rounds  int
	size    int
	mtu     verbs.MTU
	tcpPort int

	// These have no flags.
	timeout time.Duration // with a peer that has gone silent
	device  verbs.Config
}

func (o options) isClient() bool { return o.server != "" }

// parseFlags has the defaults of rdma-core's tools. For -h it writes to help and
// returns flag.ErrHelp.
func parseFlags(args []string, help io.Writer) (options, error) {
	opt := options{timeout: 30 * time.Second}
	flags := flag.NewFlagSet("pingpong", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&opt.addr, "addr", "", "local IP `address`, with a UDP port if not 4791 (0 picks one)")
	kindName := flags.String("type", "rc", "`transport`: rc, uc, ud, or srq for RC with a shared receive queue")
	flags.IntVar(&opt.rounds, "n", 1000, "number of `rounds`")
	flags.IntVar(&opt.size, "s", 0, "`size` of the message in bytes (default 4096, and 1024 for ud)")
	flags.IntVar((*int)(&opt.mtu), "m", 1024, "path `MTU`: 256, 512, 1024, 2048 or 4096; not for ud")
	flags.IntVar(&opt.tcpPort, "p", 18515, "the server's TCP `port` (on the server, 0 picks one)")
	err := flags.Parse(args)
	opt.server, opt.kind = flags.Arg(0), kinds[*kindName]
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if !given["s"] {
		opt.size = opt.kind.size
	}

	const largest = 1 << 30
	mtus := []verbs.MTU{verbs.MTU256, verbs.MTU512, verbs.MTU1024, verbs.MTU2048, verbs.MTU4096}
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintln(help, usage)
		flags.SetOutput(help)
		flags.PrintDefaults()
	case err != nil:
	case flags.NArg() > 1:
		err = fmt.Errorf("%q follows the server's name: put flags first", flags.Arg(1))
	case opt.addr == "":
		err = errors.New("-addr is required: give an IP address of this host, such as 127.0.0.1")
	case opt.kind == kind{}:
		err = fmt.Errorf("-type is %q, not rc, uc, ud or srq", *kindName)
	case opt.rounds < 1:
		err = fmt.Errorf("-n is %d, not 1 or more", opt.rounds)
	case opt.size < 0 || opt.size > largest:
		err = fmt.Errorf("-s is %d, not in 0..%d", opt.size, largest)
	case given["m"] && opt.kind.qpType == verbs.UD:
		err = errors.New("-m is not for -type ud, whose limit is the MTU of the port")
	case !slices.Contains(mtus, opt.mtu):
		err = fmt.Errorf("-m is %d, not one of %v", opt.mtu, mtus)
	case opt.tcpPort < 0 || opt.tcpPort > math.MaxUint16 || opt.tcpPort == 0 && opt.isClient():
		err = fmt.Errorf("-p is %d, not in 1..%d", opt.tcpPort, math.MaxUint16)
	}
	return opt, err
}

// A kind is a value of -type: one of rdma-core's tools, ibv_NAME_pingpong.
type kind struct {
	qpType    verbs.QPType
	srq       bool // receives come from a shared queue
	size      int  // the default of -s
	addresses int  // that each end writes in the exchange
	header    int  // bytes that a receive has before the message
}

var kinds = map[string]kind{
	"rc":  {qpType: verbs.RC, size: 4096, addresses: 1},
	"uc":  {qpType: verbs.UC, size: 4096, addresses: 1},
	"ud":  {qpType: verbs.UD, size: 1024, addresses: 1, header: verbs.GRHSize}, // 1024 whatever the tool's help says
	"srq": {qpType: verbs.RC, srq: true, size: 4096, addresses: 256},
}

// qKey is the one that ibv_ud_pingpong both sends and expects.
const qKey = 0x11111111
