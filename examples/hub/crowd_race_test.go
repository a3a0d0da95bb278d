//go:build race

package main

// crowd is smaller under the race detector, which makes each client ten times as costly.
const crowd = 600
