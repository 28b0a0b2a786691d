package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// addOn is the one group that Proa has built in, and upstream gets from metrics-server.
const addOn = "metrics.k8s.io"

// resource is one that upstream serves. Group and Version are those of its bodies.
type resource struct {
	metav1.APIResource
	prefix       string
	subresources []*resource
}

func (r *resource) id() string { return strings.TrimSuffix(r.Name+"."+r.Group, ".") }

func (r *resource) kind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
}

func (r *resource) rank() int {
	return slices.Index([]string{"apiregistration.k8s.io", "admissionregistration.k8s.io"}, r.Group)
}

// reconciled reports whether controllers within the API server edit its objects.
func (r *resource) reconciled() bool {
	return slices.Contains([]string{"customresourcedefinitions", "apiservices", "flowschemas"}, r.Name)
}

func prefixOf(version schema.GroupVersion) string {
	if version.Group == "" {
		return "/api/" + version.Version
	}
	return "/apis/" + version.String()
}

func collection(prefix, namespace, plural string) string {
	if namespace != "" {
		prefix += "/namespaces/" + namespace
	}
	return prefix + "/" + plural
}

func collectionOf(o *unstructured.Unstructured) string {
	plural, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
	return collection(prefixOf(plural.GroupVersion()), o.GetNamespace(), plural.Resource)
}

func fetch[T any](s server, path string) (value T, err error) {
	a := s.do(request{Method: http.MethodGet, Path: path})
	if !a.ok() {
		return value, fmt.Errorf("get %s: %d %.200s", path, a.Code, a.Body)
	}
	return value, json.Unmarshal([]byte(a.Body), &value)
}

// catalog lists what a server's discovery says, by path.
func catalog(s server) (map[string]*resource, error) {
	groups, err := fetch[metav1.APIGroupList](s, "/apis")
	if err != nil {
		return nil, err
	}
	versions := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		for _, v := range group.Versions {
			if group.Name != addOn {
				versions = append(versions, schema.GroupVersion{Group: group.Name, Version: v.Version})
			}
		}
	}
	all := map[string]*resource{}
	for _, version := range versions {
		list, err := fetch[metav1.APIResourceList](s, prefixOf(version))
		if err != nil {
			return nil, err
		}
		for _, r := range list.APIResources {
			if r.Version == "" {
				r.Group, r.Version = version.Group, version.Version
			}
			r.StorageVersionHash = "" // each server says which version it stores, and upstream keeps five kinds in an older one
			slices.Sort(r.Verbs)
			all[prefixOf(version)+"/"+r.Name] = &resource{APIResource: r, prefix: prefixOf(version)}
		}
	}
	return all, nil
}

// discover compares the two catalogs, and returns the resources that both serve.
func (p pair) discover(r *report) ([]*resource, error) {
	theirs, err := catalog(p.upstream)
	if err != nil {
		return nil, err
	}
	ours, err := catalog(p.proa)
	if err != nil {
		return nil, err
	}
	describe := func(res *resource) string {
		if res == nil {
			return "not served"
		}
		return encode(res.APIResource)
	}
	either := maps.Clone(ours)
	maps.Copy(either, theirs)
	var served []*resource
	for _, path := range slices.Sorted(maps.Keys(either)) {
		var found []difference
		switch want, got := describe(theirs[path]), describe(ours[path]); {
		case ours[path] == nil:
			found = append(found, difference{other, "discovery lacks resources", path})
		case want != got:
			found = append(found, difference{other, "discovery of " + path, want + " | " + got})
		}
		r.add("discovery", found, exchange{})
		res := theirs[path]
		if res == nil || ours[path] == nil {
			continue
		}
		if parent, name, isSub := strings.Cut(res.Name, "/"); isSub {
			res.Name = name
			theirs[res.prefix+"/"+parent].subresources = append(theirs[res.prefix+"/"+parent].subresources, res)
		} else {
			served = append(served, res)
		}
	}
	return served, nil
}
