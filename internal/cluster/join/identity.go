package join

import (
	"context"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"

	"github.com/proa-project/proa/internal/cluster/pki"
)

const (
	// IdentityFile is in the data directory of a machine that has joined.
	IdentityFile    = "member.json"
	identityVersion = 1
)

// identity is what a machine keeps of its membership.
type identity struct {
	ca  *x509.Certificate
	key *ecdsa.PrivateKey
}

// savedIdentity is the file's format. Both values are DER.
type savedIdentity struct {
	Version int    `json:"version"`
	CA      []byte `json:"ca"`
	Key     []byte `json:"key"`
}

// loadIdentity returns nil if the machine has never joined.
func loadIdentity(path string) (*identity, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var saved savedIdentity
	if err == nil {
		err = json.Unmarshal(data, &saved)
	}
	if err == nil && saved.Version != identityVersion {
		err = fmt.Errorf("it has format %d, and this program reads format %d", saved.Version, identityVersion)
	}
	id := &identity{}
	if err == nil {
		id.ca, err = x509.ParseCertificate(saved.CA)
	}
	if err == nil {
		id.key, err = x509.ParseECPrivateKey(saved.Key)
	}
	if err != nil {
		return nil, fmt.Errorf("read the node's key from %s: %w", path, err)
	}
	return id, nil
}

func (id *identity) save(path string) error {
	key, err := x509.MarshalECPrivateKey(id.key)
	if err != nil {
		return err
	}
	data, err := json.Marshal(savedIdentity{identityVersion, id.ca.Raw, key})
	if err != nil {
		return err
	}
	return pki.WritePrivate(path, data)
}

// newIdentity fetches the CA that a token pins, and makes a key.
func newIdentity(ctx context.Context, server *url.URL, t token) (*identity, error) {
	// Nothing is sent, and nothing of the answer is believed until it has matched the pin.
	transport := newTransport(&tls.Config{InsecureSkipVerify: true}, false)
	defer transport.CloseIdleConnections()
	der, err := call(ctx, transport, http.MethodGet, server.JoinPath(caPath), nil)
	if err != nil {
		return nil, err
	}
	ca, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, refusal{fmt.Errorf("%s is not a Proa server", server)}
	}
	if fingerprint(ca) != t.ca {
		return nil, refusal{fmt.Errorf("the token is for another cluster than the one at %s; run `proa token` on that server", server)}
	}
	key, err := pki.NewKey()
	return &identity{ca, key}, err
}
