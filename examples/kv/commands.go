package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
)

var errNoKey = errors.New("no such key")

func (c *client) get(ctx context.Context, key string) (string, error) {
	e, _, err := c.snapshot(ctx, c.bucketOf(key))
	value, ok := e[key]
	if err == nil && !ok {
		err = fmt.Errorf("%w: %q", errNoKey, key)
	}
	return value, err
}

func (c *client) put(ctx context.Context, key, value string) error {
	return c.update(ctx, c.bucketOf(key), func(e entries) error {
		e[key] = value
		return nil
	})
}

func (c *client) del(ctx context.Context, key string) error {
	return c.update(ctx, c.bucketOf(key), func(e entries) error {
		if _, ok := e[key]; !ok {
			return fmt.Errorf("%w: %q", errNoKey, key)
		}
		delete(e, key)
		return nil
	})
}

// incr adds one to a decimal value, or to 0 if there is none, and returns the sum.
func (c *client) incr(ctx context.Context, key string) (n int64, err error) {
	err = c.update(ctx, c.bucketOf(key), func(e entries) (err error) {
		if value, ok := e[key]; ok {
			n, err = strconv.ParseInt(value, 10, 64)
			if err != nil || n == math.MaxInt64 {
				return fmt.Errorf("%q is %q, not a number that can be incremented", key, value)
			}
		}
		n++
		e[key] = strconv.FormatInt(n, 10)
		return nil
	})
	return n, err
}
