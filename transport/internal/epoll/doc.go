// Package epoll is where a device's goroutine sleeps on Linux, until a packet or an alarm.
//
// A socket that Go's poller watches costs every sender a wake-up, even while another goroutine
// is polling it. So Go's poller watches a private epoll descriptor, and a network decides
// which of its sockets are in that, and when.
package epoll
