//go:build interop && linux

package interop

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

// One end of each tool is under goroce run, and the other on rxe.
func TestPerftestAgainstRxe(t *testing.T) {
	port := 18700
	for _, c := range []struct {
		tool        string
		size, iters int
	}{
		// At 1000 bytes perftest steps through its buffer, and 600 SENDs outlast the first receives.
		{"ib_write_bw", 1000, 300}, {"ib_read_bw", 65536, 50}, {"ib_send_bw", 5000, 600}, {"ib_send_lat", 2, 100}, {"ib_atomic_lat", 8, 100},
	} {
		t.Run(c.tool, func(t *testing.T) {
			bothRoles(t, []family{ipv4}, func(t *testing.T, f family, r role) {
				port++ // so that a server left by a failure is in nobody's way
				// -F lets it run though the emulated clock is unsteady.
				tool := fmt.Sprintf("%s -F -p %d -n %d", c.tool, port, c.iters)
				if c.tool != "ib_atomic_lat" {
					tool += " -s " + strconv.Itoa(c.size)
				}
				ours, theirs := tool+" -x 1", fmt.Sprintf("%s -x %d", tool, f.gidIndex)
				serving := fmt.Sprintf(" & until ss -Hltn 'sport = :%d' | grep -q .; do sleep 0.1; done; echo it listens; wait $!", port)

				var served func() string
				var clientSaid string
				if r == server {
					served = start(t, underRun(t, f, ours+serving), "it listens")
					clientSaid = start(t, inGuest(t.Context(), "bash", "-ec", theirs+" "+f.host.String()), "")()
				} else {
					served = start(t, inGuest(t.Context(), "bash", "-ec", theirs+serving), "it listens")
					clientSaid = start(t, underRun(t, f, ours+" "+f.guest.String()), "")()
				}
				serverSaid := served()

				figures := fmt.Sprintf(`(?m)^ *%d +%d +\d`, c.size, c.iters)
				assert.Regexp(t, figures, clientSaid)
				if c.tool != "ib_atomic_lat" { // its server has no figures
					assert.Regexp(t, figures, serverSaid)
				}
				for _, said := range []string{clientSaid, serverSaid} {
					assert.Regexp(t, `Mtu +: 4096\[B\]`, said)
					assert.NotContains(t, said, "goroce:")
				}
			})
		})
	}
}
