package ref

import (
	"crypto/rand"
	"encoding/hex"
)

// NewID returns 16 random hex digits.
func NewID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return hex.EncodeToString(id[:])
}
