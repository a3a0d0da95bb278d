//go:build interop && linux

package interop

// A difference is a question of TestDifferential that goroce answers otherwise than rxe, on purpose.
type difference struct{ question, rxe, goroce string }

// differences is by program. An entry fails the test unless both answer as it says.
var differences = map[string][]difference{}
