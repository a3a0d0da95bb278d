//go:build race

package qp

const raceDetector = true
