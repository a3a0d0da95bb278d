// Package interop tests goroce against the Linux kernel's Soft-RoCE driver,
// rdma_rxe, in a QEMU guest. The tests need root on Debian amd64:
//
//	go test -tags interop -count=1 ./interop
//
// docs/interop.md says what they cover.
package interop
