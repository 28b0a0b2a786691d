package api

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "sigs.k8s.io/json"

	"github.com/proa-project/proa/internal/object"
)

// apply is a server-side apply.
func (a *API) apply(ctx context.Context, req *Request, patch []byte) (Item, bool, error) {
	applied, err := parseApplied(ctx, req, patch)
	if err != nil {
		return Item{}, false, err
	}
	applying := *req
	applying.applying, req = true, &applying
	return a.update(ctx, req, true, func(old object.Object) (object.Object, error) {
		if req.Subresource == "scale" {
			return a.applyScale(ctx, req, applied)
		}
		o, err := a.merge(req, applied, old)
		if err != nil {
			return nil, err
		}
		if uid := applied.GetUID(); old == nil && uid != "" {
			return nil, apierrors.NewConflict(req.resource(), req.Key.Name,
				fmt.Errorf("uid mismatch: the provided object specified UID %s, and no existing object was found", uid))
		}
		if err := a.receive(ctx, req, o); err != nil {
			return nil, err
		}
		return o, checkName(req, o)
	})
}

func parseApplied(ctx context.Context, req *Request, patch []byte) (*unstructured.Unstructured, error) {
	var strays, more []error
	var err error
	if !json.Valid(patch) { // clients mostly send JSON, which a YAML parser takes ten times as long over
		patch, strays, err = yamlToJSON(patch)
	}
	applied := &unstructured.Unstructured{}
	if err == nil {
		more, err = kjson.UnmarshalStrict(patch, &applied.Object)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("error decoding YAML: %v", err))
	}
	if strays = append(strays, more...); len(strays) > 0 && req.Validation == metav1.FieldValidationStrict {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("error strict decoding YAML: %v", strays[0]))
	}
	return applied, reportStrays(ctx, req, strays)
}

// merge returns old, which may be nil, with a configuration applied to it and its owners updated.
func (a *API) merge(req *Request, applied *unstructured.Unstructured, old object.Object) (object.Object, error) {
	t, err := a.tracker(req)
	if err != nil {
		return nil, err
	}
	o, err := t.Apply(applied, old, req.Manager, req.Force)
	if err == nil && req.Kind.Custom != nil {
		o = object.Copy(o) // the merge shares its maps with old, and this one is about to be edited
		_, err = req.Kind.Custom.Prune(o)
	}
	return o, err
}
