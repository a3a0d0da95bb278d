// Package hardening has only tests. They use the public API as a program would,
// under the conditions that a program meets on a bad day: objects closed at any
// moment, floods, peers that are killed or stopped, and a kernel that will not send.
//
// Two flags make them do more:
//
//	go test ./internal/hardening -run Close -rounds 5000 -timeout 0
//	go test ./internal/hardening -run Kernel -netns   # needs ip, tc and user namespaces
package hardening
