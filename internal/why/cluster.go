package why

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/remote"
	"github.com/proa-project/proa/internal/object"
)

// Cluster is one that can be asked questions.
type Cluster struct {
	config     *rest.Config
	connection *http.Client
	builtIn    client.Client
	anyKind    dynamic.Interface
	discovery  discovery.CachedDiscoveryInterface
}

// Open returns a cluster that has not yet been connected to.
func Open(config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	groups, err := discovery.NewDiscoveryClientForConfigAndClient(config, connection)
	if err != nil {
		return nil, err
	}
	c := &Cluster{config: config, connection: connection, discovery: memory.NewMemCacheClient(groups)}
	if c.anyKind, err = dynamic.NewForConfigAndClient(config, connection); err != nil {
		return nil, err
	}
	c.builtIn, err = remote.New(remote.Config{URL: server, Transport: connection.Transport, Log: slog.New(slog.DiscardHandler)})
	return c, err
}

// Explain answers for one object. Its kind is written in any of the ways that kubectl takes.
func (c *Cluster) Explain(ctx context.Context, kind, namespace, name string) (*Report, error) {
	objects, err := c.objects(kind, namespace)
	if err != nil {
		return nil, err
	}
	raw, err := objects.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	v := c.view(ctx)
	return v.report(nameOf(raw), v.explain(typed(raw)))
}

// Survey answers for all that is in a namespace, or with none, in the cluster.
func (c *Cluster) Survey(ctx context.Context, namespace string) (*Report, error) {
	v := c.view(ctx)
	return v.report(subjectOf(namespace), v.survey(namespace))
}

func subjectOf(namespace string) string {
	if namespace == "" {
		return "the cluster"
	}
	return "namespace/" + namespace
}

// Names lists the objects of a kind, for completion.
func (c *Cluster) Names(ctx context.Context, kind, namespace string) (all []string, err error) {
	objects, err := c.objects(kind, namespace)
	if err != nil {
		return nil, err
	}
	listed, err := objects.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, o := range listed.Items {
		all = append(all, o.GetName())
	}
	return all, nil
}

func (c *Cluster) objects(kind, namespace string) (dynamic.ResourceInterface, error) {
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(c.discovery), c.discovery, nil)
	gvk, err := mapper.KindFor(schema.ParseGroupResource(strings.ToLower(kind)).WithVersion(""))
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("the cluster has no kind %q; kubectl api-resources lists them", kind)
	}
	if err != nil {
		return nil, err
	}
	mapping, err := mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if err != nil {
		return nil, err
	}
	if mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		namespace = ""
	}
	return c.anyKind.Resource(mapping.Resource).Namespace(namespace), nil
}

// typed gives an object its Go type, if it has one.
func typed(raw *unstructured.Unstructured) object.Object {
	empty, _ := scheme.Scheme.New(raw.GroupVersionKind())
	if o, ok := empty.(object.Object); ok && runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, o) == nil {
		return o
	}
	return raw
}

func (v *view) report(subject string, result findings) (*Report, error) {
	if v.failure != nil {
		return nil, v.failure
	}
	slices.Sort(v.unseen)
	return &Report{Subject: subject, Healthy: len(result) == 0, Findings: append([]Finding{}, result...), Unseen: slices.Compact(v.unseen)}, nil
}
