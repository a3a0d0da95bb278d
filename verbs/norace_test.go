//go:build !race

package verbs_test

const raceDetector = false
