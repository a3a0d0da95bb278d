//go:build !amd64 || purego

package wire

func sumBlocks(crc uint32, b []byte) uint32 { return sumPortably(crc, b) }
