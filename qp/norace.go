//go:build !race

package qp

const raceDetector = false
