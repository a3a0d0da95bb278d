package measure

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"time"
)

// The programs of perftest, and the one that gives them a device.
const (
	SendLatProgram = "ib_send_lat"
	WriteBWProgram = "ib_write_bw"
	GoroceProgram  = "goroce"
)

// AddPerftest adds those programs of perftest that are on PATH, if goroce is too, and says
// which are not. It adds nothing to nil, which Find returns on other systems than Linux.
func (paths Paths) AddPerftest(out *log.Logger) {
	if paths == nil {
		return
	}
	for _, program := range []string{GoroceProgram, SendLatProgram, WriteBWProgram} {
		path, err := exec.LookPath(program)
		switch {
		case err == nil:
			paths[program] = path
		case program == GoroceProgram:
			out.Print("perftest is left out: goroce is not on PATH")
			return
		default:
			out.Printf("%s is left out: it is not on PATH", program)
		}
	}
}

// perftest returns p as a program of perftest in one goroce run.
func (p pair) perftest(paths Paths, size, iterations int64) pair {
	p.Server = fmt.Sprintf("-F --report_gbits -p %d -s %d -n %d", p.Port, size, iterations)
	p.Client, p.goroce = p.Server+" 127.0.0.1", paths[GoroceProgram]
	return p
}

// pairEnv holds the pair that a copy of this program is to run.
const pairEnv = "GOROCE_BENCH_PAIR"

// outputInRun has a copy of this program call output, as the command of goroce run.
func (p pair) outputInRun(ctx context.Context) (string, error) {
	self, selfErr := os.Executable()
	text, textErr := json.Marshal(p)
	cmd := exec.CommandContext(ctx, p.goroce, "run", "--", self)
	stdin, inErr := cmd.StdinPipe()
	if err := cmp.Or(selfErr, textErr, inErr); err != nil {
		return "", err
	}
	// Killing goroce would leave the programs spinning.
	cmd.Env, cmd.Cancel, cmd.WaitDelay = append(os.Environ(), pairEnv+"="+string(text)), stdin.Close, 5*time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// RunIfChild returns unless this process was started to run a pair inside goroce run.
// That ends both programs early if standard input ends.
func RunIfChild() {
	var p pair
	if json.Unmarshal([]byte(os.Getenv(pairEnv)), &p) != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
		cancel()
	}()
	out, err := p.output(ctx)
	fmt.Print(out)
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(0)
}
