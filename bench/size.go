package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A byteSize is a number of bytes.
type byteSize int64

const (
	kib byteSize = 1 << 10
	mib byteSize = 1 << 20
	gib byteSize = 1 << 30
)

var sizeUnits = map[string]byteSize{
	"": 1, "b": 1,
	"k": kib, "m": mib, "g": gib,
	"kib": kib, "mib": mib, "gib": gib,
	"kb": 1e3, "mb": 1e6, "gb": 1e9,
}

// Set parses a whole number with an optional unit, in either case.
func (s *byteSize) Set(text string) error {
	text = strings.TrimSpace(text)
	suffix := strings.TrimLeft(text, "0123456789")
	digits := strings.TrimSuffix(text, suffix)
	unit, ok := sizeUnits[strings.ToLower(strings.TrimSpace(suffix))]
	if !ok || digits == "" {
		return errors.New("want a whole number of bytes, such as 100, 64k or 1MiB")
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || byteSize(n) > math.MaxInt64/unit {
		return errors.New("too large")
	}
	*s = byteSize(n) * unit
	return nil
}

// String uses the largest binary unit that divides s.
func (s byteSize) String() string {
	n, units := int64(s), []string{"B", "KiB", "MiB", "GiB"}
	for n != 0 && n%1024 == 0 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return fmt.Sprintf("%d %s", n, units[0])
}

// A sizeList is sizes in rising order.
type sizeList []byteSize

// Set parses sizes between commas, where A..B doubles from A as far as B.
func (l *sizeList) Set(text string) error {
	var sizes sizeList
	for item := range strings.SplitSeq(text, ",") {
		first, last, isRange := strings.Cut(item, "..")
		if !isRange {
			last = first
		}
		var from, to byteSize
		if err := cmp.Or(from.Set(first), to.Set(last)); err != nil {
			return err
		}
		if from < 1 || from > to || to > maxSize {
			return fmt.Errorf("want sizes from 1 B to %v, or rising ranges such as 64..1M", maxSize)
		}
		for ; from <= to; from *= 2 {
			sizes = append(sizes, from)
		}
	}
	slices.Sort(sizes)
	*l = slices.Compact(sizes)
	return nil
}
