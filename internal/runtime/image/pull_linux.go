package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Credentials are for the registry that an image's name has, and never go to a mirror.
type Credentials = authn.AuthConfig

// stallLimit ends a pull from a registry that has gone silent.
const stallLimit = 2 * time.Minute

type pullKey struct {
	name        string
	credentials Credentials
}

// pull is shared by all who ask for one image at once, and ends when the last has given up.
type pull struct {
	waiters int
	cancel  context.CancelFunc
	done    chan struct{}
	id      string
	err     error
}

// Pull asks the registry what ref stands for, fetches what is missing, and returns the image's ID.
func (s *Store) Pull(ctx context.Context, ref string, credentials Credentials) (string, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return "", fmt.Errorf("image %q: %w", ref, err)
	}
	key := pullKey{named.String(), credentials}
	s.mu.Lock()
	p := s.pulls[key]
	if p == nil {
		shared, cancel := context.WithCancel(context.WithoutCancel(ctx))
		p = &pull{cancel: cancel, done: make(chan struct{})}
		s.pulls[key] = p
		go func() {
			p.id, p.err = s.pull(shared, named, credentials)
			close(p.done)
		}()
	}
	p.waiters++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if p.waiters--; p.waiters == 0 {
			p.cancel()
			delete(s.pulls, key)
		}
	}()
	select {
	case <-p.done:
		return p.id, p.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// endpoint is one place that may have an image.
type endpoint struct {
	Registry
	host, prefix string
	mirrorOf     string
	credentials  Credentials
}

func (r Registries) endpoints(registry string, credentials Credentials) []endpoint {
	at := func(host string) endpoint {
		settings := r.Hosts[host]
		return endpoint{Registry: settings, host: host, credentials: Credentials{Username: settings.Username, Password: settings.Password}}
	}
	var endpoints []endpoint
	origin := at(registry)
	for _, mirror := range append(slices.Clone(origin.Mirrors), r.Mirror) {
		u, err := parseMirror(mirror)
		switch {
		case err != nil: // there is none for all
		case u.Host == registry && strings.Trim(u.Path, "/") == "":
			origin.PlainHTTP = u.Scheme == "http"
		default:
			e := at(u.Host)
			e.mirrorOf, e.prefix, e.PlainHTTP = registry, u.Path, u.Scheme == "http"
			endpoints = append(endpoints, e)
		}
	}
	if credentials != (Credentials{}) {
		origin.credentials = credentials
	}
	return append(endpoints, origin)
}

func (s *Store) pull(ctx context.Context, named reference.Named, credentials Credentials) (string, error) {
	var failures []string
	for _, e := range s.Registries.endpoints(reference.Domain(named), credentials) {
		id, err := s.pullFrom(ctx, e, named)
		if err == nil || ctx.Err() != nil {
			return id, err
		}
		failures = append(failures, fmt.Sprintf("from %s: %v", e.host, err))
	}
	return "", fmt.Errorf("pull %q %s", named, strings.Join(failures, "; "))
}

func (s *Store) pullFrom(ctx context.Context, e endpoint, named reference.Named) (string, error) {
	var options []name.Option
	if e.PlainHTTP {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(e.host, options...)
	if err != nil {
		return "", err
	}
	repository := registry.Repo(strings.TrimPrefix(path.Join(e.prefix, reference.Path(named)), "/"))
	var ref name.Reference
	names := []string{named.String()}
	switch named := named.(type) {
	case reference.Digested:
		ref, names = repository.Digest(named.Digest().String()), nil
	case reference.Tagged:
		ref = repository.Tag(named.Tag())
	}
	transport, err := s.transport(e)
	if err != nil {
		return "", err
	}
	defer transport.CloseIdleConnections()
	auth := authn.Anonymous
	if e.credentials != (Credentials{}) {
		auth = authn.FromConfig(e.credentials)
	}
	found, err := remote.Get(ref, remote.WithContext(ctx), remote.WithTransport(policy{e, transport}), remote.WithAuth(auth),
		remote.WithPlatform(platform()), remote.WithUserAgent("proa"), remote.WithJobs(parallelLayers),
		remote.WithRetryBackoff(remote.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Steps: 3}))
	if err != nil {
		return "", err
	}
	names = append(names, named.Name()+"@"+found.Digest.String())
	img, err := found.Image()
	if err != nil {
		return "", err
	}
	manifest, err := img.Manifest()
	if err != nil {
		return "", err
	}
	// Even for an image that we have, the registry must serve its configuration: a manifest alone
	// could name any image on this node.
	if manifest.Config.Size > maxDocument {
		return "", fmt.Errorf("the image's configuration is larger than %d bytes", maxDocument)
	}
	config, err := img.RawConfigFile()
	if err != nil {
		return "", err
	}
	progress, done := new(download), make(chan struct{})
	defer close(done)
	go s.report(named.String(), progress, done)
	return s.add(ctx, source{config: config, layers: len(manifest.Layers), names: names, open: func(i int) (io.ReadCloser, error) {
		blob, err := img.LayerByDigest(manifest.Layers[i].Digest)
		if err != nil {
			return nil, err
		}
		progress.expected.Add(manifest.Layers[i].Size)
		compressed, err := blob.Compressed() // checks the digest at its end
		return countedBlob{compressed, progress}, err
	}})
}

func platform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

func (s *Store) transport(e endpoint) (*http.Transport, error) {
	dial := s.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	t := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSHandshakeTimeout: 30 * time.Second, IdleConnTimeout: 30 * time.Second,
		MaxIdleConnsPerHost: parallelLayers, DisableCompression: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatientConn{conn}, nil
		},
	}
	if e.CAFile == "" {
		return t, nil
	}
	pem, err := os.ReadFile(e.CAFile)
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", e.CAFile)
	}
	t.TLSClientConfig = &tls.Config{RootCAs: roots}
	return t, nil
}

type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallLimit))
	return c.Conn.Read(p)
}

// policy decides between HTTP and HTTPS, which the library would guess from the address.
type policy struct {
	endpoint
	next http.RoundTripper
}

func (p policy) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme == "http" && !p.PlainHTTP {
		return nil, errors.New("plain HTTP is not allowed; set plainHTTP for this registry if it has no TLS")
	}
	if req.URL.Host == p.host {
		req = req.Clone(req.Context())
		if p.PlainHTTP && req.Response == nil { // a redirect says for itself
			req.URL.Scheme = "http"
		}
		if p.mirrorOf != "" && req.URL.RawQuery == "" && req.URL.Path != "/v2/" {
			req.URL.RawQuery = "ns=" + p.mirrorOf // tells a mirror of many registries which is meant
		}
	}
	return p.next.RoundTrip(req)
}
