//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
)

// A reporter prints lines. Of those that differ only in their numbers it prints the first few, and
// at the end how many more there were. So all that it prints fits in a spool.
type reporter struct {
	w io.Writer

	mu      sync.Mutex
	dropped int
	seen    map[string]*repeats
	order   []*repeats
}

type repeats struct {
	first string
	count int
	shown map[string]bool
}

const (
	mostAlike = 3
	mostKinds = 1000
)

var numbers = regexp.MustCompile(`0x[0-9a-f]+|[0-9]+`)

func newReporter(w io.Writer) *reporter {
	return &reporter{w: w, seen: map[string]*repeats{}}
}

func (r *reporter) report(line string) {
	line = strings.NewReplacer("verbs: ", "", "\n", "; ").Replace(line)
	kind := numbers.ReplaceAllString(line, "0")
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen[kind] == nil && len(r.seen) < mostKinds {
		r.seen[kind] = &repeats{first: line, shown: map[string]bool{}}
		r.order = append(r.order, r.seen[kind])
	}
	switch alike := r.seen[kind]; {
	case alike == nil:
		r.dropped++
	case alike.shown[line], len(alike.shown) == mostAlike:
		alike.count++
	default:
		alike.shown[line] = true
		fmt.Fprintln(r.w, "goroce:", line)
	}
}

// summarize counts the lines that have been left out since its last call.
func (r *reporter) summarize() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, alike := range r.order {
		if alike.count > 0 {
			fmt.Fprintf(r.w, "goroce: %d more like this: %s\n", alike.count, alike.first)
		}
		alike.count = 0
	}
	if r.dropped > 0 {
		fmt.Fprintf(r.w, "goroce: %d more reports are not shown\n", r.dropped)
	}
	r.dropped = 0
}
