// Package join adds a machine to a cluster. It has both ends: the server's [Gate] and the machine's [Member].
//
// It promises:
//   - A machine sends its token only to a server that the token's CA has signed for.
//   - A node's key never leaves its machine. Once it has joined, the key alone gets it certificates.
//   - A token cannot be used to take the name of a node that exists.
//   - Of other nodes and their pods, a node sees only what its network needs.
package join

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/proa-project/proa/internal/cluster/pki"
)

const tokenFormat = "proa1"

// token is "proa1.CA.EXPIRY.PROOF". The server keeps no record of it, so it can be made while the
// server is stopped, from the keys alone.
type token struct {
	ca      string // the fingerprint
	expires time.Time
	proof   string
}

// NewToken returns one that lets any number of machines join until it expires.
func NewToken(keys *pki.Keys, expires time.Time) string {
	t := token{ca: fingerprint(keys.CA.Certificate), expires: expires}
	return t.claims() + "." + t.prove(keys)
}

// fingerprint identifies a certificate's key.
func fingerprint(certificate *x509.Certificate) string {
	return digest(certificate.RawSubjectPublicKeyInfo)
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func (t token) claims() string { return fmt.Sprintf("%s.%s.%d", tokenFormat, t.ca, t.expires.Unix()) }

func (t token) prove(keys *pki.Keys) string {
	secret, _ := keys.CA.Key.Bytes() // neither fails for a P-256 key
	key, _ := hkdf.Key(sha256.New, secret, nil, "proa join token", sha256.Size)
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(t.claims()))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

func parseToken(text string) (token, error) {
	parts := strings.Split(strings.TrimSpace(text), ".")
	if len(parts) == 4 && parts[0] == tokenFormat {
		if expires, err := strconv.ParseInt(parts[2], 10, 64); err == nil {
			return token{ca: parts[1], expires: time.Unix(expires, 0), proof: parts[3]}, nil
		}
	}
	return token{}, errors.New("the token is not one that `proa token` prints")
}

// checkToken says why a token does not admit its bearer.
func checkToken(text string, keys *pki.Keys) error {
	if text == "" {
		return errors.New("this machine is not a member of the cluster; give --token, from `proa token` on the server")
	}
	t, err := parseToken(text)
	switch {
	case err != nil:
		return err
	case !hmac.Equal([]byte(t.proof), []byte(t.prove(keys))):
		return errors.New("the token is wrong; copy all of what `proa token` prints")
	case time.Now().After(t.expires):
		return fmt.Errorf("the token expired at %s; get another with `proa token`", t.expires.UTC().Format(time.RFC3339))
	}
	return nil
}
