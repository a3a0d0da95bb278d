//go:build race

package verbstest_test

const raceEnabled = true
