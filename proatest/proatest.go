// Package proatest runs a Kubernetes control plane inside a test's own process, in place of envtest.
//
//	config := proatest.Start(t, proatest.WithCRDs("config/crd/bases"))
//
// A cluster lives in memory and listens on a loopback port of its own. It needs no root, download or
// other program, and any number can run at once. TLS, RBAC and admission are on. Namespaces really
// delete, and owned objects are collected. Once a cluster has stopped, none of its goroutines is left.
package proatest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/network"
)

// startTimeout turns a start that is stuck into an error. One usually takes milliseconds.
const startTimeout = 2 * time.Minute

// Cluster is a running control plane.
type Cluster struct {
	// Config is the administrator's.
	Config *rest.Config
	// Webhook says where the test must serve its webhooks. [WithWebhooks] or [WithConversion] sets it.
	Webhook WebhookServer

	server *cluster.Server
}

// Start runs a cluster until the test ends, and returns the administrator's configuration.
func Start(t testing.TB, options ...Option) *rest.Config {
	t.Helper()
	return New(t, options...).Config
}

// New is [Start] for a test that needs more of the cluster: its webhook address, or further users.
func New(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	c, err := Run(t.Context(), options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Stop(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// Run is [New] for TestMain and Ginkgo. The cluster runs until [Cluster.Stop]: ctx bounds only its start.
func Run(ctx context.Context, options ...Option) (*Cluster, error) {
	s := settings{log: slog.New(slog.DiscardHandler)}
	for _, option := range options {
		option(&s)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	c := &Cluster{}
	if err := c.start(ctx, &s); err != nil {
		return nil, fmt.Errorf("proatest: %w", errors.Join(err, c.Stop()))
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, s *settings) (err error) {
	if s.nodes < 0 {
		return fmt.Errorf("a cluster cannot have %d nodes", s.nodes)
	}
	c.server, err = cluster.Start(ctx, cluster.Options{
		Listen:    loopback + ":0",
		Network:   network.Settings{Ranges: network.DefaultRanges()},
		Workloads: s.workloads,
		Log:       s.log,
	})
	if err != nil {
		return err
	}
	ctx = c.server.Within(ctx)
	if c.Config, err = c.User(cluster.Administrator.GetName(), cluster.Administrator.GetGroups()...); err != nil {
		return err
	}
	if err := simulateNodes(ctx, c.server, s.nodes, s.log); err != nil {
		return err
	}
	return c.install(ctx, s)
}

// User returns the configuration of a user, who can do what RBAC allows to that name and those groups.
func (c *Cluster) User(name string, groups ...string) (*rest.Config, error) {
	return c.server.Config(name, groups...)
}

// WriteKubeconfig saves the administrator's configuration in a file, for kubectl or helm.
func (c *Cluster) WriteKubeconfig(path string) error {
	return cluster.WriteKubeconfig(path, c.Config)
}

// Stop ends the cluster, and returns the failure that ended it sooner, if any. It may be called again.
func (c *Cluster) Stop() error {
	if c.server == nil {
		return nil
	}
	return errors.Join(c.server.Close(), os.RemoveAll(c.Webhook.CertDir))
}
