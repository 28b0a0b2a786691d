package api_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/object"
)

// configMaps is a cluster, seen through the ConfigMaps of its default namespace.
type configMaps struct {
	client.Typed[*corev1.ConfigMap]
	*testing.T
	api *api.API
}

func newConfigMaps(t *testing.T) configMaps {
	c := clustertest.InMemory(t)
	return configMaps{client.ConfigMaps(c.Client), t, c.API}
}

func (c configMaps) request(name, manager string) *api.Request {
	return &api.Request{Kind: c.api.Kinds().Lookup(c.Resource), Key: named(name), Manager: manager, User: clustertest.Administrator}
}

func (c configMaps) add(name string, finalizers ...string) *corev1.ConfigMap {
	c.Helper()
	return must(c.Create(c.Context(), &corev1.ConfigMap{
		Namespace: "default", Name: name, Finalizers: finalizers, Data: map[string]string{"a": "1"},
	}))(c.T)
}

func named(name string) object.Key { return object.Key{Namespace: "default", Name: name} }

func must[V any](v V, err error) func(*testing.T) V {
	return func(t *testing.T) V {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func wantReason(t *testing.T, err error, want metav1.StatusReason) {
	t.Helper()
	if apierrors.ReasonForError(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestStaleAndRepeatedWritesAreRefused(t *testing.T) {
	c := newConfigMaps(t)
	first := c.add("a")
	must(c.Patch(t.Context(), named("a"), "", types.MergePatchType, []byte(`{"data":{"a":"2"}}`)))(t)
	_, err := c.Update(t.Context(), object.Copy(first))
	wantReason(t, err, metav1.StatusReasonConflict)
	_, err = c.Create(t.Context(), &corev1.ConfigMap{Namespace: "default", Name: "a"})
	wantReason(t, err, metav1.StatusReasonAlreadyExists)
	err = c.Client.Delete(t.Context(), c.Resource, named("a"), *metav1.NewRVDeletionPrecondition(first.ResourceVersion))
	wantReason(t, err, metav1.StatusReasonConflict)
}

func TestConcurrentPatchesAllTakeEffect(t *testing.T) {
	c := newConfigMaps(t)
	c.add("a")
	var all sync.WaitGroup
	for i := range 50 {
		all.Go(func() {
			if _, err := c.Patch(t.Context(), named("a"), "", types.StrategicMergePatchType, fmt.Appendf(nil, `{"data":{"k%d":"v"}}`, i)); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if data := must(c.Get(t.Context(), named("a")))(t).Data; len(data) != 51 {
		t.Errorf("it has %d keys, want 51", len(data))
	}
}

func TestDryRunsAndWritesThatChangeNothingTakeNoRevision(t *testing.T) {
	c := newConfigMaps(t)
	stored := c.add("a")
	before := c.api.Store().Revision()
	must(c.Update(t.Context(), object.Copy(stored)))(t)
	must(c.Patch(t.Context(), named("a"), "", types.JSONPatchType, []byte(`[{"op":"replace","path":"/data/a","value":"1"}]`)))(t)

	dry := c.request("a", "dry")
	dry.DryRun = true
	item, _, err := c.api.Patch(t.Context(), dry, types.MergePatchType, []byte(`{"data":{"a":"2"}}`))
	if got := must(item, err)(t).Object.(*corev1.ConfigMap).Data["a"]; got != "2" {
		t.Errorf("the dry run answered with %q", got)
	}
	if _, _, err := c.api.Delete(t.Context(), dry, nil); err != nil {
		t.Error(err)
	}
	if after := c.api.Store().Revision(); after != before {
		t.Errorf("the revision went from %d to %d", before, after)
	}
}

func TestApplyConflictsUnlessForcedAndDropsWhatItNoLongerSays(t *testing.T) {
	c := newConfigMaps(t)
	apply := func(manager, data string, force bool) error {
		req := c.request("a", manager)
		req.Force = force
		_, _, err := c.api.Patch(t.Context(), req, types.ApplyYAMLPatchType, []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: "+data+"}"))
		return err
	}
	must(0, apply("one", "{a: one, b: one}", false))(t)
	wantReason(t, apply("two", "{a: two}", false), metav1.StatusReasonConflict)
	must(0, apply("two", "{a: two}", true))(t)
	must(0, apply("one", "{c: one}", false))(t)
	if got := fmt.Sprint(must(c.Get(t.Context(), named("a")))(t).Data); got != "map[a:two c:one]" {
		t.Errorf("it holds %s", got)
	}
}

func TestAFinalizerHoldsAnObjectUntilItIsRemoved(t *testing.T) {
	c := newConfigMaps(t)
	must(0, c.Delete(t.Context(), c.add("a", "example.com/hold"), metav1.DeleteOptions{}))(t)
	if must(c.Get(t.Context(), named("a")))(t).DeletionTimestamp == nil {
		t.Error("it is not marked")
	}
	must(c.Patch(t.Context(), named("a"), "", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))(t)
	_, err := c.Get(t.Context(), named("a"))
	wantReason(t, err, metav1.StatusReasonNotFound)
}

func TestNothingEntersANamespaceOnceItIsTerminating(t *testing.T) {
	c := newConfigMaps(t)
	namespaces := client.Namespaces(c.Client)
	for round := range 20 {
		name := "n" + strconv.Itoa(round)
		namespace := must(namespaces.Create(t.Context(), &corev1.Namespace{Name: name}))(t)
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				var err error
				for err == nil {
					_, err = c.Create(t.Context(), &corev1.ConfigMap{Namespace: name, GenerateName: "c"})
				}
				wantReason(t, err, metav1.StatusReasonForbidden)
			})
		}
		must(0, namespaces.Delete(t.Context(), namespace, metav1.DeleteOptions{}))(t)
		atDeletion := must(c.List(t.Context(), object.Query{Namespace: name}))(t)
		all.Wait()
		if after := must(c.List(t.Context(), object.Query{Namespace: name}))(t); !slices.Equal(after, atDeletion) {
			t.Fatalf("%d objects became %d", len(atDeletion), len(after))
		}
	}
}

// A node removes its pod as soon as it sees the mark that a forced delete leaves on its way.
func TestForcedDeleteSucceedsThoughAnotherFinishesIt(t *testing.T) {
	c := clustertest.InMemory(t)
	pods, now := client.Pods(c.Client), &metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	request := &api.Request{Kind: c.API.Kinds().Lookup(pods.Resource), Key: named("a"), User: clustertest.Administrator}
	// Reserving comes just before the removal, which makes it the place for the other to get in first.
	overtaken := false
	c.API.Reserve(pods.Resource.GroupResource(), func(ctx context.Context, _ *api.Request, o, _ object.Object) (_ func(bool), err error) {
		if o == nil && !overtaken {
			overtaken = true
			_, _, err = c.API.Delete(ctx, request, now)
		}
		return func(bool) {}, err
	})
	must(pods.Create(t.Context(), &corev1.Pod{
		Namespace: "default", Name: "a", Spec: corev1.PodSpec{NodeName: "a", Containers: []corev1.Container{{Name: "a", Image: "a"}}},
	}))(t)
	if _, gone, err := c.API.Delete(t.Context(), request, now); err != nil || !gone || !overtaken {
		t.Errorf("gone: %v, overtaken: %v, error: %v", gone, overtaken, err)
	}
}

func TestAPatchOrApplyKeepsWhatItDoesNotName(t *testing.T) {
	c := clustertest.InMemory(t)
	services := client.Services(c.Client)
	want := must(services.Create(t.Context(), &corev1.Service{
		Namespace: "default", Name: "far", Annotations: map[string]string{"a": "1"},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "first.example"},
	}))(t)
	req := &api.Request{Kind: c.API.Kinds().Lookup(services.Resource), Key: named("far"), Manager: "editor", Force: true, User: clustertest.Administrator}
	for i, kind := range []types.PatchType{types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType} {
		name := fmt.Sprint("host", i)
		patch := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "far"}, "spec": {"externalName": %q}}`, name)
		item, _, err := c.API.Patch(t.Context(), req, kind, []byte(patch))
		if err != nil {
			t.Fatal(kind, err)
		}
		got := item.Object.(*corev1.Service)
		want = want.DeepCopy()
		want.Spec.ExternalName, want.ResourceVersion, want.ManagedFields = name, got.ResourceVersion, got.ManagedFields
		if diff := cmp.Diff(want, got, cmp.Comparer(metav1.FieldsV1.Equal)); diff != "" {
			t.Errorf("%s: %s", kind, diff)
		}
	}
}
