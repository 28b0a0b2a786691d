// Package auth decides who a request comes from, and what they may do.
//
// Decisions are made from the store as it is at that moment: a role, binding, service account or pod
// that has been changed or deleted counts from the very next request. Only what cannot change is
// remembered, such as a signature having been verified. Reading credentials out of an HTTP request
// belongs to package apiserver, and the API's reviews to package identity.
package auth

import (
	"context"
	"crypto/ecdsa"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	x509auth "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// DefaultIssuer is the issuer, and the audience, of service account tokens unless one is configured.
const DefaultIssuer = "https://kubernetes.default.svc.cluster.local"

// ErrInvalidToken is the answer to a token that no issuer recognises.
var ErrInvalidToken = errors.New("invalid bearer token")

// Config is what identities are checked against.
type Config struct {
	Store *store.Store
	// ClientCAs sign client certificates. With none, no certificate is accepted.
	ClientCAs *x509.CertPool
	// TokenKey signs service account tokens. It is on the P-256 curve.
	TokenKey *ecdsa.PrivateKey
	// Issuer is DefaultIssuer if empty.
	Issuer string
	// External recognises the tokens of other issuers. It may be nil.
	External authenticator.Token
}

// Auth is safe for concurrent use.
type Auth struct {
	// Authorizer allows whatever system:masters asks, and what the Node rules or RBAC allow.
	Authorizer authorizer.Authorizer
	RBAC       *RBAC
	Tokens     *Tokens

	config Config
}

// New does no work: indexes are built by the first request that needs them.
func New(config Config) *Auth {
	if config.Issuer == "" {
		config.Issuer = DefaultIssuer
	}
	if config.ClientCAs == nil {
		config.ClientCAs = x509.NewCertPool() // to crypto/x509, nil would mean the system's roots
	}
	a := &Auth{config: config, RBAC: &RBAC{store: config.Store}, Tokens: newTokens(config)}
	a.Authorizer = authorizer.AuthorizerFunc(a.authorize)
	return a
}

func (a *Auth) authorize(_ context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	who := request.GetUser()
	if who == nil {
		return authorizer.DecisionNoOpinion, "", errors.New("no user on request")
	}
	if slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup) {
		return authorizer.DecisionAllow, "", nil
	}
	var nodeReason string
	if name, ok := NodeName(who); ok {
		var allowed bool
		if allowed, nodeReason = (nodeAccess{a.config.Store, name}).allows(request); allowed {
			return authorizer.DecisionAllow, "", nil
		}
	}
	allowed, reason := a.RBAC.allows(request)
	switch {
	case allowed:
		return authorizer.DecisionAllow, reason, nil
	case nodeReason != "":
		return authorizer.DecisionNoOpinion, nodeReason, nil
	}
	return authorizer.DecisionNoOpinion, reason, nil
}

// Anonymous is who a request without credentials comes from.
func Anonymous() user.Info {
	return &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}
}

// Certificate returns the holder of a client's chain, leaf first, and when that stops being so.
func (a *Auth) Certificate(chain []*x509.Certificate) (who user.Info, until time.Time, err error) {
	options := x509auth.DefaultVerifyOptions()
	options.Roots, options.Intermediates = a.config.ClientCAs, x509.NewCertPool()
	for _, c := range chain[1:] {
		options.Intermediates.AddCert(c)
	}
	verified, err := chain[0].Verify(options)
	if err != nil {
		return nil, until, fmt.Errorf("verify the certificate of %q: %w", chain[0].Subject, err)
	}
	response, ok, err := x509auth.CommonNameUserConversion(verified[0])
	if err != nil {
		return nil, until, err
	}
	if !ok {
		return nil, until, errors.New("the client certificate has no common name")
	}
	first := slices.MinFunc(verified[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return authenticated(response.User), first.NotAfter, nil
}

// Token returns the bearer of a token that is meant for one of the audiences, and which ones.
// With no audiences, it must be meant for the API itself.
func (a *Auth) Token(ctx context.Context, token string, audiences []string) (user.Info, []string, error) {
	own := a.Tokens.Audiences()
	if len(audiences) == 0 {
		audiences = own
	}
	who, matched, err := a.Tokens.verify(token, audiences)
	if !errors.Is(err, errOtherIssuer) {
		return who, matched, err
	}
	// Another issuer has its own audiences, and its tokens are good for the API alone.
	if a.config.External == nil || !slices.Contains(audiences, own[0]) {
		return nil, nil, ErrInvalidToken
	}
	response, ok, err := a.config.External.AuthenticateToken(ctx, token)
	if err != nil {
		return nil, nil, invalidToken(err)
	}
	if !ok {
		return nil, nil, ErrInvalidToken
	}
	return authenticated(response.User), own, nil
}

func invalidToken(cause error) error { return fmt.Errorf("[%w, %w]", ErrInvalidToken, cause) }

// authenticated adds the group that everybody with credentials is in.
func authenticated(who user.Info) user.Info {
	groups := who.GetGroups()
	if who.GetName() == user.Anonymous || slices.Contains(groups, user.AllAuthenticated) || slices.Contains(groups, user.AllUnauthenticated) {
		return who
	}
	groups = append(slices.Clip(groups), user.AllAuthenticated)
	return &user.DefaultInfo{Name: who.GetName(), UID: who.GetUID(), Groups: groups, Extra: who.GetExtra()}
}

// UserInfo shows a user as the API does.
func UserInfo(who user.Info) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups()}
	for key, values := range who.GetExtra() {
		if info.Extra == nil {
			info.Extra = map[string]authenticationv1.ExtraValue{}
		}
		info.Extra[key] = values
	}
	return info
}

// find returns a stored object, or nil.
func find[T object.Object](s *store.Store, group, resource, namespace, name string) (o T) {
	if record := s.Get(store.Resource{Group: group, Resource: resource}, object.Key{Namespace: namespace, Name: name}); record != nil {
		return record.Object.(T)
	}
	return o
}
