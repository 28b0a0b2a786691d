package crd

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/local"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// lifecycle writes the status of definitions, and empties those that are being deleted.
type lifecycle struct {
	*Server
	user        user.Info
	definitions client.Typed[*definition]
	ending      *controller.Loop[object.Key]
	leftovers   controller.Watches[object.Key]
}

// Run establishes new definitions and finalizes deleted ones, as who, until ctx ends.
func (s *Server) Run(ctx context.Context, who user.Info) error {
	c := local.New(s.API, who, "kube-apiserver")
	l := &lifecycle{Server: s, user: who, definitions: client.For[*definition](extensionsv1.SchemeGroupVersion, api.Definitions.Resource)(c)}
	l.ending = controller.NewLoop("definition-cleanup", s.Log, l.finalize)
	naming := controller.NewLoop("definition-names", s.Log, l.name)
	return controller.Together(ctx,
		func(ctx context.Context) error { return l.ending.Run(ctx) },
		func(ctx context.Context) error {
			return naming.Run(ctx, controller.On(l.definitions, func(before, after *definition) {
				s.refresh() // ends the watches on kinds that are gone, even if no request comes
				d := controller.Latest(before, after)
				naming.Wake(d.Spec.Group)
				if d.DeletionTimestamp != nil {
					l.ending.Wake(object.KeyOf(d))
				}
			}))
		})
}

func (l *lifecycle) name(ctx context.Context, group string) (controller.Next, error) {
	members, err := l.definitions.List(ctx, object.Query{Filter: func(o object.Object) bool {
		_, of, _ := strings.Cut(o.GetName(), ".")
		return of == group
	}})
	if err != nil {
		return controller.Next{}, err
	}
	slices.SortFunc(members, controller.Oldest)
	var changed []*definition
	for i, d := range decide(members) {
		if !equality.Semantic.DeepEqual(&d.Status, &members[i].Status) {
			changed = append(changed, d)
		}
	}
	return controller.Next{Examined: len(members)}, controller.Each(changed, func(d *definition) error {
		_, err := l.definitions.UpdateStatus(ctx, object.Copy(d))
		return client.IgnoreNotFound(err)
	})
}

// finalize deletes a deleted definition's objects, and lets it go once the last of them has.
func (l *lifecycle) finalize(ctx context.Context, key object.Key) (controller.Next, error) {
	d, err := l.definitions.Find(ctx, key)
	if err != nil || d == nil || d.DeletionTimestamp == nil || !apihelpers.CRDHasFinalizer(d, extensionsv1.CustomResourceCleanupFinalizer) {
		l.leftovers.Stop(key)
		return controller.Next{}, err
	}
	left, failure := l.empty(ctx, d)
	return controller.Next{Examined: left}, errors.Join(failure, controller.UpdateStatus(ctx, l.definitions, d, func(d *definition) {
		switch {
		case failure != nil:
			setCondition(d, extensionsv1.Terminating, true, "InstanceDeletionFailed", "could not issue all deletes: "+failure.Error())
		case left > 0:
			setCondition(d, extensionsv1.Terminating, true, "InstanceDeletionInProgress", "CustomResource deletion is in progress")
		default:
			setCondition(d, extensionsv1.Terminating, false, "InstanceDeletionCompleted", "removed all instances")
			apihelpers.CRDRemoveFinalizer(d, extensionsv1.CustomResourceCleanupFinalizer)
		}
	}))
}

// empty deletes the objects of a definition, and counts those that their finalizers still hold.
func (l *lifecycle) empty(ctx context.Context, d *definition) (left int, err error) {
	resource := resourceOf(d)
	l.refresh()
	l.mu.Lock()
	f := l.families[d.Name]
	l.mu.Unlock()
	if f == nil || slices.ContainsFunc(kinds.BuiltIn(), func(k *kinds.Kind) bool { return k.Resource().GroupResource() == resource }) {
		return 0, nil // it was never served, so whatever is stored under its name is another's
	}
	k, key := f.storage.kind, object.KeyOf(d)
	_, err = l.leftovers.Set(ctx, l.definitions.Client, key, object.Query{}, []client.Resource{k.Resource()}, func(_, after object.Object) {
		if after == nil {
			l.ending.Wake(key)
		}
	})
	if err != nil {
		return 0, err
	}
	undeleted := object.Query{Filter: func(o object.Object) bool { return o.GetDeletionTimestamp() == nil }}
	err = controller.Each(l.API.Store().List(resource, undeleted), func(o object.Object) error {
		// In the version that it is stored in, as the conversion webhook is often removed first.
		req := &api.Request{Kind: k, Key: object.KeyOf(o), User: l.user}
		if v := f.versions[apiVersionOf(o)]; v != nil {
			req.Kind = v.kind
		}
		_, _, err := l.API.Delete(ctx, req, &metav1.DeleteOptions{})
		return client.IgnoreNotFound(err)
	})
	return len(l.API.Store().List(resource, object.Query{})), err
}
