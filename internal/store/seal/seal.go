// Package seal encrypts Secrets on their way to a disk, to etcd or to a backup.
//
// A sealed object is the byte 's', 8 bytes of its key's SHA-256, and the AES-256-GCM of its encoding
// with the nonce in front. Its namespace and name are authenticated, so it cannot pass for another.
package seal

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const (
	keyBytes    = 32
	headerBytes = 1 + 8
)

// Secrets is the resource that is sealed.
var Secrets = store.Resource{Resource: "secrets"}

// Ring implements [store.Sealer]. It seals with its first key, and opens with any.
type Ring struct {
	keys atomic.Pointer[[]key]
}

type key struct {
	secret, header []byte
	aead           cipher.AEAD
}

// NewKey returns a random key.
func NewKey() []byte {
	secret := make([]byte, keyBytes)
	_, _ = rand.Read(secret) // it never fails
	return secret
}

// NewRing returns a ring of keys from [NewKey].
func NewRing(secrets ...[]byte) (*Ring, error) {
	r := &Ring{}
	return r, r.Set(secrets)
}

// Set replaces the keys.
func (r *Ring) Set(secrets [][]byte) error {
	if len(secrets) == 0 {
		return errors.New("there is no key for Secrets")
	}
	keys := make([]key, len(secrets))
	for i, secret := range secrets {
		if len(secret) != keyBytes {
			return fmt.Errorf("a key for Secrets has %d bytes, not %d", len(secret), keyBytes)
		}
		block, _ := aes.NewCipher(secret) // neither fails for a key of that length
		aead, _ := cipher.NewGCMWithRandomNonce(block)
		sum := sha256.Sum256(secret)
		keys[i] = key{secret, slices.Clip(append([]byte{'s'}, sum[:headerBytes-1]...)), aead}
	}
	r.keys.Store(&keys)
	return nil
}

// Keys returns what [Ring.Set] was given.
func (r *Ring) Keys() (secrets [][]byte) {
	for _, k := range *r.keys.Load() {
		secrets = append(secrets, k.secret)
	}
	return secrets
}

// Seal implements [store.Sealer].
func (r *Ring) Seal(resource store.Resource, name object.Key, data []byte) []byte {
	if resource != Secrets {
		return data
	}
	k := (*r.keys.Load())[0]
	return k.aead.Seal(k.header, nil, data, place(name))
}

// Unseal implements [store.Sealer].
func (r *Ring) Unseal(resource store.Resource, name object.Key, data []byte) ([]byte, error) {
	if resource != Secrets {
		return data, nil
	}
	for _, k := range *r.keys.Load() {
		if sealed, ok := bytes.CutPrefix(data, k.header); ok {
			return k.aead.Open(nil, nil, sealed, place(name))
		}
	}
	return nil, errors.New("it is not encrypted with any key in keys.json")
}

func place(name object.Key) []byte { return []byte(name.Namespace + "/" + name.Name) }
