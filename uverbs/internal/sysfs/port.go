//go:build linux && (amd64 || arm64)

package sysfs

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/uverbs/internal/core"
	"github.com/goroce/goroce/uverbs/internal/nldev"
	"github.com/goroce/goroce/verbs"
)

// Nothing tells us that a file is about to be read. A lease would, but it takes a descriptor for each
// file, and fails an open with O_NONBLOCK, such as that of grep -r. So counters are written soon after
// they change. While they go on changing, the delay grows to the lifespan for which Linux caches them.
const leastCounterDelay, counterLifespan = 100 * time.Microsecond, 10 * time.Millisecond

// linkDowned is the counter that a port has beside those of its device.
const linkDowned = "link_downed"

// hardwareCounters are rxe's, in its order. ack_deferred stays zero, since no acknowledgement waits here.
var hardwareCounters = []string{
	"sent_pkts", "rcvd_pkts", "duplicate_request", "out_of_seq_request", "rcvd_rnr_err", "send_rnr_err", "rcvd_seq_err", "ack_deferred",
	"retry_exceeded_err", "retry_rnr_exceeded_err", "completer_retry_err", "send_err", linkDowned, "rdma_sends", "rdma_recvs",
}

// zeroCounters are for what never happens to these ports.
var zeroCounters = strings.Fields(`
	counters/symbol_error counters/link_error_recovery counters/local_link_integrity_errors counters/excessive_buffer_overrun_errors
	counters/port_rcv_remote_physical_errors counters/port_rcv_switch_relay_errors counters/port_xmit_constraint_errors
	counters/port_xmit_wait counters/VL15_dropped
	cm_tx_msgs/lap cm_tx_msgs/apr cm_rx_msgs/lap cm_rx_msgs/apr cm_tx_retries/lap cm_tx_retries/apr`)

// counterSources returns the name of the counter for each of a port's files. rxe lacks the directory
// counters, but every card has it.
func counterSources() map[string]string {
	sources := map[string]string{
		"counters/port_xmit_data":             stats.SentBytes.String(),
		"counters/port_rcv_data":              stats.ReceivedBytes.String(),
		"counters/port_xmit_packets":          stats.SentPackets.String(),
		"counters/port_rcv_packets":           stats.ReceivedPackets.String(),
		"counters/port_xmit_discards":         stats.SendErrors.String(),
		"counters/port_rcv_errors":            stats.DropICRC.String(),
		"counters/port_rcv_constraint_errors": stats.DropPKey.String(),
		"counters/link_downed":                linkDowned,
	}
	for _, name := range hardwareCounters {
		sources["hw_counters/"+name] = name
	}
	for dir, first := range map[string]stats.Counter{"cm_tx_msgs/": stats.CMSent, "cm_rx_msgs/": stats.CMReceived, "cm_tx_retries/": stats.CMRetried} {
		for k := mad.REQ; k <= mad.SIDRRep; k++ {
			sources[dir+strings.ToLower(k.String())] = first.Of(k).String()
		}
	}
	return sources
}

// A Port keeps those of a port's files current that change.
type Port struct {
	dev     *core.Device
	report  func(line string)
	downs   atomic.Uint64
	changed atomic.Bool  // a counter has, since they were written
	delay   atomic.Int64 // a time.Duration

	mu                   sync.Mutex // taken after the host's lock, and before the gate
	state, physicalState *variable
	counters             map[*variable]string // the name of each file's
	written              time.Time
	closed, reported     bool
}

func newPort(t *tree, dir string, d *core.Device, report func(line string)) *Port {
	state, physicalState := portStates(d)
	p := &Port{
		dev: d, state: t.variable(dir+"state", state), physicalState: t.variable(dir+"phys_state", physicalState),
		counters: map[*variable]string{}, report: report,
	}
	p.changed.Store(true)
	for path, source := range counterSources() {
		p.counters[t.variable(dir+path, "0")] = source
	}
	for _, path := range zeroCounters {
		t.constant(dir+path, "0")
	}
	t.variable(dir+"hw_counters/lifespan", fmt.Sprint(counterLifespan.Milliseconds())) // scripts set it
	return p
}

// Close leaves the files as they are.
func (p *Port) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
}

func portStates(d *core.Device) (state, physicalState string) {
	port := d.PortAttr()
	states := [...]string{1: "DOWN", "INIT", "ARMED", "ACTIVE"}
	physicalStates := [...]string{1: "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"}
	return fmt.Sprintf("%d: %s", port.State, states[port.State]), fmt.Sprintf("%d: %s", port.PhysicalState, physicalStates[port.PhysicalState])
}

// OnEvent comes before programs are given the event.
func (p *Port) OnEvent(event verbs.EventType) {
	if event == verbs.EventPortError {
		p.downs.Add(1)
		p.changed.Store(true)
		p.RefreshCounters()
	}
	state, physicalState := portStates(p.dev)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.check(errors.Join(p.physicalState.set(physicalState), p.state.set(state)))
	}
}

func (p *Port) onCounterChange() {
	p.changed.Store(true)
	time.AfterFunc(time.Duration(p.delay.Load()), p.RefreshCounters)
}

// RefreshCounters writes those that have changed. It is also called when a program destroys a CQ, so
// that they are exact by the time it ends. It takes the gate.
func (p *Port) RefreshCounters() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || !p.changed.Swap(false) {
		return
	}
	delay := leastCounterDelay
	if time.Since(p.written) < 2*counterLifespan {
		delay = min(2*time.Duration(p.delay.Load()), counterLifespan)
	}
	p.delay.Store(int64(delay))
	p.written = time.Now()
	p.dev.Link().Counters.OnChange(p.onCounterChange)
	values := p.values()
	values[stats.SentBytes.String()] /= 4 // the files count words
	values[stats.ReceivedBytes.String()] /= 4
	for file, source := range p.counters {
		p.check(file.set(strconv.FormatUint(values[source], 10)))
	}
}

func (p *Port) values() (all map[string]uint64) {
	p.dev.Link().Inspect(func() { all = p.dev.Link().Counters.Snapshot() })
	all[linkDowned] = p.downs.Load()
	return all
}

// HardwareCounters returns them as they are now.
func (p *Port) HardwareCounters() (counters []nldev.Counter) {
	values := p.values()
	for _, name := range hardwareCounters {
		counters = append(counters, nldev.Counter{Name: name, Value: values[name]})
	}
	return counters
}

// check reports the first failure.
func (p *Port) check(err error) {
	if err != nil && !p.reported {
		p.reported = true
		p.report(fmt.Sprint("a port's state or counters in sysfs are out of date, though the rdma tool has them right: ", err))
	}
}
