// Package issuers accepts the tokens of outside OpenID Connect providers, as a file of kind
// AuthenticationConfiguration describes them. The file also says where anonymous requests may go.
//
// An edit to the file counts without a restart. One that is wrong is logged, and changes nothing.
package issuers

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/pkg/authentication/token/cache"
	"k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"github.com/proa-project/proa/internal/manifest"
)

const (
	// rememberFor is how long a token that was found good is not verified again.
	rememberFor = 10 * time.Second
	// handOver is how long the old configuration stays while the new one's providers are found.
	handOver = 10 * time.Second
)

// Issuers is safe for concurrent use.
type Issuers struct {
	path     string
	reserved []string
	current  atomic.Pointer[configuration]
}

type configuration struct {
	text      []byte
	anonymous *apiserver.AnonymousAuthConfig
	providers []oidc.AuthenticatorTokenWithHealthCheck
	tokens    authenticator.Token
	stop      context.CancelFunc
}

// Load reads the file, which may not name a reserved issuer. Providers are reached in the
// background, until ctx ends.
func Load(ctx context.Context, path string, reserved ...string) (*Issuers, error) {
	i := &Issuers{path: path, reserved: reserved}
	c, err := i.read(ctx)
	i.current.Store(c)
	return i, err
}

// read returns the current configuration if the file has not changed.
func (i *Issuers) read(ctx context.Context) (*configuration, error) {
	text, err := manifest.ReadText(i.path)
	if old := i.current.Load(); err != nil || old != nil && bytes.Equal(old.text, text) {
		return old, err
	}
	c := &configuration{text: text}
	ctx, c.stop = context.WithCancel(ctx)
	if err := c.start(ctx, i.reserved); err != nil {
		c.stop()
		return nil, fmt.Errorf("read the authentication configuration %s: %w", i.path, err)
	}
	return c, nil
}

func (c *configuration) start(ctx context.Context, reserved []string) error {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	decoded, err := runtime.Decode(serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder(), c.text)
	if err != nil {
		return err
	}
	file, ok := decoded.(*apiserver.AuthenticationConfiguration)
	if !ok {
		return fmt.Errorf("its kind must be AuthenticationConfiguration, not %T", decoded)
	}
	compiler := cel.NewDefaultCompiler()
	if err := validation.ValidateAuthenticationConfiguration(compiler, file, reserved).ToAggregate(); err != nil {
		return err
	}
	var all []authenticator.Token
	for _, jwt := range file.JWT {
		options := oidc.Options{JWTAuthenticator: jwt, Compiler: compiler, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms(), DisallowedIssuers: reserved}
		if ca := jwt.Issuer.CertificateAuthority; ca != "" {
			if options.CAContentProvider, err = dynamiccertificates.NewStaticCAContent(jwt.Issuer.URL, []byte(ca)); err != nil {
				return err
			}
		}
		provider, err := oidc.New(ctx, options)
		if err != nil {
			return err
		}
		c.providers, all = append(c.providers, provider), append(all, provider)
	}
	c.anonymous, c.tokens = file.Anonymous, cache.New(union.New(all...), false, rememberFor, 0)
	return nil
}

// AuthenticateToken implements [authenticator.Token].
func (i *Issuers) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	return i.current.Load().tokens.AuthenticateToken(ctx, token)
}

// AllowsAnonymous reports whether a request for a path may come without credentials.
func (i *Issuers) AllowsAnonymous(path string) bool {
	a := i.current.Load().anonymous
	return a == nil || a.Enabled && (len(a.Conditions) == 0 || slices.Contains(a.Conditions, apiserver.AnonymousAuthCondition{Path: path}))
}

// Follow takes up edits to the file until ctx ends.
func (i *Issuers) Follow(ctx context.Context, log *slog.Logger) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", i.path, err)
	}
	defer func() { _ = watcher.Close() }()
	if err := watcher.Add(filepath.Dir(i.path)); err != nil { // editors replace a file rather than write to it
		return fmt.Errorf("watch %s: %w", i.path, err)
	}
	var reported string
	for {
		if err := i.reload(ctx); err == nil {
			reported = ""
		} else if reported != err.Error() { // the log itself may lie in that folder
			reported = err.Error()
			log.Error("kept the old authentication configuration", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Events:
		case _ = <-watcher.Errors: // events were lost
		}
	}
}

func (i *Issuers) reload(ctx context.Context) error {
	c, err := i.read(ctx)
	if err != nil || c == i.current.Load() {
		return err
	}
	// The library offers nothing to wait on. A provider that is down must not hold up the edit for good.
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, handOver, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(c.providers, func(p oidc.AuthenticatorTokenWithHealthCheck) bool { return p.HealthCheck() != nil }), nil
	})
	i.current.Swap(c).stop()
	return nil
}
