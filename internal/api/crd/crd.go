// Package crd serves the kinds that CustomResourceDefinitions declare, through the same write path
// as any other.
//
// The kinds being served are a function of the stored definitions: a request that follows a change
// to one sees that change, after a restart too. Schemas and rules are compiled by the first request
// that needs them, so a definition that nobody uses costs nothing but its bytes. No object outlives
// its definition, unless somebody removes the definition's finalizer by hand.
package crd

import (
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	"k8s.io/apiserver/pkg/util/webhook"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

type definition = extensionsv1.CustomResourceDefinition

// Config is what serving custom resources needs.
type Config struct {
	API *api.API
	// Services and Connect reach conversion webhooks.
	Services webhook.ServiceResolver
	Connect  webhook.AuthenticationInfoResolverWrapper
	Log      *slog.Logger
}

// Server keeps an API's custom kinds in step with the definitions in its store.
type Server struct {
	Config
	webhooks func() (*conversion.CRConverterFactory, error)

	// seen is the revision of the last change to a definition that the registry reflects.
	seen     atomic.Int64
	mu       sync.Mutex
	families map[string]*family // by the definition's name
}

// Install has an API serve the definitions that are established. [Server.Run] establishes them.
func Install(config Config) *Server {
	s := &Server{Config: config, webhooks: sync.OnceValues(func() (*conversion.CRConverterFactory, error) {
		return conversion.NewCRConverterFactory(config.Services, config.Connect)
	})}
	config.API.Kinds().RefreshWith(s.refresh)
	return s
}

// refresh runs before every look at the registry, and nearly always finds that nothing has changed.
func (s *Server) refresh() {
	store := s.API.Store()
	if store.Changed(api.Definitions) == s.seen.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	revision := store.Changed(api.Definitions)
	if revision == s.seen.Load() {
		return
	}
	families, changed := make(map[string]*family, len(s.families)), false
	var served []*kinds.Kind
	for _, o := range store.List(api.Definitions, object.Query{}) {
		d := o.(*definition)
		if !apihelpers.IsCRDConditionTrue(d, extensionsv1.Established) {
			continue
		}
		f := s.families[d.Name]
		if f == nil || !declareTheSame(f.definition, d) {
			f, changed = newFamily(d, s.webhooks), true
		}
		families[d.Name] = f
		served = append(served, f.served...)
	}
	if changed || len(families) != len(s.families) {
		s.API.Kinds().SetCustom(served)
	}
	s.families = families
	s.seen.Store(revision)
}

func declareTheSame(a, b *definition) bool {
	return a == b || a.UID == b.UID && a.Generation == b.Generation && reflect.DeepEqual(&a.Status.AcceptedNames, &b.Status.AcceptedNames)
}
