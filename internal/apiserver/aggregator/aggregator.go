// Package aggregator looks after APIServices: the API groups that other servers add to this one.
//
// It keeps an APIService for each group that is served here, says in every APIService's status
// whether it is available, and passes requests on to those that are. A user's name travels in
// headers that only this server can vouch for, and their credentials do not travel at all.
// A built-in group cannot be taken over.
package aggregator

import (
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"sync"
	"sync/atomic"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/aggregated"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

var (
	apiServices = client.For[*registrationv1.APIService](registrationv1.SchemeGroupVersion, "apiservices")
	definitions = client.For[*extensionsv1.CustomResourceDefinition](extensionsv1.SchemeGroupVersion, "customresourcedefinitions")
)

// Config is what an aggregator needs. All of it is required.
type Config struct {
	Client client.Client
	Log    *slog.Logger
	// BuiltIn has the priority of each built-in version.
	BuiltIn map[schema.GroupVersion]Priority
	// Resolve chooses an endpoint of a Service, and Dial reaches it.
	Resolve func(namespace, name string, port int32) (*url.URL, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	// Certificate proves to an extension that it may believe the headers which name a user.
	Certificate func() (*tls.Certificate, error)
	// Stored, which alone may be nil, is told what the extensions store whenever that changes.
	Stored func([]aggregated.Resource)
}

// Priority places a version in discovery. Where a name such as "events" is in two groups, clients
// take the first.
type Priority struct{ Group, Version int32 }

// CustomPriority is that of the versions which CustomResourceDefinitions declare.
func CustomPriority() Priority { return Priority{1000, 100} }

// Remotes are the versions that other servers serve. A value is never changed.
type Remotes map[schema.GroupVersion]*Remote

// Aggregator is safe for concurrent use.
type Aggregator struct {
	Config
	loop *controller.Loop[object.Key]

	mu      sync.Mutex // for writers of remotes
	remotes atomic.Pointer[Remotes]
	watches controller.Watches[object.Key]
}

// New returns an aggregator that knows of no APIService until it is run.
func New(config Config) *Aggregator {
	a := &Aggregator{Config: config}
	a.remotes.Store(&Remotes{})
	a.loop = controller.NewLoop("apiservices", config.Log, a.sync)
	return a
}

// Remotes returns the same pointer for as long as nothing changes.
func (a *Aggregator) Remotes() *Remotes { return a.remotes.Load() }

// Run works until ctx ends.
func (a *Aggregator) Run(ctx context.Context) error {
	defer func() {
		for version := range *a.Remotes() {
			a.publish(version, nil)
		}
	}()
	for version := range a.BuiltIn {
		a.loop.Wake(keyOf(version))
	}
	return a.loop.Run(ctx,
		controller.Self(a.loop, apiServices(a.Client)),
		controller.On(definitions(a.Client), func(before, after *extensionsv1.CustomResourceDefinition) {
			for _, d := range controller.Present(before, after) {
				for _, v := range d.Spec.Versions {
					a.loop.Wake(keyOf(schema.GroupVersion{Group: d.Spec.Group, Version: v.Name}))
				}
			}
		}))
}

func keyOf(version schema.GroupVersion) object.Key {
	return object.Key{Name: version.Version + "." + version.Group}
}

// publish replaces a version's remote, or with nil removes it.
func (a *Aggregator) publish(version schema.GroupVersion, r *Remote) {
	a.mu.Lock()
	defer a.mu.Unlock()
	old := (*a.Remotes())[version]
	if old.sameAs(r) {
		return
	}
	remotes := maps.Clone(*a.Remotes())
	if remotes[version] = r; r == nil {
		delete(remotes, version)
	}
	a.remotes.Store(&remotes)
	if a.Stored != nil {
		a.Stored(remotes.stored())
	}
	if old != nil && (r == nil || r.link != old.link) {
		old.link.close()
	}
}
