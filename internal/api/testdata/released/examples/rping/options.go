package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/goroce/goroce/verbs"
)

const usage = `usage: rping -s [-vP] [-a ADDR] [-p port]
       rping -c [-vV] [-C count] [-S size] [-I ADDR] -a ADDR [-p port]`

// The limits of rdma-core's rping on -S.
const minSize, maxSize = 26, 65535

type options struct {
	server, client                bool
	addr, source                  string
	port, count, size             int
	validate, verbose, persistent bool
	device                        *verbs.Config
}

// parseFlags has the defaults of rdma-core's tool. Like that, it lets either end be
// given the other's flags. For -h it writes to help and returns flag.ErrHelp.
func parseFlags(args []string, help io.Writer) (options, error) {
	var opt options
	flags := flag.NewFlagSet("rping", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&opt.server, "s", false, "be the server")
	flags.BoolVar(&opt.client, "c", false, "be the client")
	flags.StringVar(&opt.addr, "a", "", "the server's `ADDR`: a host, with a UDP port if not 4791 (on the server, 0 picks one).\n"+
		"A server listens on every IPv4 address without it, and on every IPv6 one with ::")
	flags.StringVar(&opt.source, "I", "", "the client's own `ADDR` (default: that of the route to the server)")
	flags.IntVar(&opt.port, "p", 7174, "the connection manager's `port` (on the server, 0 picks one)")
	flags.IntVar(&opt.count, "C", 0, "`count` of pings (default: until interrupted)")
	flags.IntVar(&opt.size, "S", 64, "`size` of a ping in bytes; a stock server needs the same")
	flags.BoolVar(&opt.validate, "V", false, "check the text that comes back")
	flags.BoolVar(&opt.verbose, "v", false, "print the text of each ping")
	flags.BoolVar(&opt.persistent, "P", false, "serve any number of clients, until interrupted")

	switch err := flags.Parse(separate(flags, args)); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintln(help, usage)
		flags.SetOutput(help)
		flags.PrintDefaults()
		return opt, err
	case err != nil:
		return opt, err
	case flags.NArg() > 0:
		return opt, fmt.Errorf("%q is not a flag: an address goes after -a", flags.Arg(0))
	case opt.server == opt.client:
		return opt, errors.New("give either -s for the server or -c for the client")
	case opt.client && opt.addr == "":
		return opt, errors.New("a client needs -a, the server's address")
	case opt.port < 0 || opt.port > math.MaxUint16 || opt.port == 0 && opt.client:
		return opt, fmt.Errorf("-p is %d, not in 1..%d", opt.port, math.MaxUint16)
	case opt.count < 0:
		return opt, fmt.Errorf("-C is %d, not 0 or more", opt.count)
	case opt.size < minSize || opt.size > maxSize:
		return opt, fmt.Errorf("-S is %d, not in %d..%d", opt.size, minSize, maxSize)
	}
	return opt, nil
}

// separate turns getopt's forms into those of package flag: -VvC10 into -V -v -C 10.
func separate(flags *flag.FlagSet, args []string) (words []string) {
	valueNext := false
	for _, arg := range args {
		if valueNext || len(arg) < 2 || arg[0] != '-' || arg[1] == '-' {
			words, valueNext = append(words, arg), false
			continue
		}
		for i, letter := range arg[1:] {
			words = append(words, "-"+string(letter))
			if f := flags.Lookup(string(letter)); f == nil || isSwitch(f) {
				continue
			}
			if value := arg[i+2:]; value != "" {
				words = append(words, strings.TrimPrefix(value, "="))
			} else {
				valueNext = true
			}
			break
		}
	}
	return words
}

func isSwitch(f *flag.Flag) bool {
	_, ok := f.Value.(flag.Getter).Get().(bool)
	return ok
}
