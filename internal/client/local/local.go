// Package local is the client of code that runs in the server's process. Its writes pass through the
// same path as any other, under an identity of their own, but are not authorized. Its reads come
// straight from the store.
package local

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

type local struct {
	api     *api.API
	user    user.Info
	manager string
	turn    turn
}

// New returns a client that writes as who, and owns fields as fieldManager.
//
// It reads objects as they are stored, so name the stored version of a kind that has several.
// Custom objects may come in any version that their definition has stored.
func New(a *api.API, who user.Info, fieldManager string) client.Client {
	return &local{a, who, fieldManager, newTurn()}
}

func (l *local) kind(r client.Resource) (*kinds.Kind, error) {
	if k := l.api.Kinds().Lookup(r); k != nil {
		return k, nil
	}
	return nil, apierrors.NewNotFound(r.GroupResource(), "")
}

func (l *local) request(t client.Target) (*api.Request, error) {
	l.turn.await()
	k, err := l.kind(t.Resource)
	return &api.Request{Kind: k, Subresource: t.Subresource, Key: t.Key, User: l.user, Manager: l.manager}, err
}

func (l *local) Get(_ context.Context, r client.Resource, key object.Key) (object.Object, error) {
	if record := l.api.Store().Get(r.GroupResource(), key); record != nil {
		return record.Object, nil
	}
	return nil, apierrors.NewNotFound(r.GroupResource(), key.Name)
}

func (l *local) List(_ context.Context, r client.Resource, q object.Query) ([]object.Object, error) {
	return l.api.Store().List(r.GroupResource(), q), nil
}

func (l *local) Watch(ctx context.Context, r client.Resource, q object.Query, handle client.Handler[object.Object]) error {
	l.api.Store().Follow(ctx, r.GroupResource(), q, handle)
	return nil
}

func (l *local) Create(ctx context.Context, t client.Target, o object.Object) (object.Object, error) {
	req, err := l.request(t)
	if err != nil {
		return nil, err
	}
	if t.Subresource == "" {
		req.Key.Name = ""
	}
	item, err := l.api.Create(ctx, req, o)
	return item.Object, err
}

func (l *local) Update(ctx context.Context, t client.Target, o object.Object) (object.Object, error) {
	req, err := l.request(t)
	if err != nil {
		return nil, err
	}
	item, _, err := l.api.Update(ctx, req, o)
	return item.Object, err
}

func (l *local) Patch(ctx context.Context, t client.Target, kind types.PatchType, patch []byte) (object.Object, error) {
	req, err := l.request(t)
	if err != nil {
		return nil, err
	}
	item, _, err := l.api.Patch(ctx, req, kind, patch)
	return item.Object, err
}

func (l *local) Delete(ctx context.Context, r client.Resource, key object.Key, options metav1.DeleteOptions) error {
	req, err := l.request(client.Target{Resource: r, Key: key})
	if err == nil {
		_, _, err = l.api.Delete(ctx, req, &options)
	}
	return err
}

func (l *local) GetSubresource(ctx context.Context, t client.Target) (object.Object, error) {
	req, err := l.request(t)
	if err != nil {
		return nil, err
	}
	if l.api.BodyKind(req.Kind, t.Subresource) == nil {
		return nil, apierrors.NewNotFound(t.Resource.GroupResource(), t.Key.Name+"/"+t.Subresource)
	}
	item, err := l.api.Get(ctx, req, "")
	return item.Object, err
}

func (l *local) Resources(context.Context) ([]client.Served, error) {
	var served []client.Served
	seen := map[string]bool{}
	for _, k := range l.api.Kinds().All() {
		if stored := k.StoredAs().String(); k.Stored() && (k.Storage == nil || k.Custom != nil) && !seen[stored] {
			seen[stored] = true
			served = append(served, client.Served{Resource: k.Resource(), Kind: k.Kind, Namespaced: k.Namespaced})
		}
	}
	return served, nil
}
