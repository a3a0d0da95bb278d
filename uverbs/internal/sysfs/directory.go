//go:build linux && (amd64 || arm64)

// Package sysfs keeps a host's directory, which stands for /sys. Its dev/infiniband stands for
// /dev/infiniband, whose files only root could create. Each of ours is a link to a harmless character
// device, which the first command replaces with the context's file.
package sysfs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// The paths of Linux's, and those that belong to a host.
const (
	DeviceDirectory = "/dev/infiniband"
	ClassDirectory  = "/sys/class/infiniband"

	DirectoryPrefix    = "/dev/shm/gr"
	ListenersDirectory = "/listening"
)

// MakeDirectory returns a new one on tmpfs, whose path is as long as DeviceDirectory. It is locked
// for as long as it is open.
func MakeDirectory() (*os.File, error) {
	removeStaleDirectories()
	var path string
	err := fs.ErrExist
	for errors.Is(err, fs.ErrExist) {
		path = (DirectoryPrefix + rand.Text())[:len(DeviceDirectory)]
		err = os.Mkdir(path, 0o755)
	}
	if err != nil {
		return nil, fmt.Errorf("queues are kept in /dev/shm, which must be a writable tmpfs: %w", err)
	}
	dir, err := os.Open(path)
	if err == nil {
		err = errors.Join(unix.Flock(int(dir.Fd()), unix.LOCK_EX), os.Mkdir(path+ListenersDirectory, 0o755)) // which marks it as a host's
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close(), os.RemoveAll(path))
	}
	return dir, nil
}

// removeStaleDirectories removes this user's that a killed host has left.
func removeStaleDirectories() {
	paths, _ := filepath.Glob(DirectoryPrefix + strings.Repeat("?", len(DeviceDirectory)-len(DirectoryPrefix))) // the pattern is good
	for _, path := range paths {
		var stat unix.Stat_t
		if unix.Lstat(path+ListenersDirectory, &stat) != nil || unix.Lstat(path, &stat) != nil || int(stat.Uid) != os.Geteuid() {
			continue
		}
		if dir, err := os.Open(path); err == nil {
			if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				_ = os.RemoveAll(path) // another host may be doing the same
			}
			dir.Close()
		}
	}
}

// RemoveTree needs one descriptor, where os.RemoveAll needs one for each level. It follows no link.
func RemoveTree(path string) error {
	if err := unix.Unlink(path); errors.Is(err, unix.ENOENT) {
		return nil
	} else if !errors.Is(err, unix.EISDIR) {
		return os.NewSyscallError("unlink "+path, err)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		err = errors.Join(err, RemoveTree(filepath.Join(path, entry.Name())))
	}
	return errors.Join(err, os.NewSyscallError("rmdir "+path, unix.Rmdir(path)))
}

// OwnPath returns the path in a host's directory that stands for one of Linux's RDMA files, and any
// other as it is.
func OwnPath(dir, name string) string {
	for _, linux := range []string{DeviceDirectory, ClassDirectory, ClassDirectory + "_verbs", "/sys/class/misc/rdma_cm"} {
		if name == linux || strings.HasPrefix(name, linux+"/") {
			return dir + strings.TrimPrefix(name, "/sys")
		}
	}
	return name
}
