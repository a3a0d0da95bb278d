// Package decoders has tshark and scapy read goroce's captures. The tests need
// Debian's tshark and python3-scapy, but neither root nor a guest:
//
//	go test -tags interop -count=1 ./interop/decoders
//
// docs/interop.md says what they cover.
package decoders
