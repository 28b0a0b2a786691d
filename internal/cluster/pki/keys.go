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
	"runtime"

	"github.com/moby/sys/atomicwriter"
	"k8s.io/client-go/util/keyutil"

	"github.com/proa-project/proa/internal/store/seal"
)

const (
	// KeysFile is the name of the file in a data directory.
	KeysFile    = "keys.json"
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
	// Secrets encrypts them at rest.
	Secrets *seal.Ring
}

// savedKeys is the file's format. Each string is PEM.
type savedKeys struct {
	Version      int      `json:"version"`
	CA           string   `json:"ca"`
	FrontProxyCA string   `json:"frontProxyCA"`
	Token        string   `json:"token"`
	Secrets      [][]byte `json:"secrets"`
}

// NewKeys returns those of a new cluster.
func NewKeys() (*Keys, error) {
	ca, errCA := NewAuthority("proa")
	frontProxy, errProxy := NewAuthority("proa front proxy")
	token, errToken := NewKey()
	ring, errRing := seal.NewRing(seal.NewKey())
	return &Keys{ca, frontProxy, token, ring}, errors.Join(errCA, errProxy, errToken, errRing)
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
	return keys, keys.Save(dir)
}

// Marshal returns what the keys' file holds.
func (k *Keys) Marshal() []byte {
	data, _ := json.Marshal(savedKeys{keysVersion, k.CA.PEM(), k.FrontProxyCA.PEM(), string(KeyPEM(k.Token)), k.Secrets.Keys()}) // text cannot fail
	return data
}

// Save writes the keys to a data directory.
func (k *Keys) Save(dir string) error { return WritePrivate(filepath.Join(dir, KeysFile), k.Marshal()) }

// WritePrivate replaces a file with one that its owner alone can read, and that a power cut cannot undo.
func WritePrivate(path string, data []byte) error {
	if err := atomicwriter.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" { // which has no such call
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Load returns the keys in a data directory, or an error that wraps fs.ErrNotExist.
func Load(dir string) (*Keys, error) {
	path := filepath.Join(dir, KeysFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	keys, err := ParseKeys(data)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's keys from %s: %w", path, err)
	}
	return keys, nil
}

// ParseKeys reads the result of [Keys.Marshal].
func ParseKeys(data []byte) (*Keys, error) {
	var saved savedKeys
	if err := json.Unmarshal(data, &saved); err != nil {
		return nil, err
	}
	if saved.Version != keysVersion {
		return nil, fmt.Errorf("it has format %d, and this program reads format %d", saved.Version, keysVersion)
	}
	ca, errCA := ParsePair(saved.CA)
	frontProxy, errProxy := ParsePair(saved.FrontProxyCA)
	token, errToken := parseKey(saved.Token)
	ring, errRing := seal.NewRing(saved.Secrets...)
	return &Keys{ca, frontProxy, token, ring}, errors.Join(errCA, errProxy, errToken, errRing)
}

// PEM encodes the certificate and then the key.
func (p *Pair) PEM() string { return string(p.CertificatePEM()) + string(KeyPEM(p.Key)) }

// ParsePair reads the result of [Pair.PEM].
func ParsePair(text string) (*Pair, error) {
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
