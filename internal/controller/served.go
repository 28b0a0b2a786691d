package controller

import (
	"context"
	"slices"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Definitions is the resource of CustomResourceDefinitions, for callers that need only their metadata.
func Definitions(c client.Client) client.Typed[object.Object] {
	return Untyped(c, client.Resource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
}

// Untyped gives the calls of [client.Typed] to a resource of any type.
func Untyped(c client.Client, r client.Resource) client.Typed[object.Object] {
	return client.Typed[object.Object]{Client: c, Resource: r}
}

// OnDefinitions calls changed whenever the list of served resources may have changed. removed is
// the name of a definition that is gone, such as "widgets.example.com", or is empty.
func OnDefinitions(c client.Client, changed func(removed string)) Rule {
	return func(ctx context.Context) error {
		if extended, ok := c.(client.ResourceWatcher); ok {
			extended.WatchResources(ctx, func() { changed("") })
		}
		served, err := c.Resources(ctx)
		if err != nil || !slices.ContainsFunc(served, func(s client.Served) bool { return s.Resource == Definitions(c).Resource }) {
			return err
		}
		return On(Definitions(c), func(before, after object.Object) {
			if after == nil {
				changed(before.GetName())
			} else {
				changed("")
			}
		})(ctx)
	}
}
