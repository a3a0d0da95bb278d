package main

import (
	"fmt"
	"io"
	"time"
)

// quietLimit is how long a run may print nothing before it shows its progress.
const quietLimit = 2 * time.Second

// A journal is standard error. It is written between rounds, never while a
// clock runs. The zero value discards.
type journal struct {
	w     io.Writer
	stage string    // of the whole command, if it has stages
	last  time.Time // when the command last printed anything
}

func (j *journal) say(format string, args ...any) {
	if j.last = time.Now(); j.w != nil {
		_, _ = fmt.Fprintf(j.w, "bench: "+format+"\n", args...) // there is nowhere else to report to
	}
}

// progress says how much of a measurement is done, if the command has long been quiet.
func (j *journal) progress(s spec, done, of time.Duration) {
	if time.Since(j.last) >= quietLimit {
		j.say("%s%v: %.0f%%", j.stage, s, 100*min(done.Seconds()/of.Seconds(), 1))
	}
}
