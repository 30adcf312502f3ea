package walmask

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"strings"
)

// Key is what walmask computes with the masking key, which never enters the sandbox. Its results depend on the
// key and on the mask's label. A mask gets it as a parameter.
type Key struct{ holder keyHolder }

type keyHolder interface {
	digest(message string) [32]byte
	permute(member [40]byte) uint64
}

// Digest gives bytes that nobody can compute without the key: HMAC-SHA256(HMAC-SHA256(key, label), message).
func (k Key) Digest(message string) [32]byte {
	return k.holder.digest(message)
}

// Dice gives a generator that is seeded with the keyed digest of the values, for making up stable fakes.
func (k Key) Dice(values ...string) *rand.Rand {
	// UTF-8 lacks this byte, so no two lists of values give one message.
	const separator = "\xff"
	return rand.New(rand.NewChaCha8(k.Digest(separator + strings.Join(values, separator))))
}

// Permute maps a number below size to another, one to one. Each size and tweak has its own permutation.
// It panics unless value is below size.
func (k Key) Permute(value, size, tweak uint64) uint64 {
	if value >= size {
		panic("walmask: Permute needs a value below its size")
	}
	var member [40]byte
	binary.LittleEndian.PutUint64(member[0:], value)
	binary.LittleEndian.PutUint64(member[16:], size)
	binary.LittleEndian.PutUint64(member[32:], tweak)
	return k.holder.permute(member)
}

// TestKey is the public key of `walmask plugin test`, for unit tests. A mask's label is its name, unless a
// rule gives another. Permute does not work with it.
func TestKey(label string) Key {
	return Key{testKey(sign([]byte("the-public-key-of-walmask-plugin-test"), strings.ToLower(label)))}
}

type testKey [32]byte

func (k testKey) digest(message string) [32]byte {
	return sign(k[:], message)
}

func (testKey) permute([40]byte) uint64 {
	panic("walmask: Permute needs walmask itself: test this mask in cases.toml")
}

func sign(key []byte, message string) [32]byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(message))
	return [32]byte(mac.Sum(nil))
}
