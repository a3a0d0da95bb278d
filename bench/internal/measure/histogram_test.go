package measure

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHistogramPrecision(t *testing.T) {
	for _, d := range []time.Duration{1, 255, 256, 511, 512, 513, 1023, 1024, 4567, time.Second, math.MaxInt64} {
		var h histogram
		h.add(d)
		assert.InEpsilon(t, float64(d), float64(h.quantile(0.5)), 0.002)
	}
}

func TestHistogramQuantiles(t *testing.T) {
	var h histogram
	assert.Zero(t, h.quantile(0.5))
	for i := range time.Duration(200) {
		h.add(200 - i)
	}
	assert.EqualValues(t, 100, h.quantile(0.5))
	assert.EqualValues(t, 198, h.quantile(0.99))
	assert.EqualValues(t, 200, h.quantile(1))
}
