package api

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// Action answers a create whose body is a request rather than something to store. The body has been
// defaulted, validated and admitted. An action that has nothing to say returns nil.
type Action func(ctx context.Context, req *Request, body object.Object) (object.Object, error)

type endpoint struct {
	resource    schema.GroupResource
	subresource string
}

type action struct {
	body *kinds.Kind
	do   Action
}

// Handle gives a kind that is not stored, such as a review, its action.
func (a *API) Handle(resource schema.GroupResource, do Action) {
	a.actions[endpoint{resource: resource}] = action{do: do}
}

// HandleSubresource serves a subresource whose only verb is create.
func (a *API) HandleSubresource(resource schema.GroupResource, name string, body *kinds.Kind, do Action) {
	a.actions[endpoint{resource, name}] = action{body, do}
}

// Subresource is one that the API serves. Streams and proxies are not among them.
type Subresource struct {
	Name  string
	Kind  *kinds.Kind // of the body
	Verbs []string
}

// Subresources lists those of a kind, by name.
func (a *API) Subresources(k *kinds.Kind) []Subresource {
	var all []Subresource
	edit := []string{"get", "patch", "update"}
	for name := range k.Subresources {
		verbs := edit
		if name == "finalize" {
			verbs = []string{"update"}
		}
		all = append(all, Subresource{name, k, verbs})
	}
	if k.Scale != nil {
		all = append(all, Subresource{"scale", kinds.Scale(), edit})
	}
	for at, action := range a.actions {
		if at.subresource != "" && at.resource == k.Resource().GroupResource() {
			all = append(all, Subresource{at.subresource, action.body, []string{"create"}})
		}
	}
	slices.SortFunc(all, func(a, b Subresource) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// BodyKind returns the kind that a subresource, or with "" the resource itself, is read and written
// as. It returns nil if the subresource is not served.
func (a *API) BodyKind(k *kinds.Kind, subresource string) *kinds.Kind {
	switch {
	case subresource == "" || k.Subresources[subresource] != nil:
		return k
	case subresource == "scale" && k.Scale != nil:
		return kinds.Scale()
	}
	return a.actions[endpoint{k.Resource().GroupResource(), subresource}].body
}

func (a *API) act(ctx context.Context, req *Request, body object.Object) (Item, error) {
	action, ok := a.actions[endpoint{req.resource(), req.Subresource}]
	if !ok {
		return Item{}, apierrors.NewMethodNotSupported(req.resource(), "create")
	}
	k := a.BodyKind(req.Kind, req.Subresource)
	if k != kinds.Binding() && k != kinds.Eviction() { // which are not sent back
		ofBody := *req
		ofBody.Kind = k
		if err := a.track(&ofBody, body, nil); err != nil {
			return Item{}, err
		}
	}
	if err := a.mutate(ctx, req, admission.Create, body, nil); err != nil {
		return Item{}, err
	}
	if req.resource() == podsResource && body.GetName() != req.Key.Name {
		return Item{}, apierrors.NewBadRequest("name in URL does not match name in " + k.Kind + " object")
	}
	k.Prepare(body, nil)
	if err := validate(ctx, k, &k.Rules, body, nil); err != nil {
		return Item{}, err
	}
	if err := a.approve(ctx, req, admission.Create, body, nil); err != nil {
		return Item{}, err
	}
	answer, err := action.do(ctx, req, body)
	if err != nil || answer == nil {
		return Item{}, err
	}
	answer.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind())
	return Item{Object: answer}, nil
}
