// Package remote is the client of a node on another machine. It speaks protobuf over HTTPS, for the
// built-in kinds.
//
// It asks the server for no more than its caller does, which is what lets it work under the Node
// authorizer. What some watch covers is read from that watch's copy, even while the server is out of
// reach. Any other read is a request. A watch that breaks starts again, and reports what it missed.
package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Config says how to reach the API.
type Config struct {
	// URL is what /api and /apis lie beneath.
	URL       *url.URL
	Transport http.RoundTripper
	// Node narrows the lists and watches of resources of which a node may see only its own.
	Node         string
	FieldManager string
	Log          *slog.Logger
}

type remote struct {
	Config
	rest *rest.RESTClient

	mu      sync.Mutex
	mirrors map[client.Resource][]*mirror // a slice is replaced, never edited
}

// New returns a client that has not yet connected.
func New(config Config) (client.Client, error) {
	content := rest.ClientContentConfig{
		ContentType: runtime.ContentTypeProtobuf, AcceptContentTypes: runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON,
		Negotiator: runtime.NewClientNegotiator(scheme.Codecs.WithoutConversion(), metav1.Unversioned),
	}
	c, err := rest.NewRESTClient(config.URL, "", content, nil, &http.Client{Transport: config.Transport})
	return &remote{Config: config, rest: c, mirrors: map[client.Resource][]*mirror{}}, err
}

// Path returns where a resource's group and version are served.
func Path(r client.Resource) string {
	if r.Group == "" {
		return "/api/" + r.Version
	}
	return "/apis/" + r.Group + "/" + r.Version
}

func (c *remote) aim(request *rest.Request, t client.Target) *rest.Request {
	request.AbsPath(Path(t.Resource)).NamespaceIfScoped(t.Key.Namespace, t.Key.Namespace != "").Resource(t.Resource.Resource)
	if t.Key.Name != "" {
		request.Name(t.Key.Name)
	}
	if t.Subresource != "" {
		request.SubResource(t.Subresource)
	}
	return request
}

// selecting asks for as little beyond a query as the server's selectors allow.
func (c *remote) selecting(r client.Resource, q object.Query) *rest.Request {
	request := c.aim(c.rest.Get(), client.Target{Resource: r, Key: object.Key{Namespace: q.Namespace}})
	selector := fields.Set{}
	if q.Name != "" {
		selector["metadata.name"] = q.Name
	}
	if q.Node != "" {
		selector["spec.nodeName"] = q.Node
	} else if c.Node != "" && (r.Resource == "resourceslices" || r.Resource == "podcertificaterequests") {
		selector["spec.nodeName"] = c.Node
	}
	if len(selector) > 0 {
		request.Param("fieldSelector", selector.String())
	}
	if q.Labels != nil && !q.Labels.Empty() {
		request.Param("labelSelector", q.Labels.String())
	}
	return request
}

// typed gives a decoded object its kind, as stored ones have. It returns nil for a Status.
func typed(decoded runtime.Object) object.Object {
	o, ok := decoded.(object.Object)
	if !ok {
		return nil
	}
	if kinds, _, err := scheme.Scheme.ObjectKinds(o); err == nil {
		o.GetObjectKind().SetGroupVersionKind(kinds[0])
	}
	return o
}

func fetch(ctx context.Context, request *rest.Request) (object.Object, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	decoded, err := result.Get()
	return typed(decoded), err
}

func (c *remote) mirrorsOf(r client.Resource) []*mirror {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.mirrors[r]
}

func (c *remote) Get(ctx context.Context, r client.Resource, key object.Key) (object.Object, error) {
	// Watches run at their own pace, and a handler must see at least what its own has.
	var newest object.Object
	var newestAt uint64
	for _, m := range c.mirrorsOf(r) {
		if o, at := m.get(key); at > newestAt {
			newest, newestAt = o, at
		}
	}
	switch {
	case newest != nil:
		return newest, nil
	case newestAt > 0 && newestAt != doubtful:
		return nil, apierrors.NewNotFound(r.GroupResource(), key.Name)
	}
	o, err := c.GetSubresource(ctx, client.Target{Resource: r, Key: key})
	if newestAt == doubtful && apierrors.IsForbidden(err) { // a node's right to read a pod ends with the pod
		return nil, apierrors.NewNotFound(r.GroupResource(), key.Name)
	}
	return o, err
}

func (c *remote) GetSubresource(ctx context.Context, t client.Target) (object.Object, error) {
	if t.Key.Name == "" {
		return nil, apierrors.NewNotFound(t.Resource.GroupResource(), "")
	}
	return fetch(ctx, c.aim(c.rest.Get(), t))
}

func (c *remote) List(ctx context.Context, r client.Resource, q object.Query) ([]object.Object, error) {
	objects, err := c.candidates(ctx, r, q)
	objects = slices.DeleteFunc(objects, func(o object.Object) bool { return !q.Matches(o) })
	slices.SortFunc(objects, func(a, b object.Object) int { return object.KeyOf(a).Compare(object.KeyOf(b)) })
	return objects, err
}

func (c *remote) candidates(ctx context.Context, r client.Resource, q object.Query) (objects []object.Object, err error) {
	var newestAt uint64
	for _, m := range c.mirrorsOf(r) {
		if all, at := m.list(q); at > newestAt {
			objects, newestAt = all, at
		}
	}
	if newestAt > 0 && newestAt != doubtful {
		return objects, nil
	}
	result := c.selecting(r, q).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	list, err := result.Get()
	if err != nil {
		return nil, err
	}
	err = meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
		objects = append(objects, typed(item))
		return nil
	})
	return objects, err
}

// write sends a request, and has the reads that follow see what the server knew when it answered.
func (c *remote) write(ctx context.Context, t client.Target, request *rest.Request) (object.Object, error) {
	written, err := fetch(ctx, request.Param("fieldManager", c.FieldManager))
	mirrors, current := c.mirrorsOf(t.Resource), written
	if another := t.Subresource != "" && t.Subresource != "status"; len(mirrors) > 0 &&
		(err == nil && another || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)) {
		current, _ = c.GetSubresource(ctx, client.Target{Resource: t.Resource, Key: t.Key})
	}
	for _, m := range mirrors {
		if current != nil {
			m.learn(current)
		}
	}
	return written, err
}

func (c *remote) Create(ctx context.Context, t client.Target, o object.Object) (object.Object, error) {
	into := t
	if t.Subresource == "" {
		into.Key.Name = ""
	}
	return c.write(ctx, t, c.aim(c.rest.Post(), into).Body(o))
}

func (c *remote) Update(ctx context.Context, t client.Target, o object.Object) (object.Object, error) {
	return c.write(ctx, t, c.aim(c.rest.Put(), t).Body(o))
}

func (c *remote) Patch(ctx context.Context, t client.Target, kind types.PatchType, patch []byte) (object.Object, error) {
	return c.write(ctx, t, c.aim(c.rest.Patch(kind), t).Body(patch))
}

func (c *remote) Delete(ctx context.Context, r client.Resource, key object.Key, options metav1.DeleteOptions) error {
	if key.Name == "" { // which would ask for the whole collection
		return apierrors.NewNotFound(r.GroupResource(), "")
	}
	err := c.aim(c.rest.Delete(), client.Target{Resource: r, Key: key}).Body(&options).Do(ctx).Error()
	for _, m := range c.mirrorsOf(r) {
		if err == nil {
			m.doubt(key)
		}
	}
	return err
}

func (*remote) Resources(context.Context) ([]client.Served, error) {
	return nil, fmt.Errorf("list the API's resources from a node: %w", errors.ErrUnsupported)
}
