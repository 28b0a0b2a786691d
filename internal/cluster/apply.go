package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/manifest"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// definitionTimeout is how long a kind may take to be served once its definition has been applied.
const definitionTimeout = 10 * time.Second

var definitionsResource = store.Resource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}

// Apply makes a server-side apply of each manifest, as the field manager "proa", and stops at the
// first that is refused. Namespaces and CustomResourceDefinitions go first, and the rest in order.
func Apply(ctx context.Context, a *api.API, manifests []manifest.Manifest) error {
	turn := func(m manifest.Manifest) int {
		if kind := m.GetKind(); kind == "Namespace" || kind == "CustomResourceDefinition" {
			return 0
		}
		return 1
	}
	for _, m := range slices.SortedStableFunc(slices.Values(manifests), func(a, b manifest.Manifest) int { return turn(a) - turn(b) }) {
		if err := apply(ctx, a, m); err != nil {
			return fmt.Errorf("apply %s %q from %s: %w", m.GetKind(), m.GetName(), m.File, err)
		}
	}
	return nil
}

func apply(ctx context.Context, a *api.API, m manifest.Manifest) error {
	k, err := kindOf(ctx, a, m)
	if err != nil {
		return err
	}
	req := &api.Request{Kind: k, Key: object.Key{Name: m.GetName()}, User: Administrator, Manager: "proa", Force: true, Validation: metav1.FieldValidationStrict}
	if k.Namespaced {
		req.Key.Namespace = cmp.Or(m.GetNamespace(), metav1.NamespaceDefault)
	}
	m.SetManagedFields(nil) // a manifest saved from a cluster has them, and an apply may not
	patch, err := m.MarshalJSON()
	if err == nil {
		_, _, err = a.Patch(ctx, req, types.ApplyYAMLPatchType, patch)
	}
	return err
}

// kindOf waits for a kind that a definition is about to have served.
func kindOf(ctx context.Context, a *api.API, m manifest.Manifest) (*kinds.Kind, error) {
	gvk := m.GroupVersionKind()
	defined := object.Query{Filter: func(o object.Object) bool {
		_, group, _ := strings.Cut(o.GetName(), ".")
		return group == gvk.Group
	}}
	snapshot, changes := a.Store().WatchFromNow(definitionsResource, defined)
	defer changes.Stop()
	ctx, cancel := context.WithTimeout(ctx, definitionTimeout)
	defer cancel()
	expected := len(slices.Collect(snapshot.Select(defined, object.Key{}))) > 0
	for {
		if k := a.Kinds().LookupKind(gvk); k != nil && k.Stored() {
			return k, nil
		}
		if expected {
			if _, err := changes.Next(ctx); err == nil {
				continue
			}
		}
		return nil, fmt.Errorf("no kind %s is served at %s; check the spelling, or apply its CustomResourceDefinition too", gvk.Kind, gvk.GroupVersion())
	}
}
