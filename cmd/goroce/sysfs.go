//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// With -sysfs the command has a mount namespace, in which /sys/class has the run's devices. That
// is not the default, since in the user namespace that it needs all files of other users seem to
// be nobody's. The mounts are made by this program again, with this first argument.
const mounterFlag = "--mounter"

func throughMounter(cmd *exec.Cmd) {
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{os.Args[0], "run", mounterFlag, cmd.Path}, cmd.Args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	attr, uid, gid := cmd.SysProcAttr, os.Geteuid(), os.Getegid()
	if uid != 0 {
		attr.Cloneflags, attr.AmbientCaps = attr.Cloneflags|unix.CLONE_NEWUSER, []uintptr{unix.CAP_SYS_ADMIN}
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
	}
}

func mountAndExec(path string, args []string) (exitCode int) {
	runtime.LockOSThread() // capabilities are the thread's
	if err := errors.Join(mountClasses(), unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)); err != nil {
		return fail(fmt.Errorf("-sysfs: %w", err))
	}
	fail(fmt.Errorf("%s: %w", path, asShellWould(func(path string, args []string) error { return unix.Exec(path, args, os.Environ()) }, path, args)))
	return cannotRun
}

// mountClasses covers /sys/class with a directory that has all its entries, and ours.
func mountClasses() error {
	const classes = "/sys/class"
	ours := []string{"infiniband", "infiniband_verbs"}
	original, err := os.Open(classes)
	if err != nil {
		return err
	}
	defer original.Close()
	names, err := original.Readdirnames(0)
	if err := errors.Join(err, unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")); err != nil {
		return err
	}
	if err := unix.Mount("goroce", classes, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, name := range names {
		from, to := fmt.Sprintf("/proc/self/fd/%d/%s", original.Fd(), name), filepath.Join(classes, name)
		if !slices.Contains(ours, name) {
			err = errors.Join(err, os.Mkdir(to, 0o755), unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, ""))
		}
	}
	for _, name := range ours {
		err = errors.Join(err, os.Symlink(filepath.Join(os.Getenv("SYSFS_PATH"), "class", name), filepath.Join(classes, name)))
	}
	return err
}
