// Package cluster puts a control plane together: store, API, server, controllers and scheduler.
//
// It keeps no package-level state and needs no privilege, so any number of clusters can live in one
// process, on any system. When [Start] returns, the API answers and the built-in objects exist.
// When [Server.Close] returns, no goroutine of the cluster is left. A node is added from outside.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/api/admission"
	"github.com/proa-project/proa/internal/api/crd"
	"github.com/proa-project/proa/internal/api/identity"
	"github.com/proa-project/proa/internal/api/services"
	"github.com/proa-project/proa/internal/apiserver"
	"github.com/proa-project/proa/internal/apiserver/auditlog"
	"github.com/proa-project/proa/internal/auth"
	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/aggregated"
	"github.com/proa-project/proa/internal/client/local"
	"github.com/proa-project/proa/internal/cluster/backup"
	"github.com/proa-project/proa/internal/cluster/bootstrap"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/cluster/state"
	"github.com/proa-project/proa/internal/controller/manager"
	"github.com/proa-project/proa/internal/controller/volume"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/node/usage"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/scheduler"
	"github.com/proa-project/proa/internal/store"
	"github.com/proa-project/proa/internal/store/etcd"
)

// Release is the N in the version, v1.37.2+proa.N.
const Release = "1"

// Version is what the program and its nodes report.
const Version = "v1.37.2+proa." + Release

const frontProxyName = "front-proxy-client"

// Options describe a control plane.
type Options struct {
	// DataDir holds the keys and the store. With none, the cluster lives in memory.
	DataDir string
	// Name tells this server from the others on an etcd, and StartMember runs an embedded one.
	Name        string
	Etcd        state.Etcd
	StartMember etcd.StartMember
	Backup      backup.Schedule
	// Listen is the API's host and port.
	Listen string
	// Advertise is the address at which pods and other machines reach the API. It may be unset.
	Advertise netip.Addr
	// CertificateNames are further names and addresses that the API's certificate is good for.
	CertificateNames []string
	// Authentication is a file of kind AuthenticationConfiguration. It may be empty.
	Authentication string
	// TokenIssuer is the URL that service account tokens name as their issuer. It may be empty.
	TokenIssuer string
	Audit       auditlog.Settings
	// Network must have its ranges.
	Network network.Settings
	// Workloads runs the scheduler, and the controllers that make pods and look after nodes.
	Workloads bool
	// NoControllers serves the API alone, so that objects stay just as clients wrote them.
	NoControllers bool
	// Pack has the scheduler fill nodes rather than spread pods over them.
	Pack bool
	// DefaultStorage gives a cluster that has a node the built-in storage class.
	DefaultStorage bool
	// FlexVolumeDir holds the drivers that attach FlexVolumes. It may be empty.
	FlexVolumeDir string
	// Mutated is [store.Config.Mutated].
	Mutated func(store.Resource, object.Key)
	Log     *slog.Logger
}

// Server is a running control plane.
type Server struct {
	API  *api.API
	Auth *auth.Auth
	Keys *pki.Keys
	// Metrics is served at /metrics.
	Metrics *prometheus.Registry

	options  Options
	state    *state.State
	store    *store.Store
	duties   []func(context.Context) error
	audit    *auditlog.Log
	listener net.Listener
	nodes    nodeDialer

	extensions *aggregated.Extensions

	ctx   context.Context
	stop  context.CancelFunc
	parts *errgroup.Group
	close func() error
}

// Start runs a control plane until it is closed, or one of its parts fails. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Server, error) {
	s := &Server{options: options, Metrics: prometheus.NewRegistry()}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.parts, s.ctx = errgroup.WithContext(s.ctx)
	s.close = sync.OnceValue(s.shutDown)
	if err := s.start(ctx); err != nil {
		if failure := s.Close(); failure != nil && errors.Is(err, context.Canceled) {
			return nil, failure
		}
		return nil, err
	}
	return s, nil
}

func (s *Server) start(ctx context.Context) (err error) {
	if s.listener, err = listen(s.options.Listen); err != nil {
		return err
	}
	if err := s.open(ctx); err != nil {
		return err
	}
	s.API = api.New(s.store)
	definitions := crd.Install(crd.Config{API: s.API, Services: s.webhookResolver(), Connect: s.webhookConnect, Log: s.options.Log})
	allowsAnonymous, err := s.openAccess()
	if err != nil {
		return err
	}
	s.API.Admit(admission.BuiltIn(s.store, s.Auth.Authorizer)...)
	s.API.Meter(admission.Quota(s.store))
	identity.Install(s.API, s.Auth)
	s.API.Admit(admission.Extensions{
		API: s.API, Authorizer: s.Auth.Authorizer, Loopback: s.loopback, Services: s.webhookResolver(), Connect: s.webhookConnect,
	}.Plugins(s.ctx)...)
	allocator := services.Install(s.API, s.options.Network.Ranges.Services, s.options.Log)
	if err := allocator.Repair(s.ctx); err != nil {
		return err
	}
	if s.store.Shared() {
		s.lead("sweeper of addresses", allocator.Sweep)
	}
	s.extensions = aggregated.New(s.loopback)
	handler := apiserver.New(apiserver.Config{
		Aggregated:       s.extensions.Set,
		API:              s.API,
		Auth:             s.Auth,
		Client:           local.New(s.API, serverUser, ""),
		Metrics:          s.Metrics,
		Audit:            s.audit,
		AllowsAnonymous:  allowsAnonymous,
		ProxyCertificate: s.Keys.FrontProxyCA.Renewing(pki.Client(frontProxyName)),
		Log:              s.options.Log,
		Release:          Release,
		Address:          s.endpoint().String(),
		DialNode:         s.dialNode,
		Dial:             s.dial,
	})
	s.gate().Mount(handler)
	s.serveState(handler)
	handler.HandleGroup(apiserver.LocalAPI{Version: usage.Version(), Resources: usage.Resources(), Handler: usage.Handler(s.Admin(), s.dialNode)})
	if err := s.bootstrap(ctx); err != nil {
		return err
	}
	s.Go(func(ctx context.Context) error { return s.serve(ctx, handler) })
	s.Go(handler.Run)
	s.lead("controller of definitions", func(ctx context.Context) error { return definitions.Run(ctx, serverUser) })
	if !s.options.NoControllers {
		s.runControllers()
	}
	if s.Go(s.runDuties); s.options.NoControllers {
		return nil
	}
	return Await(s.Within(ctx), client.ServiceAccounts(s.Admin()), object.Key{Namespace: metav1.NamespaceDefault, Name: "default"},
		func(*corev1.ServiceAccount) bool { return true })
}

func (s *Server) bootstrap(ctx context.Context) error {
	config := bootstrap.Config{
		Client:         local.New(s.API, serverUser, "kube-apiserver"),
		Log:            s.options.Log,
		ServiceRanges:  s.options.Network.Ranges.Services,
		Endpoint:       s.endpoint(),
		ClientCA:       s.Keys.CA.CertificatePEM(),
		FrontProxyCA:   s.Keys.FrontProxyCA.CertificatePEM(),
		FrontProxyName: frontProxyName,
	}
	config.OtherEndpoints, _ = s.state.Others()
	if err := bootstrap.Create(ctx, config); err != nil {
		return err
	}
	s.lead("keeper of built-in objects", func(ctx context.Context) error { return s.keepBuiltIns(ctx, config) })
	// With no field manager: nobody contests these fields, and tracking them would be most of a start.
	return bootstrap.Roles(ctx, local.New(s.API, serverUser, ""), auth.DefaultRoles())
}

func (s *Server) runControllers() {
	s.lead("controller manager", func(ctx context.Context) error {
		return manager.Run(ctx, manager.Config{
			ClientFor: func(name string) client.Client {
				return s.extensions.Extend(local.New(s.API, serviceaccount.UserInfo(metav1.NamespaceSystem, name, ""), "kube-controller-manager"))
			},
			Log:         s.options.Log,
			RootCA:      s.Keys.CA.CertificatePEM(),
			Signer:      s.Keys.CA.TLS(),
			Workloads:   s.options.Workloads,
			Loopback:    s.loopback,
			LegacyToken: s.Auth.Tokens.IssueForSecret,
			Volumes:     volume.Config{DialNode: s.dialNode, FlexDir: s.options.FlexVolumeDir},
		})
	})
	if s.options.DefaultStorage {
		s.Go(func(ctx context.Context) error {
			// With no field manager, as for the roles.
			if err := volume.CreateBuiltInClass(ctx, local.New(s.API, serverUser, "")); err != nil && ctx.Err() == nil {
				s.options.Log.Warn("cannot create the built-in storage class until the next start", "error", err)
			}
			return nil
		})
	}
	if s.options.Workloads {
		s.lead("network's controller", func(ctx context.Context) error {
			return network.RunControllers(ctx, s.Client("system:network-controller", "proa"), s.options.Network, s.options.Log)
		})
		s.lead("scheduler", func(ctx context.Context) error {
			return scheduler.Run(ctx, scheduler.Config{Client: s.Client(user.KubeScheduler, "kube-scheduler"), Log: s.options.Log, Pack: s.options.Pack, Metrics: replacing{s.Metrics}})
		})
	}
}

var serverUser = &user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}

// Client returns one that calls the API within the process, as a user.
func (s *Server) Client(name, fieldManager string, groups ...string) client.Client {
	return local.New(s.API, &user.DefaultInfo{Name: name, Groups: append(groups, user.AllAuthenticated)}, fieldManager)
}

// Admin is [Server.Client] for the administrator.
func (s *Server) Admin() client.Client { return local.New(s.API, Administrator, "proa") }

// Administrator is whom the kubeconfig that a cluster writes is for.
var Administrator user.Info = &user.DefaultInfo{Name: "admin", Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}

// Go runs a further part of the cluster, which must return once its context ends. If it fails
// before then, the whole cluster stops.
func (s *Server) Go(run func(context.Context) error) {
	s.parts.Go(func() error {
		if err := run(s.ctx); err != nil && s.ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// Done is closed when the cluster begins to stop. [Server.Close] says why.
func (s *Server) Done() <-chan struct{} { return s.ctx.Done() }

// Within returns a context that also ends when the cluster stops.
func (s *Server) Within(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(s.ctx, cancel)
	return ctx
}

// Close stops the cluster, and returns the failure that stopped it first, if there was one.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	s.stop()
	err := s.parts.Wait()
	if s.listener != nil {
		_ = s.listener.Close() // already closed, unless the start failed
	}
	if s.audit != nil {
		err = errors.Join(err, s.audit.Close())
	}
	if s.state != nil {
		err = errors.Join(err, s.state.Close())
	}
	return err
}

// Await returns once an object exists and meets a condition.
func Await[T object.Object](ctx context.Context, c client.Typed[T], key object.Key, met func(T) bool) error {
	watching, done := context.WithCancel(ctx)
	defer done()
	q := object.Query{Namespace: key.Namespace, Name: key.Name, Filter: func(o object.Object) bool { return met(o.(T)) }}
	if err := c.Watch(watching, q, func(_, _ T) { done() }); err != nil {
		return err
	}
	<-watching.Done()
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("wait for %s %s: %w", c.Resource.Resource, key, err)
	}
	return nil
}
