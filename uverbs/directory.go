//go:build linux && (amd64 || arm64)

package uverbs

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

const directoryPrefix = "/dev/shm/gr"

// makeDirectory returns a new one on tmpfs, whose path is as long as deviceDirectory. It is locked
// for as long as it is open.
func makeDirectory() (*os.File, error) {
	removeStaleDirectories()
	var path string
	err := fs.ErrExist
	for errors.Is(err, fs.ErrExist) {
		path = (directoryPrefix + rand.Text())[:len(deviceDirectory)]
		err = os.Mkdir(path, 0o755)
	}
	if err != nil {
		return nil, fmt.Errorf("queues are kept in /dev/shm, which must be a writable tmpfs: %w", err)
	}
	dir, err := os.Open(path)
	if err == nil {
		err = errors.Join(unix.Flock(int(dir.Fd()), unix.LOCK_EX), os.Mkdir(path+listenersDirectory, 0o755)) // which marks it as a host's
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close(), os.RemoveAll(path))
	}
	return dir, nil
}

// removeStaleDirectories removes this user's that a killed host has left.
func removeStaleDirectories() {
	paths, _ := filepath.Glob(directoryPrefix + strings.Repeat("?", len(deviceDirectory)-len(directoryPrefix))) // the pattern is good
	for _, path := range paths {
		var stat unix.Stat_t
		if unix.Lstat(path+listenersDirectory, &stat) != nil || unix.Lstat(path, &stat) != nil || int(stat.Uid) != os.Geteuid() {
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
