package rig

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
)

// Fill makes b the random bytes of a seed. They are a cipher's key stream, since the race detector
// would check each store of math/rand's generators, which is many times slower.
func Fill(b []byte, seed uint64) {
	var key, iv [aes.BlockSize]byte
	binary.BigEndian.PutUint64(key[:], seed)
	block, _ := aes.NewCipher(key[:]) // fails only for a key of another length
	clear(b)
	cipher.NewCTR(block, iv[:]).XORKeyStream(b, b)
}
