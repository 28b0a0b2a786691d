package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/proa-project/proa/internal/cluster/pki"
)

const serverJoinPath = "/proa/v1/join-server"

// forServers returns the keys that prove a server's token. They are not those that prove a node's,
// because a server is given everything.
func forServers(keys *pki.Keys) *pki.Keys { return &pki.Keys{CA: keys.FrontProxyCA} }

// NewServerToken returns one that lets machines join as servers until it expires.
func NewServerToken(keys *pki.Keys, expires time.Time) string {
	t := token{ca: fingerprint(keys.CA.Certificate), expires: expires}
	return t.claims() + "." + t.prove(forServers(keys))
}

type serverApplication[A any] struct {
	Token   string `json:"token"`
	Details A      `json:"details"`
}

// Refuse marks an error as one that applying again will not mend.
func Refuse(err error) error { return refusal{err} }

// MountForServers adds the route at which admit answers those who have a server's token.
func MountForServers[A, W any](mux Mux, keys *pki.Keys, admit func(context.Context, A) (W, error)) {
	mux.HandleOpen(serverJoinPath, admitting(func(r *http.Request, a serverApplication[A]) (none W, _ error) {
		if err := checkToken(a.Token, forServers(keys)); err != nil {
			return none, refusal{fmt.Errorf("%w; a server needs one from `proa token --server`", err)}
		}
		return admit(r.Context(), a.Details)
	}))
}

// AsServer is the other end of [MountForServers]. It waits for a server that is out of reach.
func AsServer[A, W any](ctx context.Context, address, tokenText string, details A, welcome *W, log *slog.Logger) error {
	server, err := parseServer(address)
	if err != nil {
		return err
	}
	if tokenText == "" {
		return errors.New("the first time needs --token, from `proa token --server` on a server")
	}
	t, err := parseToken(tokenText)
	if err != nil {
		return err
	}
	body, err := json.Marshal(serverApplication[A]{tokenText, details})
	if err != nil {
		return err
	}
	return persist(ctx, log, func() error {
		pinned, err := newIdentity(ctx, server, t)
		if err != nil {
			return err
		}
		transport := newTransport((&credentials{identity: pinned}).tlsConfig(), false)
		defer transport.CloseIdleConnections()
		answer, err := call(ctx, transport, http.MethodPost, server.JoinPath(serverJoinPath), body)
		if err != nil {
			return err
		}
		return json.Unmarshal(answer, welcome)
	})
}
