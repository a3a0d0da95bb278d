//go:build linux && (amd64 || arm64)

package main

import (
	"flag"
	"fmt"
	"maps"
	"slices"
)

// givenFlags has the different values that each flag was given, of which package flag keeps only the last.
type givenFlags map[string][]string

// parseFlags is f.Parse, but remembers what was given.
func parseFlags(f *flag.FlagSet, args []string) (givenFlags, error) {
	given := givenFlags{}
	f.VisitAll(func(fl *flag.Flag) { fl.Value = notedValue{fl.Value, fl.Name, given} })
	err := f.Parse(args)
	f.VisitAll(func(fl *flag.Flag) { fl.Value = fl.Value.(notedValue).Value }) // the help depends on their types
	return given, err
}

type notedValue struct {
	flag.Value
	name  string
	given givenFlags
}

func (v notedValue) Set(text string) error {
	if !slices.Contains(v.given[v.name], text) {
		v.given[v.name] = append(v.given[v.name], text)
	}
	return v.Value.Set(text)
}

func (v notedValue) IsBoolFlag() bool {
	inner, ok := v.Value.(interface{ IsBoolFlag() bool })
	return ok && inner.IsBoolFlag()
}

func (g givenFlags) has(name string) bool { return len(g[name]) > 0 }

// checkRepeats refuses a value that would replace another.
func (g givenFlags) checkRepeats(repeatable ...string) error {
	for _, name := range slices.Sorted(maps.Keys(g)) {
		if values := g[name]; len(values) > 1 && !slices.Contains(repeatable, name) {
			return fmt.Errorf("-%s is given twice, as %q and as %q: give it once", name, values[0], values[1])
		}
	}
	return nil
}
