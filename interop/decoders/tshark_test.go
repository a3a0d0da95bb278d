//go:build interop

package decoders

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/mad"
)

// fields are values by tshark's names: numbers, booleans, bytes or text.
type fields map[string]any

// add sets more, whose names lack a prefix.
func (f fields) add(prefix string, more fields) {
	for name, value := range more {
		f[prefix+name] = value
	}
}

// A matching is a regular expression.
type matching string

func TestTsharkShowsWhatWasSent(t *testing.T) {
	for name, addr := range map[string]string{"IPv4": "10.0.0.1:0", "IPv6": "[fd00::1]:0"} {
		t.Run(name, func(t *testing.T) {
			tr := record(t, addr)
			wanted, all := make([]fields, len(tr.packets)), fields{"_ws.malformed": nil}
			for i := range tr.packets {
				p := &tr.packets[i]
				wanted[i] = transportFields(p)
				if mad.KindIn(&p.Packet) != 0 {
					maps.Copy(wanted[i], tr.cmFields(t, p))
				}
				maps.Copy(all, wanted[i])
			}

			names := slices.Sorted(maps.Keys(all))
			args := []string{"-n", "-r", tr.path, "-T", "fields", "-E", "occurrence=l", "-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE"}
			for _, name := range names {
				args = append(args, "-e", name)
			}
			for i, line := range tr.lines(t, "tshark", args...) {
				shown := strings.Split(line, "\t")
				require.Len(t, shown, len(names))
				for j, name := range names {
					assertField(t, wanted[i][name], shown[j], fmt.Sprintf("%s of packet %d, %v", name, i+1, &tr.packets[i].Packet))
				}
			}
		})
	}
}

// assertField takes nil for a field that must not be there.
func assertField(t *testing.T, want any, shown, where string) {
	t.Helper()
	switch want := want.(type) {
	case nil:
		assert.Empty(t, shown, where)
	case matching:
		assert.Regexp(t, string(want), shown, where)
	case string:
		assert.Equal(t, want, shown, where)
	case []byte:
		assert.Equal(t, fmt.Sprintf("%x", want), shown, where)
	case bool:
		got, err := strconv.ParseBool(shown)
		assert.NoError(t, err, where)
		assert.Equal(t, want, got, where)
	default:
		got, err := strconv.ParseUint(shown, 0, 64)
		assert.NoError(t, err, where)
		assert.Equal(t, fmt.Sprintf("%d", want), fmt.Sprint(got), where)
	}
}
