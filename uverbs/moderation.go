//go:build linux && (amd64 || arm64)

package uverbs

import "time"

// A wait is one way for the doorbell thread to pass the time until it next looks.
type wait uint8

const (
	// sleep ends with the next doorbell. Waking costs both sides several times what a small request does.
	sleep wait = iota
	// linger spins for the reply to what has just been delivered. Only one comes between two sleeps,
	// since the thread may have the processor of the program that must act next.
	linger
	// pause lets a stream of doorbells gather: unread events merge, and wake nobody.
	pause
)

const (
	lingerTime = 5 * time.Microsecond
	// A pause is as long as it takes to gather pauseBatch doorbells, which leaves room in the usual send queue.
	shortestPause, longestPause = 10 * time.Microsecond, 60 * time.Microsecond
	pauseBatch                  = 40
	// A program that shares the thread's processor would spend a shorter trial in the switches.
	shortestTrial = 40 * time.Microsecond
	// A pause has paid if its doorbells would have taken longer one by one.
	wakeUpTime = 4 * time.Microsecond
)

// A moderator chooses the waits, as a card moderates its interrupts. The wrong one delays a program, and nothing
// tells beforehand which is right. So it tries, and keeps to what finds doorbells. Its zero value has been asleep.
type moderator struct {
	last               wait // chosen
	lingering, pausing trial
	paidPauses         int // in a row
	pauseTime          time.Duration
}

// choose sets the wait that follows one which has found so many doorbells.
func (m *moderator) choose(found int) {
	last := m.last
	m.last = sleep
	switch {
	case last == linger:
		m.lingering.record(found > 0)
	case last == pause:
		paid := time.Duration(found-1)*wakeUpTime >= m.pauseTime // the first needs a wake-up anyway
		m.pausing.record(paid)
		if paid {
			m.paidPauses++
			m.pause(m.pauseTime * pauseBatch / time.Duration(found))
		} else {
			m.paidPauses = 0
		}
	case found == 0:
	case m.pausing.due():
		m.pause(max(m.pauseTime, shortestTrial))
	case m.lingering.due():
		m.last = linger
	}
}

// streaming reports whether pauses have paid for so long that they are likely to go on.
func (m *moderator) streaming() bool { return m.paidPauses >= 16 }

func (m *moderator) pause(length time.Duration) {
	m.last, m.pauseTime = pause, min(max(length, shortestPause), longestPause)
}

// A trial is made ever less often while it fails.
type trial struct {
	interval int // the chances to let pass, an even number so that trials fall on both halves of a ping-pong
	passed   int
}

const longestTrialInterval = 510

// due counts a chance, and reports whether to take it.
func (t *trial) due() bool {
	t.passed++
	return t.passed > t.interval
}

func (t *trial) record(success bool) {
	t.passed, t.interval = 0, min(2*t.interval+2, longestTrialInterval)
	if success {
		t.interval = 0
	}
}
