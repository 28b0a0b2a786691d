// Package manager runs all the controllers, each with its own identity.
package manager

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/autoscaler"
	"github.com/proa-project/proa/internal/controller/certificate"
	"github.com/proa-project/proa/internal/controller/clusterrole"
	"github.com/proa-project/proa/internal/controller/cronjob"
	"github.com/proa-project/proa/internal/controller/daemonset"
	"github.com/proa-project/proa/internal/controller/deployment"
	"github.com/proa-project/proa/internal/controller/disruption"
	"github.com/proa-project/proa/internal/controller/endpoints"
	"github.com/proa-project/proa/internal/controller/event"
	"github.com/proa-project/proa/internal/controller/eviction"
	"github.com/proa-project/proa/internal/controller/garbage"
	"github.com/proa-project/proa/internal/controller/job"
	"github.com/proa-project/proa/internal/controller/migration"
	"github.com/proa-project/proa/internal/controller/namespace"
	"github.com/proa-project/proa/internal/controller/nodehealth"
	"github.com/proa-project/proa/internal/controller/podgc"
	"github.com/proa-project/proa/internal/controller/policystatus"
	"github.com/proa-project/proa/internal/controller/replicaset"
	"github.com/proa-project/proa/internal/controller/resourceclaim"
	"github.com/proa-project/proa/internal/controller/resourcequota"
	"github.com/proa-project/proa/internal/controller/serviceaccount"
	"github.com/proa-project/proa/internal/controller/servicecidr"
	"github.com/proa-project/proa/internal/controller/statefulset"
	"github.com/proa-project/proa/internal/controller/volume"
)

// Config is what the controllers need from the cluster around them.
type Config struct {
	// ClientFor returns the client of one controller. The name is that of the service account in
	// kube-system that Kubernetes gives it, such as "replicaset-controller".
	ClientFor func(name string) client.Client
	Log       *slog.Logger
	// RootCA is the PEM bundle that pods verify the API server with.
	RootCA []byte
	// Signer is the CA that signs approved certificate requests.
	Signer *tls.Certificate
	// LegacyToken signs the tokens of token Secrets.
	LegacyToken serviceaccount.TokenIssuer
	// Loopback returns how to reach the API server over HTTP, for the metrics APIs that it aggregates
	// and for its schemas. It is not called until an autoscaler or a policy needs it.
	Loopback func() (*rest.Config, error)
	// Workloads runs every controller. Without it, only those run that the API is incomplete
	// without, and none that makes a pod or judges a node.
	Workloads bool
	Volumes   volume.Config
}

type runner func(context.Context, controller.Env) error

// entry is a controller: its account, the component that its Events name, and how to run it.
type entry struct {
	account, component string
	run                runner
}

// with gives a controller the one further thing that it needs.
func with[T any](run func(context.Context, controller.Env, T) error, setting T) runner {
	return func(ctx context.Context, env controller.Env) error { return run(ctx, env, setting) }
}

func (c *Config) essential() []entry {
	return []entry{
		{"service-account-controller", "", serviceaccount.Run},
		{"root-ca-cert-publisher", "", with(serviceaccount.RunRootCA, c.RootCA)},
		{"tokens-controller", "", func(ctx context.Context, env controller.Env) error {
			return serviceaccount.RunTokens(ctx, env, c.RootCA, c.LegacyToken)
		}},
		{"clusterrole-aggregation-controller", "", clusterrole.Run},
		{"namespace-controller", "", namespace.Run},
		{"generic-garbage-collector", "garbage-collector-controller", garbage.Run},
		{"event-expiry-controller", "", event.Run},
		{"resourcequota-controller", "", resourcequota.Run},
		{"certificate-controller", "", with(certificate.Run, c.Signer)},
		{"certificate-controller", "", certificate.RunCleaner},
		{"validatingadmissionpolicy-status-controller", "", with(policystatus.Run, c.Loopback)},
		{"storage-version-migrator-controller", "", migration.Run},
	}
}

func (c *Config) workloads() []entry {
	return []entry{
		{"deployment-controller", "deployment-controller", deployment.Run},
		{"replicaset-controller", "replicaset-controller", replicaset.Run},
		{"replication-controller", "replication-controller", replicaset.RunReplicationControllers},
		{"statefulset-controller", "statefulset-controller", statefulset.Run},
		{"daemon-set-controller", "daemonset-controller", daemonset.Run},
		{"job-controller", "job-controller", job.Run},
		{"ttl-after-finished-controller", "", job.RunTTL},
		{"cronjob-controller", "cronjob-controller", cronjob.Run},
		{"disruption-controller", "controllermanager", disruption.Run},
		{"endpointslice-controller", "endpoint-slice-controller", endpoints.RunSlices},
		{"endpoint-controller", "", endpoints.RunLegacy},
		{"endpointslicemirroring-controller", "", endpoints.RunMirror},
		{"node-controller", "node-controller", nodehealth.Run},
		{"node-controller", "taint-eviction-controller", eviction.RunNodeTaints},
		{"pod-garbage-collector", "", podgc.Run},
		{"horizontal-pod-autoscaler", "horizontal-pod-autoscaler", with(autoscaler.Run, c.Loopback)},
		{"service-cidrs-controller", "", servicecidr.Run},
		{"resource-claim-controller", "resource_claim", resourceclaim.Run},
		{"device-taint-eviction-controller", "device-taint-eviction-controller", eviction.RunDeviceTaints},
		{"persistent-volume-binder", "", func(ctx context.Context, _ controller.Env) error {
			return volume.Run(ctx, c.ClientFor, c.Log, c.Volumes)
		}},
		{"podcertificaterequestcleaner", "", certificate.RunPodRequestCleaner},
		{"kube-apiserver-serving-clustertrustbundle-publisher", "", with(certificate.RunTrustBundle, c.RootCA)},
	}
}

// Run runs the controllers until ctx ends, and returns when all have stopped. It fails only if one
// cannot start.
func Run(ctx context.Context, config Config) error {
	entries := config.essential()
	if config.Workloads {
		entries = append(entries, config.workloads()...)
	}
	running, ctx := errgroup.WithContext(ctx)
	for _, e := range entries {
		env := controller.Env{Client: config.ClientFor(e.account), Log: config.Log}
		if e.component != "" {
			env.Events = events.New(env.Client, e.component, "", config.Log)
			running.Go(func() error { return env.Events.Run(ctx) })
		}
		running.Go(func() error {
			if err := e.run(ctx, env); err != nil {
				return fmt.Errorf("start %s: %w", e.account, err)
			}
			return nil
		})
	}
	return running.Wait()
}
