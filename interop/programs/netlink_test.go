//go:build interop && linux

package programs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDevicesAreListedInOrder(t *testing.T) {
	assert.Equal(t, "0 rxe0\n1 rxe1\n2 rxe2\n", run{options: "-devices 3 -net sim", script: "netlink_cases order"}.quietly(t))
}

func TestAChildKeepsRegisteredPages(t *testing.T) {
	assert.Empty(t, run{script: "netlink_cases fork"}.quietly(t))
}

// A transcript is commands, each with a pattern for all that it prints.
type transcript []struct{ command, pattern string }

// check runs the commands after setUp, whose last job in the background it then ends.
func (tr transcript) check(t *testing.T, options, setUp string) {
	const separator = "-----\n"
	script := setUp + "\n"
	for _, step := range tr {
		script += step.command + "; printf -- '" + separator + "'\n"
	}
	outputs := strings.Split(run{options: options, script: script + `[ -z "$!" ] || kill $!`}.quietly(t), separator)
	require.Len(t, outputs, len(tr)+1)
	for i, step := range tr {
		assert.Regexp(t, "^"+step.pattern+"$", strings.Join(strings.Fields(outputs[i]), " "), step.command)
	}
}

func TestRdmaToolShowsDevices(t *testing.T) {
	transcript{
		{"rdma dev show rxe1", `1: rxe1: node_type ca node_guid (\w{4}:){3}\w{4} sys_image_guid \S+`},
		{"rdma dev show rxe1 | grep -c $(cat $SYSFS_PATH/class/infiniband/rxe1/node_guid)", `1`},
		{"rdma link", `(link rxe[01]/1 state ACTIVE physical_state LINK_UP netdev lo ?){2}`},
		{"rdma -j link show rxe0/1", `\[\{"ifindex":0,"ifname":"rxe0","port":1,"state":"ACTIVE",.*"netdev":"lo","netdev_index":1\}\]`},
		{"rdma system", `netns shared .*copy-on-fork on`},
		{"rdma statistic show link rxe1/1", `link rxe1/1 sent_pkts 0 rcvd_pkts 0 .* rdma_recvs 0`},
		{"rdma link delete rxe0 2>&1 || echo failed", `error: Operation not permitted failed`},
	}.check(t, "-devices 2 -net sim", "")
}

func TestRdmaToolShowsResources(t *testing.T) {
	const (
		setUp = `netlink_cases some >out & await_line ready out; read rc ud _ <out
			show() { rdma resource show "$@" | sed "s/pid $! /pid PID /; s/lqpn $rc /lqpn A /; s/lqpn $ud /lqpn B /"; }`
		owner = ` pid PID comm netlink_cases`
		rc    = `link rxe1/1 lqpn A rqpn 0 type RC state INIT rq-psn 0 sq-psn 0 path-mig-state MIGRATED pdn 0` + owner
		ud    = `link rxe1/1 lqpn B type UD state INIT sq-psn 0 pdn 0` + owner
	)
	transcript{
		{"show", `0: rxe0: pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0 srq 0 1: rxe1: pd 1 cq 1 qp 2 cm_id 0 mr 1 ctx 1 srq 1`},
		{"show qp", rc + " " + ud},
		{"show qp link rxe0/1", ``},
		{"show qp link rxe1/1 type UD", ud},
		{"show qp link rxe1/1 lqpn $rc", rc},
		{"show cq", `dev rxe1 cqn 0 cqe 15 users 4 adaptive-moderation off ctxn 0` + owner},
		{"show mr dev rxe1 mrn 1", `dev rxe1 mrn 1 mrlen 1000 pdn 0` + owner},
		{"show pd", `dev rxe1 pdn 0 users 4 ctxn 0` + owner},
		{"show ctx", `dev rxe1 ctxn 0` + owner},
		{"show srq", `dev rxe1 srqn 0 type BASIC lqpn A pdn 0 pid PID comm \S+`}, // some versions of the tool mistake the name
	}.check(t, "-devices 2 -net sim", setUp)
}

func TestRdmaToolShowsConnections(t *testing.T) {
	const (
		setUp = `rping -s -P -p 7000 >/dev/null 2>&1 & server=$!; trap 'kill $server' EXIT; await_cm 7000
			stdbuf -oL rping -c -v -a 127.0.0.1 -p 7000 >out & await_line ping out`
		connected = `link rxe0/1 cm-idn \d+ lqpn \d+ qp-type RC state CONNECT ps TCP pid \d+ comm rping `
	)
	transcript{
		{"rdma resource show cm_id | grep LISTEN", `link rxe0/- cm-idn \d+ state LISTEN ps TCP pid \d+ comm rping src-addr 0.0.0.0:7000`},
		{"rdma resource show cm_id link rxe0/1 pid $!", connected + `src-addr \S+ dst-addr 127.0.0.1:7000`},
		{"rdma resource show cm_id link rxe0/1 src-port 7000", connected + `src-addr 127.0.0.1:7000 dst-addr \S+`},
	}.check(t, "-quiet", setUp)
}

func TestRdmaToolShowsALongList(t *testing.T) {
	transcript{
		{"rdma resource show mr | head -1", `dev rxe0 mrn 0 .*`},
		{"rdma resource show mr | cut -d' ' -f4 | cmp - <(seq 0 19999)", ``},
	}.check(t, "", "netlink_cases many >out & await_line ready out")
}

func TestCountersAreCurrentAfterAProgram(t *testing.T) {
	transcript{
		{"cat hw_counters/{rdma_sends,rdma_recvs} counters/port_{xmit,rcv}_data", `200 200 51200 51200`},
		{"rdma statistic", `link rxe0/1 sent_pkts [1-9].* rdma_sends 200 rdma_recvs 200`},
	}.check(t, "-net sim", "(tcp_pair ibv_rc_pingpong -g 0 -n 100 -s 1024 >/dev/null); cd $SYSFS_PATH/class/infiniband/rxe0/ports/1")
}

func TestAPortThatIsDownShows(t *testing.T) {
	const setUp = `(tcp_pair timeout 1 ibv_ud_pingpong -g 0) >/dev/null 2>&1 || true
		cd $SYSFS_PATH/class/infiniband/rxe0/ports/1; await_line DOWN state`
	transcript{
		{"cat state phys_state hw_counters/link_downed", `1: DOWN 3: Disabled 1`},
		{"rdma link", `link rxe0/1 state DOWN physical_state DISABLED netdev lo`},
	}.check(t, "-quiet -down 1", setUp)
}
