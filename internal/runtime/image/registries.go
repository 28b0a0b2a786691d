// Package image keeps container images unpacked on disk, ready to be mounted as overlays.
//
// Every digest is checked, and a layer cannot write outside its folder. Images share the layers
// that they start with. An image is usable before it is durable: after a power cut it is either
// whole or absent. Several processes may use one store at once. Credentials go only to the registry
// that they are for, and plain HTTP is used only where it was asked for.
package image

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// Registries says where images come from.
type Registries struct {
	// Mirror is the URL of a mirror of every registry. It is tried after a registry's own mirrors,
	// and before the registry itself.
	Mirror string `json:"mirror,omitempty"`
	// Hosts has settings by host, such as "docker.io" or "registry.example:5000". Those for a
	// mirror's host apply to that mirror.
	Hosts map[string]Registry `json:"hosts,omitempty"`
}

// Registry holds the settings for one host.
type Registry struct {
	// Mirrors are URLs, tried in order. A path in one is put before the repository's name.
	Mirrors  []string `json:"mirrors,omitempty"`
	Username string   `json:"username,omitempty"`
	Password string   `json:"password,omitempty"`
	// CAFile has certificates to trust besides the machine's.
	CAFile    string `json:"caFile,omitempty"`
	PlainHTTP bool   `json:"plainHTTP,omitempty"`
}

// Validate refuses settings that no pull could use.
func (r Registries) Validate() error {
	var errs []error
	if r.Mirror != "" {
		_, err := parseMirror(r.Mirror)
		errs = append(errs, err)
	}
	for host, registry := range r.Hosts {
		if strings.Contains(host, "/") {
			errs = append(errs, fmt.Errorf("registry %q: give only its host and port, such as registry.example:5000", host))
		}
		for _, mirror := range registry.Mirrors {
			_, err := parseMirror(mirror)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func parseMirror(mirror string) (*url.URL, error) {
	u, err := url.Parse(mirror)
	switch {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, fmt.Errorf("registry mirror %q: want a URL that starts with https:// or http://", mirror)
	case u.User != nil:
		return nil, fmt.Errorf("registry mirror %q: put its username and password in the settings for its host", u.Redacted())
	}
	return u, nil
}
