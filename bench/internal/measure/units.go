package measure

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A Size is a number of bytes.
type Size int64

// The binary units.
const (
	KiB Size = 1 << 10
	MiB Size = 1 << 20
	GiB Size = 1 << 30
)

var sizeUnits = map[string]Size{
	"": 1, "b": 1,
	"k": KiB, "m": MiB, "g": GiB,
	"kib": KiB, "mib": MiB, "gib": GiB,
	"kb": 1e3, "mb": 1e6, "gb": 1e9,
}

// Set parses a whole number with an optional unit, in either case.
func (s *Size) Set(text string) error {
	text = strings.TrimSpace(text)
	suffix := strings.TrimLeft(text, "0123456789")
	digits := strings.TrimSuffix(text, suffix)
	unit, ok := sizeUnits[strings.ToLower(strings.TrimSpace(suffix))]
	if !ok || digits == "" {
		return errors.New("want a whole number of bytes, such as 100, 64k or 1MiB")
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || Size(n) > math.MaxInt64/unit {
		return errors.New("too large")
	}
	*s = Size(n) * unit
	return nil
}

// String uses the largest binary unit that divides s.
func (s Size) String() string {
	n, units := int64(s), []string{"B", "KiB", "MiB", "GiB"}
	for n != 0 && n%1024 == 0 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return fmt.Sprintf("%d %s", n, units[0])
}

// Sizes are sizes in rising order.
type Sizes []Size

// Set parses sizes between commas, where A..B doubles from A as far as B.
func (l *Sizes) Set(text string) error {
	var sizes Sizes
	for item := range strings.SplitSeq(text, ",") {
		first, last, isRange := strings.Cut(item, "..")
		if !isRange {
			last = first
		}
		var from, to Size
		if err := cmp.Or(from.Set(first), to.Set(last)); err != nil {
			return err
		}
		if from < 1 || from > to || to > MaxSize {
			return fmt.Errorf("want sizes from 1 B to %v, or rising ranges such as 64..1M", MaxSize)
		}
		for ; from <= to; from *= 2 {
			sizes = append(sizes, from)
		}
	}
	slices.Sort(sizes)
	*l = slices.Compact(sizes)
	return nil
}

// A Fraction is a share of a whole.
type Fraction float64

// Set parses a number, or a percentage.
func (f *Fraction) Set(text string) error {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	v, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil {
		return errors.New("want a fraction or a percentage, such as 0.05 or 5%")
	}
	if percent {
		v /= 100
	}
	*f = Fraction(v)
	return nil
}

// String returns a percentage.
func (f Fraction) String() string { return strconv.FormatFloat(float64(f)*100, 'g', 6, 64) + "%" }
