package state

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"os"

	"github.com/proa-project/proa/internal/cluster/backup"
	"github.com/proa-project/proa/internal/cluster/join"
)

// The routes for those who hold the cluster's keys: the other servers, and commands run on this one.
const (
	routesPath  = "/proa/v1/server/"
	backupPath  = routesPath + "backup"
	rotatePath  = routesPath + "rotate"
	keysPath    = routesPath + "keys"
	serversPath = routesPath + "servers"
	dialPath    = routesPath + "dial"

	// keyHolder names their certificates. These are from the front proxy's authority, which unlike the
	// cluster's signs nothing that users ask for, so not even an administrator can get the keys by the API.
	keyHolder = "proa-server"
)

// Routes is what they need from the server around them.
type Routes struct {
	// Local is where this machine reaches them.
	Local    netip.AddrPort
	Common   Common
	Dial     NodeDialer
	BackedUp backup.Report
}

// Mount adds the routes, and notes in the data directory where they are.
func (s *State) Mount(mux join.Mux, routes Routes) {
	c, local := &s.config, routes.Local
	if c.DataDir == "" {
		return
	}
	if old, _ := os.ReadFile(c.path(addressFile)); string(old) != local.String() {
		if err := os.WriteFile(c.path(addressFile), []byte(local.String()), 0o600); err != nil {
			c.Log.Warn("commands such as `proa backup` will not find this server", "error", err)
		}
	}
	join.MountForServers(mux, s.Keys, func(ctx context.Context, a application) (*welcome, error) { return s.admit(ctx, a, routes.Common) })
	mux.HandleOpen(routesPath, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.holdsKeys(r) {
			http.Error(w, "this route is for the cluster's servers", http.StatusForbidden)
		} else if err := s.serve(w, r, routes); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
}

func (s *State) holdsKeys(r *http.Request) bool {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || r.TLS.PeerCertificates[0].Subject.CommonName != keyHolder {
		return false
	}
	_, err := r.TLS.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: s.Keys.FrontProxyCA.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err == nil
}

func (s *State) serve(w http.ResponseWriter, r *http.Request, routes Routes) error {
	ctx, query := r.Context(), r.URL.Query()
	reply := func(value any, err error) error {
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(value)
	}
	switch r.Method + " " + r.URL.Path {
	case "GET " + backupPath:
		if err := s.Store.CatchUp(ctx); err != nil {
			return err
		}
		if err := backup.Write(w, s.Store, s.Keys); err != nil {
			s.config.Log.Warn("a backup was broken off", "error", err)
			panic(http.ErrAbortHandler)
		}
	case "POST " + backupPath:
		routes.BackedUp(ctx, query.Get("file"), nil)
	case "POST " + rotatePath:
		return reply(s.rotate(ctx))
	case "PUT " + keysPath:
		var k newKey
		if err := json.NewDecoder(io.LimitReader(r.Body, 1<<20)).Decode(&k); err != nil {
			return err
		}
		return s.learn(k)
	case "GET " + serversPath:
		return reply(s.servers(ctx))
	case "DELETE " + serversPath:
		return s.remove(ctx, query.Get("name"))
	case "GET " + dialPath:
		return relay(w, r, routes.Dial)
	default:
		http.NotFound(w, r)
	}
	return nil
}

// Backup writes a backup of all that any server has acknowledged.
func (s *State) Backup(ctx context.Context, w io.Writer) error {
	if err := s.Store.CatchUp(ctx); err != nil {
		return err
	}
	return backup.Write(w, s.Store, s.Keys)
}
