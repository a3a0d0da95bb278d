package main

import (
	"errors"
	"strconv"
	"strings"
)

// A fraction is a share of a whole.
type fraction float64

// Set parses a number, or a percentage.
func (f *fraction) Set(text string) error {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	v, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil {
		return errors.New("want a fraction or a percentage, such as 0.05 or 5%")
	}
	if percent {
		v /= 100
	}
	*f = fraction(v)
	return nil
}

// String returns a percentage.
func (f fraction) String() string { return strconv.FormatFloat(float64(f)*100, 'g', 6, 64) + "%" }
