// Package process reaches the memory and the descriptors of another process on Linux, which
// must be a descendant of this one.
package process
