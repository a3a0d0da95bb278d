package measure

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
)

// Profiles names the files that a process writes. An empty name means none.
type Profiles struct {
	CPU, Mem string
	Suffix   string // follows both names
	servers  int    // started so far
}

// forNextServer gives one more server files of its own.
func (p *Profiles) forNextServer() Profiles {
	next := Profiles{CPU: p.CPU, Mem: p.Mem, Suffix: ".server"}
	p.servers++
	if p.servers > 1 {
		next.Suffix += strconv.Itoa(p.servers)
	}
	return next
}

// During profiles f. It creates the files first, so that a bad name wastes no run.
func (p *Profiles) During(f func() error) (err error) {
	if p.Mem != "" {
		file, createErr := os.Create(p.Mem + p.Suffix)
		if createErr != nil {
			return fmt.Errorf("-memprofile: %w", createErr)
		}
		runtime.MemProfileRate = 1 // the allocations sought are rare
		defer func() {
			runtime.GC() // a profile is as of the last collection
			err = errors.Join(err, pprof.Lookup("allocs").WriteTo(file, 0), file.Close())
		}()
	}
	if p.CPU != "" {
		file, createErr := os.Create(p.CPU + p.Suffix)
		if createErr != nil {
			return fmt.Errorf("-cpuprofile: %w", createErr)
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	return f()
}
