//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/goroce/goroce/internal/address"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/transport/wire"
)

// modelOptions is the flags that make a link model.
type modelOptions struct {
	sim.Model
	hasPolicy bool
}

func (m *modelOptions) setLink(text string) (err error) {
	m.Link, err = parseLink(text)
	return err
}

func (m *modelOptions) addRack(text string) error {
	network, uplink, ok := strings.Cut(text, ",")
	hosts, err := netip.ParsePrefix(address.Trim(network))
	if !ok || err != nil {
		return errors.New("want a network and a link, as in 10.0.1.0/24,100Gb/s,5us")
	}
	l, err := parseLink(uplink)
	m.Racks = append(m.Racks, sim.Rack{Hosts: hosts, Uplink: l})
	return err
}

var policies = map[string]sim.Policy{"drop": sim.TailDrop, "pfc": sim.PFC, "ecn": sim.ECN, "pfc,ecn": sim.PFC | sim.ECN, "ecn,pfc": sim.PFC | sim.ECN}

func (m *modelOptions) addPolicy(text string) error {
	number, name, hasClass := strings.Cut(strings.ToLower(strings.Join(strings.Fields(address.Trim(text)), "")), ":")
	if !hasClass {
		number, name = "0", number
	}
	class, err := strconv.ParseUint(number, 10, 8)
	policy, known := policies[name]
	earlier, repeated := m.Classes[wire.TrafficClass(class)]
	switch {
	case err != nil, !known:
		return errors.New("want drop, pfc, ecn or pfc,ecn, perhaps after a traffic class from 0 to 255, as in 96:pfc")
	case hasClass && repeated && earlier != policy:
		return fmt.Errorf("the policy for class %d is given twice: give one, which may be %[1]d:pfc,ecn", class)
	case hasClass && m.Classes == nil:
		m.Classes = map[wire.TrafficClass]sim.Policy{wire.TrafficClass(class): policy}
	case hasClass:
		m.Classes[wire.TrafficClass(class)] = policy
	case m.hasPolicy && m.Policy != policy:
		return errors.New("the policy for all traffic is given twice: give one, which may be pfc,ecn")
	default:
		m.Policy, m.hasPolicy = policy, true
	}
	return nil
}

// In a rate a capital B would be bytes, which nobody gives a link in.
var (
	ratePattern  = regexp.MustCompile(`^([0-9.]+)\s*([MGTmgt])(?:b|bit|b/s|bit/s|bps)?$`)
	queuePattern = regexp.MustCompile(`^([0-9.]+)\s*(?i)(?:([kmg])i?)?b?$`)
)

func parseLink(text string) (l sim.Link, err error) {
	parts := strings.Split(text, ",")
	if isNumber(parts[0]) {
		return l, fmt.Errorf("want a rate in bits a second, with its unit: write %sMb/s or %[1]sGb/s", address.Trim(parts[0]))
	}
	rate, ok := parseQuantity(ratePattern, parts[0], 1000)
	l.Rate = sim.Rate(rate)
	if !ok || len(parts) > 3 {
		return l, errors.New("want a rate in bits a second, and then perhaps a delay and a queue, as in 10Gb/s,5us,1MiB")
	}
	if len(parts) > 1 {
		l.Delay, err = parseTime(parts[1])
		if err != nil {
			return l, fmt.Errorf("the delay is %q: %w", parts[1], err)
		}
	}
	if len(parts) > 2 {
		queue, ok := parseQuantity(queuePattern, parts[2], 1024)
		l.Queue = int(queue)
		if !ok || queue == 0 {
			return l, fmt.Errorf("the queue is %q, not a size such as 512KiB", parts[2])
		}
		// A bare number is bytes, but nobody means a queue that holds no packet.
		if isNumber(parts[2]) && queue <= 4096 {
			return l, fmt.Errorf("the queue is %q: want a size with its unit, such as %dKiB", parts[2], queue)
		}
	}
	return l, nil
}

// parseQuantity reads a number and a prefix, of which k means kilo.
func parseQuantity(pattern *regexp.Regexp, text string, kilo float64) (int64, bool) {
	found := pattern.FindStringSubmatch(address.Trim(text))
	if found == nil {
		return 0, false
	}
	n, err := strconv.ParseFloat(found[1], 64)
	n *= math.Pow(kilo, float64(strings.Index(" kmgt", strings.ToLower(found[2]))))
	return int64(math.Round(n)), err == nil && n < 1<<62
}
