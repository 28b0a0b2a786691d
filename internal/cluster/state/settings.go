package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/network"
)

const (
	// Embedded stands in place of endpoints, for an etcd that runs within the servers.
	Embedded = "embedded"

	defaultPrefix     = "/proa/"
	defaultPeerPort   = 2380
	membershipVersion = 1
)

// Etcd is the settings for it. A data directory remembers them, so they need be given only once.
type Etcd struct {
	// Endpoints are URLs, or only [Embedded].
	Endpoints []string `json:"endpoints,omitempty"`
	CAFile    string   `json:"caFile,omitempty"`
	CertFile  string   `json:"certFile,omitempty"`
	KeyFile   string   `json:"keyFile,omitempty"`
	Prefix    string   `json:"prefix,omitempty"`
	// PeerPort is where an embedded etcd listens for the other servers.
	PeerPort uint16 `json:"peerPort,omitempty"`
}

func (e Etcd) embedded() bool { return slices.Equal(e.Endpoints, []string{Embedded}) }

// Check names the setting that is wrong.
func (e Etcd) Check() error {
	for _, endpoint := range e.Endpoints {
		if u, err := url.Parse(endpoint); !e.embedded() && (err != nil || u.Port() == "" || u.User != nil || u.Scheme != "https" && u.Scheme != "http") {
			return fmt.Errorf("setting etcd.endpoints: must be %q, or URLs such as https://192.0.2.1:2379", Embedded)
		}
	}
	if (e.CertFile == "") != (e.KeyFile == "") {
		return errors.New("setting etcd.certFile: it and etcd.keyFile go together")
	}
	if e.Prefix != "" && (!strings.HasSuffix(e.Prefix, "/") || e.Prefix == "/") {
		return fmt.Errorf("setting etcd.prefix: must be a name that ends in a slash, such as %s", defaultPrefix)
	}
	return nil
}

// over returns these settings, with remembered ones for any that are unset.
func (e Etcd) over(remembered Etcd) (Etcd, error) {
	if len(e.Endpoints) == 0 {
		e.Endpoints = remembered.Endpoints
	}
	e.CAFile, e.CertFile, e.KeyFile = cmp.Or(e.CAFile, remembered.CAFile), cmp.Or(e.CertFile, remembered.CertFile), cmp.Or(e.KeyFile, remembered.KeyFile)
	e.Prefix, e.PeerPort = cmp.Or(e.Prefix, remembered.Prefix, defaultPrefix), cmp.Or(e.PeerPort, remembered.PeerPort, defaultPeerPort)
	if len(remembered.Endpoints) > 0 && (e.embedded() != remembered.embedded() || e.Prefix != remembered.Prefix) {
		return e, fmt.Errorf("this cluster is on etcd %s under %s; `proa backup` and `proa restore` move it to another",
			strings.Join(remembered.Endpoints, ","), remembered.Prefix)
	}
	return e, nil
}

// Common is the settings that all the servers of a cluster must agree on.
type Common struct {
	Network          network.Settings `json:"network"`
	TokenIssuer      string           `json:"tokenIssuer,omitempty"`
	CertificateNames []string         `json:"certificateNames,omitempty"`
}

// membership is the format of the file that puts a data directory on etcd.
type membership struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Etcd    Etcd   `json:"etcd"`
	// Filled means that the move to etcd has finished.
	Filled bool `json:"filled"`
	// PeerCA is an embedded etcd's authority, with its key.
	PeerCA string `json:"peerCA,omitempty"`
	// Peer is where that etcd last listened.
	Peer netip.AddrPort `json:"peer,omitzero"`
	// Others and Common are what a server was told when it joined.
	Others string  `json:"others,omitempty"`
	Common *Common `json:"common,omitempty"`
}

// loadMembership returns nil if the data directory is not on etcd.
func (c *Config) loadMembership() (*membership, error) {
	data, err := os.ReadFile(c.path(membershipFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	m := &membership{}
	if err == nil {
		err = json.Unmarshal(data, m)
	}
	if err == nil && m.Version != membershipVersion {
		err = fmt.Errorf("it has format %d, and this program reads format %d", m.Version, membershipVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.path(membershipFile), err)
	}
	return m, nil
}

// saveMembership writes only a change, so that a server can start on a full disk.
func (c *Config) saveMembership(m *membership) error {
	data, err := json.Marshal(m)
	if old, _ := os.ReadFile(c.path(membershipFile)); err != nil || slices.Equal(old, data) {
		return err
	}
	return pki.WritePrivate(c.path(membershipFile), data)
}

// Inherited returns the settings that a server was given when it joined, or nil if it never did.
func Inherited(dataDir string) (*Common, error) {
	m, err := (&Config{DataDir: dataDir}).loadMembership()
	if m == nil {
		return nil, err
	}
	return m.Common, nil
}
