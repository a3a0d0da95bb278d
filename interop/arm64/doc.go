// Package arm64 runs goroce on an arm64 kernel, in a guest that interop/rxe-vm emulates. The tests
// need root on Debian amd64:
//
//	go test -tags interop -count=1 ./interop/arm64
//
// Most are those of cmd/goroce and interop/programs, cross-compiled. Yama is tested here too,
// since its scope is the whole machine's.
package arm64
