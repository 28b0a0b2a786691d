package aggregated

import (
	"context"
	"slices"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// patience is how long an extension has to answer.
const patience = 10 * time.Second

// ask makes one request about an object. A scale comes back as its own type.
func (e *Extensions) ask(ctx context.Context, t client.Target, request func(context.Context, dynamic.ResourceInterface, ...string) (*unstructured.Unstructured, error)) (object.Object, error) {
	api, err := e.reach(t.Resource, t.Key.Namespace)
	if err != nil {
		return nil, err
	}
	var subresources []string
	if t.Subresource != "" {
		subresources = []string{t.Subresource}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer, err := request(ctx, api, subresources...)
	switch {
	case err != nil || answer == nil:
		return nil, err
	case t.Subresource == "scale":
		scale := &autoscalingv1.Scale{}
		return scale, runtime.DefaultUnstructuredConverter.FromUnstructured(answer.Object, scale)
	}
	return answer, nil
}

// Get trusts a watch's copy only for an object that it has.
func (c extended) Get(ctx context.Context, r client.Resource, key object.Key) (object.Object, error) {
	if !c.isRemote(ctx, r) {
		return c.Client.Get(ctx, r, key)
	}
	if copied := c.copyOf(r); copied != nil {
		if o, found, _ := copied.GetByKey(key.String()); found {
			return o.(object.Object), nil
		}
	}
	return c.GetSubresource(ctx, client.Target{Resource: r, Key: key})
}

func (c extended) GetSubresource(ctx context.Context, t client.Target) (object.Object, error) {
	if !c.isRemote(ctx, t.Resource) {
		return c.Client.GetSubresource(ctx, t)
	}
	return c.ask(ctx, t, func(ctx context.Context, api dynamic.ResourceInterface, subresources ...string) (*unstructured.Unstructured, error) {
		return api.Get(ctx, t.Key.Name, metav1.GetOptions{}, subresources...)
	})
}

// List finds dependents only in a watch's copy: every foreground deletion asks for them, and must
// neither flood an extension nor wait for one that is down.
func (c extended) List(ctx context.Context, r client.Resource, q object.Query) (objects []object.Object, err error) {
	if !c.isRemote(ctx, r) {
		return c.Client.List(ctx, r, q)
	}
	if q.Owner != "" {
		objects, err = c.dependents(r, q.Owner)
	} else {
		_, err = c.ask(ctx, client.Target{Resource: r, Key: object.Key{Namespace: q.Namespace}},
			func(ctx context.Context, api dynamic.ResourceInterface, _ ...string) (*unstructured.Unstructured, error) {
				list, err := api.List(ctx, metav1.ListOptions{})
				if err == nil {
					for i := range list.Items {
						objects = append(objects, &list.Items[i])
					}
				}
				return nil, err
			})
	}
	objects = slices.DeleteFunc(objects, func(o object.Object) bool { return !q.Matches(o) })
	slices.SortFunc(objects, func(a, b object.Object) int { return object.KeyOf(a).Compare(object.KeyOf(b)) })
	return objects, err
}

func (c extended) Update(ctx context.Context, t client.Target, o object.Object) (object.Object, error) {
	if !c.isRemote(ctx, t.Resource) {
		return c.Client.Update(ctx, t, o)
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(o)
	if err != nil {
		return nil, err
	}
	return c.ask(ctx, t, func(ctx context.Context, api dynamic.ResourceInterface, subresources ...string) (*unstructured.Unstructured, error) {
		return api.Update(ctx, &unstructured.Unstructured{Object: content}, metav1.UpdateOptions{}, subresources...)
	})
}

func (c extended) Patch(ctx context.Context, t client.Target, kind types.PatchType, patch []byte) (object.Object, error) {
	if !c.isRemote(ctx, t.Resource) {
		return c.Client.Patch(ctx, t, kind, patch)
	}
	return c.ask(ctx, t, func(ctx context.Context, api dynamic.ResourceInterface, subresources ...string) (*unstructured.Unstructured, error) {
		return api.Patch(ctx, t.Key.Name, kind, patch, metav1.PatchOptions{}, subresources...)
	})
}

func (c extended) Delete(ctx context.Context, r client.Resource, key object.Key, options metav1.DeleteOptions) error {
	if !c.isRemote(ctx, r) {
		return c.Client.Delete(ctx, r, key, options)
	}
	_, err := c.ask(ctx, client.Target{Resource: r, Key: key}, func(ctx context.Context, api dynamic.ResourceInterface, _ ...string) (*unstructured.Unstructured, error) {
		return nil, api.Delete(ctx, key.Name, options)
	})
	return err
}
