package cluster

import (
	"context"

	"github.com/proa-project/proa/internal/apiserver/auditlog"
	"github.com/proa-project/proa/internal/apiserver/issuers"
	"github.com/proa-project/proa/internal/auth"
)

// openAccess sets up who may use the API, and the record of what they do. It returns the rule for
// requests without credentials, if there is one.
func (s *Server) openAccess() (allowsAnonymous func(path string) bool, err error) {
	identities := auth.Config{Store: s.store, ClientCAs: s.Keys.CA.Pool(), TokenKey: s.Keys.Token, Issuer: s.options.TokenIssuer}
	if path := s.options.Authentication; path != "" {
		outside, err := issuers.Load(s.ctx, path, auth.DefaultIssuer, s.options.TokenIssuer)
		if err != nil {
			return nil, err
		}
		s.Go(func(ctx context.Context) error { return outside.Follow(ctx, s.options.Log) })
		identities.External, allowsAnonymous = outside, outside.AllowsAnonymous
	}
	s.Auth = auth.New(identities)
	s.audit, err = auditlog.Open(s.options.Audit)
	return allowsAnonymous, err
}
