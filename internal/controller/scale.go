package controller

import (
	"context"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// FindKind returns the resource that serves a kind, in whichever version.
func FindKind(ctx context.Context, c client.Client, apiVersion, kind string) (client.Served, error) {
	served, err := c.Resources(ctx)
	if err != nil {
		return client.Served{}, err
	}
	group := schema.FromAPIVersionAndKind(apiVersion, kind).Group
	for _, s := range served {
		if s.Kind == kind && s.Resource.Group == group {
			return s, nil
		}
	}
	return client.Served{}, fmt.Errorf("no matches for kind %q in group %q", kind, group)
}

// ReadScale returns an object's scale subresource, and where to write it.
func ReadScale(ctx context.Context, c client.Client, apiVersion, kind string, key object.Key) (*autoscalingv1.Scale, client.Target, error) {
	s, err := FindKind(ctx, c, apiVersion, kind)
	if err != nil {
		return nil, client.Target{}, err
	}
	if !s.Namespaced {
		return nil, client.Target{}, fmt.Errorf("%s is not namespaced", kind)
	}
	target := client.Target{Resource: s.Resource, Key: key, Subresource: "scale"}
	o, err := c.GetSubresource(ctx, target)
	scale, _ := o.(*autoscalingv1.Scale)
	return scale, target, err
}
