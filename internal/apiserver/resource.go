package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/warning"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// writeLimit is the longest that a write may take, webhooks included.
const writeLimit = time.Minute

var (
	everyVerb        = []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
	singleDeleteOnly = []string{"create", "delete", "get", "list", "patch", "update", "watch"}
)

func verbsOf(k *kinds.Kind) []string {
	switch {
	case !k.Stored():
		return k.Verbs
	case k.Custom != nil: // in upstream's order
		return []string{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"}
	case k.NoDeleteCollection:
		return singleDeleteOnly
	}
	return everyVerb
}

// locate finds the kind and object that the path names. It refuses every path that authorization
// could have understood as naming something else.
func (x *exchange) locate() error {
	info := x.info
	version := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
	k := x.api.Kinds().Lookup(version.WithResource(info.Resource))
	if k == nil || info.APIPrefix == "apis" && info.APIGroup == "" {
		if x.currentCatalog().version(version) == nil {
			return errNoPage
		}
		return errNoResource()
	}
	key := object.Key{Namespace: info.Namespace}
	if len(info.Parts) > 1 {
		if key.Name = info.Parts[1]; key.Name == "" {
			return errNoResource()
		}
	}
	if info.APIGroup == "" && k.Plural == "namespaces" && key.Namespace == key.Name {
		key.Namespace = "" // a namespace's path lies within itself
	}
	if info.Verb == "proxy" || len(info.Parts) > 2 && info.Subresource == "" ||
		!k.Namespaced && key.Namespace != "" || k.Namespaced && key.Namespace == "" && key.Name != "" {
		return errNoResource()
	}
	if problems := content.IsPathSegmentName(key.Name); len(problems) > 0 {
		return apierrors.NewBadRequest(fmt.Sprintf("Name parameter invalid: %q: %s", key.Name, strings.Join(problems, ", ")))
	}
	if problems := content.IsPathSegmentName(key.Namespace); len(problems) > 0 {
		return apierrors.NewBadRequest(fmt.Sprintf("Namespace parameter invalid: %q: %s", key.Namespace, strings.Join(problems, ", ")))
	}
	x.req = api.Request{Kind: k, Subresource: info.Subresource, Key: key, User: x.attributes.User}
	return nil
}

// checkVerb refuses a verb that the endpoint lacks, or that does not suit the shape of its path.
func (x *exchange) checkVerb() error {
	req, verb := &x.req, x.info.Verb
	verbs := verbsOf(req.Kind)
	if req.Subresource != "" {
		subresources := x.api.Subresources(req.Kind)
		i := slices.IndexFunc(subresources, func(s api.Subresource) bool { return s.Name == req.Subresource })
		if i < 0 || len(x.info.Parts) > 3 {
			return errNoResource()
		}
		verbs = subresources[i].Verbs
	}
	suits := x.r.Method == http.MethodGet
	switch verb {
	case "create", "deletecollection":
		suits = (req.Key.Name == "" || req.Subresource != "") && (req.Key.Namespace != "" || !req.Kind.Namespaced)
	case "update", "patch", "delete":
		suits = req.Key.Name != ""
	}
	if !suits || !slices.Contains(verbs, verb) {
		return errNoMethod()
	}
	return nil
}

func (x *exchange) serveResource() error {
	if err := x.locate(); err != nil {
		return err
	}
	req, verb := &x.req, x.info.Verb
	if req.Kind.Deprecation != "" {
		x.AddWarning("", req.Kind.Deprecation)
	}
	if req.Subresource != "" {
		for _, c := range connectorsOf(req.Kind) {
			if c.name == req.Subresource {
				return x.connect(c)
			}
		}
	}
	if err := x.checkVerb(); err != nil {
		return err
	}
	k := x.api.BodyKind(req.Kind, req.Subresource)
	if err := x.negotiateFor(k, verb); err != nil {
		return err
	}
	switch {
	case !req.Kind.Stored() && verb != "create":
		return x.serveComponents(k)
	case verb == "get":
		item, err := x.api.Get(x.r.Context(), req, x.query().Get("resourceVersion"))
		if err != nil {
			return err
		}
		return x.replyItem(http.StatusOK, k, item)
	case verb == "list":
		return x.list(k)
	case verb == "watch":
		return x.watch(k)
	}
	return x.write(k, verb)
}

func (x *exchange) list(k *kinds.Kind) error {
	options, err := x.listOptions()
	if err != nil {
		return err
	}
	list, err := x.api.List(x.r.Context(), &x.req, options)
	if err != nil {
		return err
	}
	return x.replyList(k, list)
}

func (x *exchange) write(k *kinds.Kind, verb string) error {
	limit := writeLimit
	if x.timeout > 0 {
		limit = min(limit, x.timeout)
	}
	body, err := x.readBody()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(warning.WithWarningRecorder(x.r.Context(), x), limit)
	defer cancel()
	if err := x.api.CatchUp(ctx); err != nil {
		return err
	}
	if verb == "delete" || verb == "deletecollection" {
		return x.delete(ctx, k, body)
	}

	if err := x.readWriteOptions(verb); err != nil {
		return err
	}
	item, created, err := x.store(ctx, verb, body)
	code := http.StatusOK
	if created {
		code = http.StatusCreated
	}
	switch {
	case err != nil:
		return err
	case item.Object == nil:
		return x.replyValue(code, &metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess, Code: int32(code)})
	}
	return x.replyItem(code, k, item)
}

func (x *exchange) store(ctx context.Context, verb string, body []byte) (item api.Item, created bool, err error) {
	if verb == "patch" {
		x.audit.ReceivedPatch(body)
		return x.api.Patch(ctx, &x.req, types.PatchType(x.mediaType()), body)
	}
	o, err := x.api.Decode(ctx, &x.req, cmp.Or(x.mediaType(), asJSON.contentType()), body)
	if err != nil {
		return item, false, err
	}
	x.audit.Received(o, x.req.Kind.Resource())
	if verb == "update" {
		return x.api.Update(ctx, &x.req, o)
	}
	item, err = x.api.Create(ctx, &x.req, o)
	return item, true, err
}

func (x *exchange) delete(ctx context.Context, k *kinds.Kind, body []byte) error {
	options, err := x.deleteOptions(body)
	if err != nil {
		return err
	}
	x.req.DryRun = len(options.DryRun) > 0
	if x.req.Key.Name == "" {
		selection, err := x.listOptions()
		if err != nil {
			return err
		}
		list, err := x.api.DeleteCollection(ctx, &x.req, selection, options)
		if err != nil {
			return err
		}
		return x.replyList(k, list)
	}
	item, gone, err := x.api.Delete(ctx, &x.req, options)
	switch orphan := options.OrphanDependents; {
	case err != nil:
		return err
	case gone && !k.ReturnDeleted:
		return x.replyValue(http.StatusOK, &metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess, Details: &metav1.StatusDetails{
			Name: x.req.Key.Name, Group: k.Version.Group, Kind: k.Plural, UID: item.Object.GetUID(),
		}})
	case !gone && orphan != nil && !*orphan:
		return x.replyItem(http.StatusAccepted, k, item)
	}
	return x.replyItem(http.StatusOK, k, item)
}
