// Package clustertest gives a test the real store and write path, in memory and with no sockets, so
// that it works under testing/synctest. It runs no controllers. The test fails if anybody edits a
// shared object.
package clustertest

import (
	"context"
	"log/slog"
	"net/netip"
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/api/admission"
	"github.com/proa-project/proa/internal/api/services"
	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/local"
	"github.com/proa-project/proa/internal/cluster/bootstrap"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// Cluster has the built-in admission rules and the objects that every cluster starts with, but for
// the default roles. Its Services are in 10.96.0.0/12.
type Cluster struct {
	API *api.API
	// Client is an administrator's.
	Client client.Client
	// Log writes to the test's output.
	Log *slog.Logger
}

// Administrator is whom [Cluster.Client] acts as.
var Administrator user.Info = &user.DefaultInfo{Name: "admin", Groups: []string{user.SystemPrivilegedGroup}}

// InMemory returns a cluster that is closed when the test ends. Any ranges are those of its Services.
func InMemory(t testing.TB, ranges ...netip.Prefix) *Cluster {
	t.Helper()
	s, err := store.Open(context.Background(), store.Config{
		Log:     store.NewMemoryLog(),
		Codec:   api.Codec{},
		Mutated: func(r store.Resource, key object.Key) { t.Errorf("somebody edited the shared copy of %s %s", r, key) },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	c := &Cluster{API: api.New(s), Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	c.Client = c.As(Administrator.GetName(), Administrator.GetGroups()...)
	if len(ranges) == 0 {
		ranges = []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}
	}
	c.API.Admit(admission.BuiltIn(s, authorizerfactory.NewAlwaysAllowAuthorizer())...)
	c.API.Meter(admission.Quota(s))
	services.Install(c.API, ranges, c.Log)
	err = bootstrap.Create(t.Context(), bootstrap.Config{Client: c.Client, ServiceRanges: ranges, Endpoint: netip.MustParseAddrPort("127.0.0.1:6443")})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// As returns a client that writes as somebody else. Admission sees who, but nothing is authorized.
func (c *Cluster) As(name string, groups ...string) client.Client {
	return local.New(c.API, &user.DefaultInfo{Name: name, Groups: groups}, name)
}
