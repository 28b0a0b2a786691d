package openapi

import (
	"net/http"
	"slices"
	"strings"

	"github.com/emicklei/go-restful/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/kube-openapi/pkg/util"

	"github.com/proa-project/proa/internal/kinds"
)

// routeWriter describes a group's calls in the form that the document builders read. Generated
// clients take their method names from the operations, so those are Kubernetes' own.
type routeWriter struct {
	service *restful.WebService
	models  []string
}

// model stands for the type of that name.
type model string

func (m model) OpenAPIModelName() string { return string(m) }

func modelOf(v any) model { return model(util.GetCanonicalTypeName(v)) }

// call is one method on one path.
type call struct {
	method, path, operation, action, doc string

	kind    *kinds.Kind
	options runtime.Object // its fields are the query's parameters
	reads   model
	answer  model // if empty, it is text
	codes   []int // of success, besides 200
}

func encodings(more ...string) []string {
	return append([]string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}, more...)
}

func (w *routeWriter) add(c call) {
	route := w.service.Method(c.method).Path(c.path).To(func(*restful.Request, *restful.Response) {}).
		Operation(c.operation).Doc(c.doc).Consumes("*/*").Produces(encodings()...)
	var answer any = c.answer
	if c.answer == "" {
		answer = ""
		route.Produces("*/*")
	} else {
		w.models = append(w.models, string(c.answer))
	}
	route.Writes(answer)
	for _, code := range append(c.codes, http.StatusOK) {
		route.Returns(code, http.StatusText(code), answer)
	}
	if c.reads != "" {
		w.models = append(w.models, string(c.reads))
		route.Reads(c.reads).ParameterNamed("body").Required(c.method != http.MethodDelete)
	}
	if c.kind != nil {
		gvk := metav1.GroupVersionKind(c.kind.GroupVersionKind())
		route.Metadata(endpoints.RouteMetaGVK, gvk).Metadata(endpoints.RouteMetaAction, c.action)
		w.addParameters(route, c)
	}
	switch c.action {
	case "patch":
		route.Consumes(string(types.JSONPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType), string(types.ApplyYAMLPatchType))
	case "list", "watch", "watchlist":
		route.Produces(encodings(runtime.ContentTypeJSON+";stream=watch", runtime.ContentTypeProtobuf+";stream=watch")...)
	}
	w.service.Route(route)
}

func (w *routeWriter) addParameters(route *restful.RouteBuilder, c call) {
	for _, p := range [][2]string{
		{"namespace", "object name and auth scope, such as for teams and projects"}, {"name", "name of the " + c.kind.Kind}, {"path", "path to the resource"},
	} {
		if strings.Contains(c.path, "{"+p[0]+"}") {
			route.Param(w.service.PathParameter(p[0], p[1]))
		}
	}
	if c.action != "connect" {
		route.Param(w.service.QueryParameter("pretty", "If 'true', then the output is pretty printed. It is the default for browsers, curl and wget."))
	}
	// These fail only for what is not a pointer.
	if c.options != nil {
		_ = endpoints.AddObjectParams(w.service, route, c.options)
	}
	if c.action == "deletecollection" {
		_ = endpoints.AddObjectParams(w.service, route, &metav1.ListOptions{}, "watch", "allowWatchBookmarks")
	}
}

func (w *routeWriter) addDiscovery() {
	w.add(call{method: http.MethodGet, path: "/", operation: "getAPIResources", doc: "get available resources", answer: modelOf(metav1.APIResourceList{})})
}

// place is a path, and the names that operations on it are given.
type place struct{ path, operation, subject string }

func (w *routeWriter) addResource(r Resource) {
	k, scope, collection := r.Kind, "", r.Plural
	if k.Namespaced {
		scope, collection = "Namespaced", "namespaces/{namespace}/"+collection
	}
	name, item := scope+k.Kind, collection+"/{name}"
	has := func(verb string) bool { return slices.Contains(r.Verbs, verb) }
	list := func(path, operation, suffix string) {
		w.add(call{method: http.MethodGet, path: path, operation: "list" + operation + suffix, action: "list", doc: "list or watch objects of kind " + k.Kind,
			kind: k, options: &metav1.ListOptions{}, answer: modelOf(k.New()) + "List"})
		if has("watch") {
			w.addWatch(k, path, operation+"List"+suffix, "watchlist")
		}
	}
	if has("list") {
		if list(collection, name, ""); k.Namespaced {
			list(k.Plural, k.Kind, "ForAllNamespaces")
		}
	}
	if has("watch") {
		w.addWatch(k, item, name, "watch")
	}
	if has("deletecollection") {
		w.add(call{method: http.MethodDelete, path: collection, operation: "deleteCollection" + name, action: "deletecollection", doc: "delete collection of " + k.Kind,
			kind: k, options: &metav1.DeleteOptions{}, reads: modelOf(metav1.DeleteOptions{}), answer: modelOf(k.New()) + "List"})
	}
	for _, verb := range r.Verbs {
		at := place{item, name, "the specified " + k.Kind}
		if verb == "create" {
			at.path, at.subject = collection, "a "+k.Kind
		}
		w.addVerb(k, at, verb)
	}
	for _, sub := range r.Subresources {
		at := place{item + "/" + sub.Name, name + title(sub.Name), sub.Name + " of the specified " + k.Kind}
		if sub.Body == nil {
			w.addStream(k, at, sub)
			continue
		}
		for _, verb := range sub.Verbs {
			w.addVerb(sub.Body, at, verb)
		}
	}
}

func title(word string) string { return strings.ToUpper(word[:1]) + word[1:] }

func (w *routeWriter) addWatch(k *kinds.Kind, path, operation, action string) {
	w.add(call{method: http.MethodGet, path: "watch/" + path, operation: "watch" + operation, action: action,
		doc:  "watch changes to objects of kind " + k.Kind + ". deprecated: use the 'watch' parameter with a list operation instead.",
		kind: k, options: &metav1.ListOptions{}, answer: modelOf(metav1.WatchEvent{})})
}

// addVerb adds a call on one object. It passes over the verbs of a collection.
func (w *routeWriter) addVerb(k *kinds.Kind, at place, verb string) {
	c := call{path: at.path, kind: k, answer: modelOf(k.New()), codes: []int{http.StatusCreated}}
	switch verb {
	case "get":
		c.method, c.operation, c.codes = http.MethodGet, "read", nil
	case "create":
		c.method, c.operation, c.options, c.reads = http.MethodPost, "create", &metav1.CreateOptions{}, c.answer
		if k == kinds.Binding() || k == kinds.Eviction() {
			c.answer = modelOf(metav1.Status{})
		}
	case "update":
		c.method, c.operation, c.options, c.reads = http.MethodPut, "replace", &metav1.UpdateOptions{}, c.answer
	case "patch":
		c.method, c.operation, c.options, c.reads = http.MethodPatch, "patch", &metav1.PatchOptions{}, modelOf(metav1.Patch{})
	case "delete":
		c.method, c.operation, c.options, c.reads = http.MethodDelete, "delete", &metav1.DeleteOptions{}, modelOf(metav1.DeleteOptions{})
		if c.codes = []int{http.StatusAccepted}; !k.ReturnDeleted {
			c.answer = modelOf(metav1.Status{})
		}
	default:
		return
	}
	c.action, c.doc = strings.ToLower(c.method), c.operation+" "+at.subject
	c.operation += at.operation
	w.add(c)
}

func (w *routeWriter) addStream(k *kinds.Kind, at place, sub Subresource) {
	if sub.Name == "log" {
		w.add(call{method: http.MethodGet, path: at.path, operation: "read" + at.operation, action: "get", doc: "read " + at.subject, kind: k, options: sub.Options})
		return
	}
	methods, places := []string{http.MethodGet, http.MethodPost}, []place{at}
	if sub.Name == "proxy" {
		methods = append(methods, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions)
		places = append(places, place{at.path + "/{path}", at.operation + "WithPath", at.subject})
	}
	body := &kinds.Kind{Names: *sub.NamesIn(k)}
	for _, at := range places {
		for _, method := range methods {
			w.add(call{method: method, path: at.path, operation: "connect" + title(strings.ToLower(method)) + at.operation, action: "connect",
				doc: "connect " + method + " requests to " + at.subject, kind: body, options: sub.Options})
		}
	}
}
