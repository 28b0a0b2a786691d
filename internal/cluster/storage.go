package cluster

import (
	"context"
	"io"

	"github.com/proa-project/proa/internal/cluster/backup"
	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/cluster/state"
)

// open loads the keys and the store.
func (s *Server) open(ctx context.Context) (err error) {
	o := &s.options
	s.state, err = state.Open(ctx, state.Config{
		DataDir: o.DataDir, Etcd: o.Etcd, StartMember: o.StartMember, Name: o.Name, Version: Version, Address: s.endpoint(), Mutated: o.Mutated, Log: o.Log,
	})
	if err == nil {
		s.Keys, s.store = s.state.Keys, s.state.Store
	}
	return err
}

// serveState adds the routes for other servers and for commands, and takes the scheduled backups.
func (s *Server) serveState(mux join.Mux) {
	o := &s.options
	noted := func(ctx context.Context, file string, failure error) {
		backup.Note(ctx, s.Admin(), file, failure, o.Log)
	}
	s.state.Mount(mux, state.Routes{
		Local: s.localEndpoint(), Dial: s.dialForOthers, BackedUp: noted,
		Common: state.Common{Network: o.Network, TokenIssuer: o.TokenIssuer, CertificateNames: o.CertificateNames},
	})
	if o.Backup.When != "" {
		s.Go(func(ctx context.Context) error {
			return o.Backup.Run(ctx, func(w io.Writer) error { return s.state.Backup(ctx, w) }, noted)
		})
	}
}
