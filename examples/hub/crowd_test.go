//go:build !race

package main

// crowd is the most clients that a test has at a time.
const crowd = 3000
