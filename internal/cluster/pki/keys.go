package pki

import (
	"crypto/ecdsa"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
	"k8s.io/client-go/util/keyutil"
)

const (
	keysFile    = "keys.json"
	keysVersion = 1
)

// Keys are the secrets that a cluster's identity rests on.
type Keys struct {
	// CA signs the certificates of servers, nodes and users.
	CA *Pair
	// FrontProxyCA signs the certificate that extension API servers take users' names from.
	FrontProxyCA *Pair
	// Token signs service account tokens.
	Token *ecdsa.PrivateKey
}

// savedKeys is the file's format. Each value is PEM.
type savedKeys struct {
	Version      int    `json:"version"`
	CA           string `json:"ca"`
	FrontProxyCA string `json:"frontProxyCA"`
	Token        string `json:"token"`
}

// NewKeys returns those of a new cluster.
func NewKeys() (*Keys, error) {
	ca, errCA := NewAuthority("proa")
	frontProxy, errProxy := NewAuthority("proa front proxy")
	token, errToken := NewKey()
	return &Keys{ca, frontProxy, token}, errors.Join(errCA, errProxy, errToken)
}

// LoadOrCreate returns the keys in a data directory, and makes them if there are none.
func LoadOrCreate(dir string) (*Keys, error) {
	keys, err := Load(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return keys, err
	}
	if keys, err = NewKeys(); err != nil {
		return nil, err
	}
	both := func(p *Pair) string { return string(p.CertificatePEM()) + string(KeyPEM(p.Key)) }
	data, err := json.Marshal(savedKeys{keysVersion, both(keys.CA), both(keys.FrontProxyCA), string(KeyPEM(keys.Token))})
	if err != nil {
		return nil, err
	}
	return keys, atomicwriter.WriteFile(filepath.Join(dir, keysFile), data, 0o600)
}

// Load returns the keys in a data directory, or an error that wraps fs.ErrNotExist.
func Load(dir string) (*Keys, error) {
	path := filepath.Join(dir, keysFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	keys, err := parseKeys(data)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's keys from %s: %w", path, err)
	}
	return keys, nil
}

func parseKeys(data []byte) (*Keys, error) {
	var saved savedKeys
	if err := json.Unmarshal(data, &saved); err != nil {
		return nil, err
	}
	if saved.Version != keysVersion {
		return nil, fmt.Errorf("it has format %d, and this program reads format %d", saved.Version, keysVersion)
	}
	ca, errCA := parsePair(saved.CA)
	frontProxy, errProxy := parsePair(saved.FrontProxyCA)
	token, errToken := parseKey(saved.Token)
	return &Keys{ca, frontProxy, token}, errors.Join(errCA, errProxy, errToken)
}

func parsePair(text string) (*Pair, error) {
	pair, err := tls.X509KeyPair([]byte(text), []byte(text))
	if err != nil {
		return nil, err
	}
	key, err := parseKey(text)
	return &Pair{pair.Leaf, key}, err
}

func parseKey(text string) (*ecdsa.PrivateKey, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM([]byte(text))
	key, ok := parsed.(*ecdsa.PrivateKey)
	if err == nil && !ok {
		err = errors.New("a key is not ECDSA")
	}
	return key, err
}
