package udp

// acceptZeroChecksums has no socket option to set here.
func acceptZeroChecksums(int) {}
