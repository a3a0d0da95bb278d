// Package cserver shows a Go test that is the peer of a C program, rdma-core's rdma_server, and
// drops one of its packets. It needs Linux, and Debian's rdmacm-utils and ibverbs-providers:
//
//	go test -tags interop ./examples/cserver
package cserver
