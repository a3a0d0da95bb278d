package main

import (
	"cmp"
	"encoding/xml"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/bench/internal/measure"
)

func TestSVG(t *testing.T) {
	var picture struct {
		Panels []struct {
			Texts []string `xml:"text"`
			Lines []struct {
				Points string `xml:"points,attr"`
				Colour string `xml:"stroke,attr"`
			} `xml:"polyline"`
		} `xml:"g"`
	}
	point := func(test string, size measure.Size, v float64) measure.Result {
		return measure.Result{Spec: measure.Spec{Test: test, Net: cmp.Or(measure.Find(test).Net, measure.UDP), Size: size}, Figures: measure.Figures{"p50_us": v, "gb_per_s": v}}
	}
	require.NoError(t, xml.Unmarshal(drawSweep([]measure.Result{
		point("send_lat", 4, 0.1), point("send_lat", 16, 10), point("send_lat", 8, 1), point("send_lat", 8, 0.5), point("send_lat", 8, 7),
		point("send_lat", 32, 0), point("write_bw", 1, 1), point("ucx_write", 1, 1),
	}), &picture))
	require.Len(t, picture.Panels, 2)
	first, second := picture.Panels[0], picture.Panels[1]
	assert.Equal(t, []string{panels[0].title, "4 B", "8 B", "16 B", "0.1", "1", "10", "goroce over UDP"}, first.Texts)
	assert.Equal(t, "52.0,290.0 244.0,163.0 436.0,36.0", first.Lines[0].Points, "equal factors are equal steps")
	assert.Equal(t, "52.0,290.0", second.Lines[0].Points)
	assert.NotEqual(t, first.Lines[0].Colour, second.Lines[2].Colour)
	assert.Equal(t, first.Lines[0].Colour, second.Lines[0].Colour, "a name keeps its colour")
}
