// Package fuzz holds the stateful fuzz target, and nothing but tests.
//
// FuzzDevice plays a script against one device on the fabric, in virtual time. A
// step is a call by the device's program, packets from its peer, or a pause. Most
// steps are right, so that the wrong ones meet a device in the middle of its work.
// After each, a model that shares no code with the device checks that
//
//   - every byte that has changed was named by a packet or a request, under a key
//     that granted it then;
//   - so was every byte that the device has sent;
//   - requests complete once each, in the order of their queue.
//
// In the end every request must complete, the connection manager must let go of
// all that it holds, and a bystander's QP must still work.
//
//	go test -run '^$' -fuzz FuzzDevice -fuzztime 10m -fuzzminimizetime 0 ./internal/fuzz
package fuzz
