package apiserver

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/proa-project/proa/internal/auth"
)

// peer is what a connection's client certificate proves.
type peer struct {
	once  sync.Once
	user  user.Info
	until time.Time
	err   error
}

type peerKey struct{}

// ConnContext lets a client's certificate be verified once for all the requests on its connection.
func (s *Server) ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, peerKey{}, &peer{})
}

func bearerAuthenticators(a *auth.Auth) []authenticator.Request {
	tokens := authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		who, _, err := a.Token(ctx, token, nil)
		return &authenticator.Response{User: who}, err == nil, err
	})
	return []authenticator.Request{bearertoken.New(tokens), websocket.NewProtocolAuthenticator(tokens)}
}

// authenticate takes the first credential that is good. A request with none is anonymous, but one
// with only bad ones is refused.
func (x *exchange) authenticate() error {
	defer delete(x.r.Header, "Authorization") // no proxy may pass it on
	var refusal error
	if x.r.TLS != nil && len(x.r.TLS.PeerCertificates) > 0 {
		if x.attributes.User, refusal = x.certificateHolder(); refusal == nil {
			return nil
		}
	}
	for _, bearer := range x.bearer {
		response, ok, err := bearer.AuthenticateRequest(x.r)
		if ok {
			x.attributes.User = response.User
			return nil
		}
		if err != nil {
			refusal = err
		}
	}
	if allows := x.config.AllowsAnonymous; refusal == nil && allows != nil && !allows(x.r.URL.Path) {
		refusal = errors.New("anonymous requests are switched off")
	}
	if refusal != nil {
		x.config.Log.Debug("refused a request's credentials", "from", x.r.RemoteAddr, "error", refusal)
		return apierrors.NewUnauthorized("Unauthorized")
	}
	x.attributes.User = auth.Anonymous()
	return nil
}

func (x *exchange) certificateHolder() (user.Info, error) {
	chain := x.r.TLS.PeerCertificates
	if p, ok := x.r.Context().Value(peerKey{}).(*peer); ok {
		p.once.Do(func() { p.user, p.until, p.err = x.config.Auth.Certificate(chain) })
		if p.err == nil && time.Now().Before(p.until) {
			return p.user, nil
		}
	}
	who, _, err := x.config.Auth.Certificate(chain)
	return who, err
}

// impersonate changes the user to the one whom the headers ask for, if that is allowed.
func (x *exchange) impersonate() error {
	var wanted *user.DefaultInfo
	for name, values := range x.r.Header {
		if !strings.HasPrefix(name, "Impersonate-") || len(values) == 0 {
			continue
		}
		if wanted == nil {
			wanted = &user.DefaultInfo{}
		}
		if key, extra := strings.CutPrefix(name, authenticationv1.ImpersonateUserExtraHeaderPrefix); extra {
			addExtra(wanted, strings.ToLower(key), values)
		}
		switch name {
		case authenticationv1.ImpersonateUserHeader:
			wanted.Name = values[0]
		case authenticationv1.ImpersonateUIDHeader:
			wanted.UID = values[0]
		case authenticationv1.ImpersonateGroupHeader:
			wanted.Groups = values
		}
		delete(x.r.Header, name) // no proxy may pass it on
	}
	if wanted == nil || wanted.Name == "" && wanted.UID == "" && wanted.Groups == nil && wanted.Extra == nil {
		return nil
	}
	who, err := x.config.Auth.Impersonate(x.r.Context(), x.attributes, wanted)
	if err == nil {
		x.attributes.User = who
		x.audit.Impersonating(who)
	}
	return err
}

func addExtra(to *user.DefaultInfo, key string, values []string) {
	if unescaped, err := url.PathUnescape(key); err == nil {
		key = unescaped
	}
	if to.Extra == nil {
		to.Extra = map[string][]string{}
	}
	to.Extra[key] = append(to.Extra[key], values...)
}

// describe says what the request is for, in the terms of authorization.
func (x *exchange) describe() {
	info, a := x.info, &x.attributes
	a.ResourceRequest, a.Path, a.Verb = info.IsResourceRequest, info.Path, info.Verb
	a.APIGroup, a.APIVersion, a.Resource, a.Subresource = info.APIGroup, info.APIVersion, info.Resource, info.Subresource
	a.Namespace, a.Name = info.Namespace, info.Name
	if info.FieldSelector != "" {
		var selector fields.Selector
		if selector, a.FieldSelectorParsingErr = fields.ParseSelector(info.FieldSelector); a.FieldSelectorParsingErr == nil {
			a.FieldSelectorRequirements = selector.Requirements()
		}
	}
	if info.LabelSelector != "" {
		a.LabelSelectorRequirements, a.LabelSelectorParsingErr = labels.ParseToRequirements(info.LabelSelector)
	}
}

func (x *exchange) authorize(attributes *authorizer.AttributesRecord) error {
	reason, err := x.config.Auth.Require(x.r.Context(), attributes)
	x.audit.Authorized(err == nil, reason)
	return err
}

// serveIssuer and serveKeys let others verify service account tokens, by OpenID Connect discovery.
func (x *exchange) serveIssuer() error {
	x.Header().Set("Cache-Control", "public, max-age=3600")
	base := strings.TrimSuffix(x.config.Auth.Tokens.Issuer(), "/")
	if base == auth.DefaultIssuer { // which resolves only within the cluster
		base = "https://" + cmp.Or(x.config.Address, x.r.Host)
	}
	return x.replyJSON(map[string]any{
		"issuer":                                x.config.Auth.Tokens.Issuer(),
		"jwks_uri":                              base + "/openid/v1/jwks",
		"response_types_supported":              []string{"id_token"},
		"subject_types_supported":               []string{"public"},
		"id_token_signing_alg_values_supported": []string{"ES256"},
	})
}

func (x *exchange) serveKeys() error {
	key, err := x.config.Auth.Tokens.JSONWebKey()
	if err != nil {
		return err
	}
	x.Header().Set("Cache-Control", "public, max-age=3600")
	b := x.newBody(http.StatusOK, "application/jwk-set+json")
	return b.close(b.addJSON(map[string]any{"keys": []any{key}}))
}
