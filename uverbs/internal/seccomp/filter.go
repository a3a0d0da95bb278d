//go:build linux && (amd64 || arm64)

package seccomp

import (
	"math"
	"runtime"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	// VerbsIoctl is RDMA_VERBS_IOCTL.
	VerbsIoctl = 0xc0181b01
	// StubIoctl is the request by which goroce's stub in a process asks the supervisor. Linux has
	// no such request. It says that StubBytes are stored at its argument, which valgrind goes by.
	StubIoctl = 0x80001b7f | StubBytes<<16
	StubBytes = 2048

	// WaitFlags, plus the descriptor of an event channel, are flags that msync does not have. With them
	// it stands for a write to that channel, and is trapped.
	WaitFlags = 0x7c000000
)

// A Scope is what a filter traps.
type Scope int

const (
	// OnlyRDMA is the calls that only a process which looks for a device makes.
	OnlyRDMA Scope = iota
	// ForStatic is also every call that might be one of a static program's to rdma_cm or netlink.
	ForStatic
)

// A test is passed if a word of struct seccomp_data is from first to last.
type test struct{ offset, first, last uint32 }

const numberOffset, archOffset = 0, 4

func argument(i uint32) uint32 { return 16 + 8*i }

func is(offset, value uint32) test { return test{offset, value, value} }

func filter(scope Scope) ([]bpf.RawInstruction, error) {
	const trap, allow = unix.SECCOMP_RET_USER_NOTIF, unix.SECCOMP_RET_ALLOW
	rules := slices.Concat(
		rule(trap, unix.SYS_SOCKET, is(argument(0), unix.AF_NETLINK), is(argument(2), unix.NETLINK_RDMA)),
		rule(trap, unix.SYS_IOCTL, is(argument(1), VerbsIoctl)),
		rule(trap, unix.SYS_IOCTL, is(argument(1), StubIoctl)),
		rule(trap, unix.SYS_MSYNC, test{argument(2), WaitFlags, WaitFlags + 1<<24}),
	)
	if scope == ForStatic {
		const shortestCommand, longestCommand, shortestMessage = 12, 512, unix.SizeofNlMsghdr
		rules = slices.Concat(rules,
			rule(allow, unix.SYS_WRITE, is(argument(3), StubIoctl)), // the stub's own
			rule(trap, unix.SYS_WRITE, test{argument(0), 3, math.MaxInt32}, test{argument(2), shortestCommand, longestCommand}),
			rule(trap, unix.SYS_OPENAT, is(argument(2), unix.O_RDWR|unix.O_CLOEXEC)),
			rule(trap, unix.SYS_FSTAT),
			rule(trap, unix.SYS_NEWFSTATAT, is(argument(3), unix.AT_EMPTY_PATH)),
			rule(trap, unix.SYS_SENDMSG, is(argument(2), 0)),
			rule(trap, unix.SYS_SENDTO, test{argument(2), shortestMessage, math.MaxUint16}, is(argument(3), 0)),
		)
	}
	return bpf.Assemble(append(rules, bpf.RetConstant{Val: allow}))
}

// rule returns code that gives the verdict for a call which passes every test, and else goes on
// after its end.
func rule(verdict, number uint32, tests ...test) []bpf.Instruction {
	native := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	code := []bpf.Instruction{bpf.RetConstant{Val: verdict}}
	for _, t := range slices.Backward(append([]test{is(numberOffset, number), is(archOffset, native)}, tests...)) {
		code = append([]bpf.Instruction{
			bpf.LoadAbsolute{Off: t.offset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: t.last, SkipTrue: uint8(len(code) + 1)},
			bpf.JumpIf{Cond: bpf.JumpGreaterOrEqual, Val: t.first, SkipFalse: uint8(len(code))},
		}, code...)
	}
	return code
}
