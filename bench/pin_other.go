//go:build !linux

package main

import "errors"

func pinToOneCore() (unpin func() error, err error) {
	return nil, errors.New("-onecore works on Linux only")
}
