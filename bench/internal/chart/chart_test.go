package chart

import (
	"encoding/xml"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
	require.NoError(t, xml.Unmarshal(SVG([]Panel{
		{"<time>", []Curve{{Name: "a & b", Points: []Point{{4, 0.1}, {8, 1}, {16, 10}}}}},
		{"one point", []Curve{{Name: "c", Points: []Point{{1, 1}}}, {Name: "a & b", Points: []Point{{1, 1}}}}},
	}, func(x float64) string { return fmt.Sprint(x, " B") }), &picture))
	require.Len(t, picture.Panels, 2)
	first, second := picture.Panels[0], picture.Panels[1]
	assert.Equal(t, []string{"<time>", "4 B", "8 B", "16 B", "0.1", "1", "10", "a & b"}, first.Texts)
	assert.Equal(t, "52.0,290.0 244.0,163.0 436.0,36.0", first.Lines[0].Points, "equal factors are equal steps")
	assert.Equal(t, "52.0,290.0", second.Lines[0].Points)
	assert.NotEqual(t, first.Lines[0].Colour, second.Lines[0].Colour)
	assert.Equal(t, first.Lines[0].Colour, second.Lines[2].Colour, "a name keeps its colour")
}
