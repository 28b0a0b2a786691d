package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	mutatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	validatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	mutatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	validatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// Extensions is what the webhooks and policies that users add need in order to run.
type Extensions struct {
	API        *api.API
	Authorizer authorizer.Authorizer
	// Loopback reaches this API. Policies read their parameters and schemas through it.
	Loopback func() (*rest.Config, error)
	// Services and Connect reach webhooks.
	Services webhook.ServiceResolver
	Connect  webhook.AuthenticationInfoResolverWrapper
}

// Plugins returns the four plugins, in order. Each starts when its first configuration is stored, and
// stops when its last is deleted or ctx ends. A webhook is in force once its configuration has been
// acknowledged, and a policy within a second.
func (e Extensions) Plugins(ctx context.Context) []admission.Interface {
	plugin := func(build func() (admission.Interface, error), watched ...configuration) *extension {
		return &extension{Extensions: e, lifetime: ctx, build: build, watched: watched}
	}
	of := func(plural string, sample object.Object) configuration {
		return configuration{registrationv1.Resource(plural), sample}
	}
	return []admission.Interface{
		mutating{plugin(func() (admission.Interface, error) { return mutatingpolicy.NewPlugin(nil) },
			of("mutatingadmissionpolicybindings", &registrationv1.MutatingAdmissionPolicyBinding{}),
			of("mutatingadmissionpolicies", &registrationv1.MutatingAdmissionPolicy{}))},
		mutating{plugin(func() (admission.Interface, error) { return mutatingwebhook.NewMutatingWebhook(nil) },
			of("mutatingwebhookconfigurations", &registrationv1.MutatingWebhookConfiguration{}))},
		validating{plugin(func() (admission.Interface, error) { return validatingpolicy.NewPlugin(nil) },
			of("validatingadmissionpolicybindings", &registrationv1.ValidatingAdmissionPolicyBinding{}),
			of("validatingadmissionpolicies", &registrationv1.ValidatingAdmissionPolicy{}))},
		validating{plugin(func() (admission.Interface, error) { return validatingwebhook.NewValidatingAdmissionWebhook(nil) },
			of("validatingwebhookconfigurations", &registrationv1.ValidatingWebhookConfiguration{}))},
	}
}

type configuration struct {
	resource store.Resource
	sample   object.Object
}

// extension runs one of the library's plugins while it has something to do.
type extension struct {
	Extensions
	lifetime context.Context
	build    func() (admission.Interface, error)
	watched  []configuration // without any of the first, the plugin does nothing

	mu      sync.Mutex
	plugin  admission.Interface
	mirrors []*mirror
	stop    context.CancelFunc
}

type (
	mutating   struct{ *extension }
	validating struct{ *extension }
)

func (m mutating) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	plugin, err := m.current()
	if plugin == nil {
		return err
	}
	for began := time.Now(); ; time.Sleep(schemaRetry) {
		err := plugin.(admission.MutationInterface).Admit(ctx, a, o)
		if !lacksSchema(err) || ctx.Err() != nil || time.Since(began) > schemaWait {
			return err
		}
	}
}

// The library lists the schemas in the background, when it starts and then every five seconds, and
// gives no sign of it. Until then it refuses a kind that we know to exist, before changing anything.
const schemaRetry, schemaWait = 20 * time.Millisecond, 7 * time.Second

func lacksSchema(err error) bool {
	return apierrors.IsServiceUnavailable(err) && strings.HasPrefix(err.Error(), "Resource kind ")
}

func (v validating) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	plugin, err := v.current()
	if plugin == nil {
		return err
	}
	return plugin.(admission.ValidationInterface).Validate(ctx, a, o)
}

// Handles spares a cluster that has never had a configuration everything else.
func (e *extension) Handles(admission.Operation) bool {
	return e.API.Store().Changed(e.watched[0].resource) > 0
}

// current returns the plugin, having told it of every change so far, or nil if it has nothing to do.
func (e *extension) current() (admission.Interface, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	needed := e.API.Store().Snapshot(e.watched[0].resource).Len() > 0
	if e.plugin != nil && (!needed || slices.ContainsFunc(e.mirrors, func(m *mirror) bool { return m.catchUp() != nil })) {
		e.stop()
		e.plugin, e.mirrors = nil, nil
	}
	if e.plugin == nil && needed {
		if err := e.start(); err != nil {
			e.stop()
			e.mirrors = nil
			return nil, apierrors.NewInternalError(fmt.Errorf("start admission by %s: %w", e.watched[0].resource.Resource, err))
		}
	}
	return e.plugin, nil
}

func (e *extension) start() error {
	ctx, stop := context.WithCancel(e.lifetime)
	e.stop = stop
	plugin, err := e.build()
	if err != nil {
		return err
	}
	loopback, err := e.Loopback()
	if err != nil {
		return err
	}
	typed, err := kubernetes.NewForConfig(loopback)
	if err != nil {
		return err
	}
	loose, err := dynamic.NewForConfig(loopback)
	if err != nil {
		return err
	}
	factory := informers.NewSharedInformerFactory(typed, 0)
	for _, c := range append(slices.Clip(e.watched), configuration{namespacesResource, &corev1.Namespace{}}) {
		m := newMirror(ctx, e.API.Store(), c.resource)
		factory.InformerFor(c.sample, m.asInformer)
		e.mirrors = append(e.mirrors, m)
	}

	initializer.New(typed, loose, factory, e.Authorizer, feature.DefaultFeatureGate, nil, ctx.Done(), kindMapper{kinds: e.API.Kinds()}).Initialize(plugin)
	if wants, ok := plugin.(initializer.WantsExcludedAdmissionResources); ok {
		wants.SetExcludedAdmissionResources(e.reviews())
	}
	if hooks, ok := plugin.(interface {
		SetServiceResolver(webhook.ServiceResolver)
		SetAuthenticationInfoResolverWrapper(webhook.AuthenticationInfoResolverWrapper)
	}); ok {
		hooks.SetServiceResolver(e.Services)
		hooks.SetAuthenticationInfoResolverWrapper(e.Connect)
	}
	if err := admission.ValidateInitialization(plugin); err != nil {
		return err
	}
	e.plugin = plugin
	return nil
}

// reviews are kept from extensions, so that a broken one cannot lock everybody out.
func (e *extension) reviews() (resources []schema.GroupResource) {
	for _, k := range e.API.Kinds().All() {
		if !k.Stored() && k.Version.Group != "" {
			resources = append(resources, k.StoredAs())
		}
	}
	return resources
}

// kindMapper finds the resource of a policy's parameters, which is all that the plugins ask of one.
type kindMapper struct {
	meta.RESTMapper
	kinds *api.Registry
}

func (m kindMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	for _, version := range versions {
		if k := m.kinds.LookupKind(kind.WithVersion(version)); k != nil {
			mapping := &meta.RESTMapping{Resource: k.Resource(), GroupVersionKind: k.GroupVersionKind(), Scope: meta.RESTScopeRoot}
			if k.Namespaced {
				mapping.Scope = meta.RESTScopeNamespace
			}
			return mapping, nil
		}
	}
	return nil, &meta.NoKindMatchError{GroupKind: kind, SearchedVersions: versions}
}
