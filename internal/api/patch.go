package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/mergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const maxPatchOperations = 10000

// The library has only this process-wide bound on what copy operations may add to a document.
func init() { jsonpatch.AccumulatedCopySizeLimit = store.MaxObjectBytes }

// Patch changes an object or its subresource. Only a server-side apply can create one.
func (a *API) Patch(ctx context.Context, req *Request, kind types.PatchType, patch []byte) (item Item, created bool, err error) {
	k := a.BodyKind(req.Kind, req.Subresource)
	if k == nil {
		return Item{}, false, apierrors.NewNotFound(req.resource(), req.Key.Name+"/"+req.Subresource)
	}
	if kind == types.ApplyYAMLPatchType {
		return a.apply(ctx, req, patch)
	}
	p, err := parsePatch(k, kind, patch)
	if err != nil {
		return Item{}, false, err
	}
	return a.update(ctx, req, false, a.tracked(req, func(old object.Object) (object.Object, error) {
		o, strays, err := p.applyTo(k, old)
		if err != nil {
			return nil, err
		}
		if err := reportStrays(ctx, req, append(strays, p.strays...)); err != nil {
			return nil, invalidPatch(patch, err)
		}
		if err := checkType(k, o); err != nil {
			return nil, invalidPatch(patch, err)
		}
		if err := a.receive(ctx, req, o); err != nil {
			return nil, err
		}
		return o, checkName(req, o)
	}))
}

// parsedPatch is any patch but a server-side apply.
type parsedPatch struct {
	edit   func(document []byte) ([]byte, error)
	strays []error
	// touches holds the top-level fields that the patch may change, or is nil if it may change any.
	touches          map[string]any
	touchesOwnership bool
}

func parsePatch(k *kinds.Kind, kind types.PatchType, patch []byte) (*parsedPatch, error) {
	p := &parsedPatch{touchesOwnership: true}
	if kind == types.JSONPatchType {
		operations, err := jsonpatch.DecodePatch(patch)
		if err != nil {
			return nil, apierrors.NewBadRequest("error decoding patch: " + err.Error())
		}
		if len(operations) > maxPatchOperations {
			return nil, apierrors.NewRequestEntityTooLargeError(
				fmt.Sprintf("The allowed maximum operations in a JSON patch is %d, got %d", maxPatchOperations, len(operations)))
		}
		p.edit = func(document []byte) ([]byte, error) {
			patched, err := operations.Apply(document)
			return patched, unprocessable(err)
		}
		return p, nil
	}

	switch {
	case kind == types.MergePatchType:
		p.edit = func(document []byte) ([]byte, error) {
			patched, err := jsonpatch.MergePatch(document, patch)
			return patched, badPatch(err)
		}
	case kind == types.StrategicMergePatchType && k.Custom == nil:
		p.edit = func(document []byte) ([]byte, error) {
			patched, err := strategicpatch.StrategicMergePatch(document, patch, k.New())
			return patched, badPatch(err)
		}
	case k.Custom != nil:
		return nil, unsupportedMediaType("application/json-patch+json, application/merge-patch+json, application/apply-patch+yaml")
	default:
		return nil, unsupportedMediaType("application/json-patch+json, application/merge-patch+json, " +
			"application/strategic-merge-patch+json, application/apply-patch+yaml")
	}
	var err error
	if p.strays, err = kjson.UnmarshalStrict(patch, &p.touches); err != nil {
		return nil, apierrors.NewBadRequest("error decoding patch: " + err.Error())
	}
	if k.Custom != nil || bytes.Contains(patch, []byte(`"$patch"`)) || hasDirective(p.touches) {
		p.touches = nil
	} else if metadata, ok := p.touches["metadata"].(map[string]any); ok {
		_, named := metadata["managedFields"]
		p.touchesOwnership = named || hasDirective(metadata)
	}
	return p, nil
}

func hasDirective(patch map[string]any) bool {
	for key := range patch {
		if strings.HasPrefix(key, "$") {
			return true
		}
	}
	return false
}

// applyTo takes through JSON only what the patch touches, as that is most of a patch's cost.
func (p *parsedPatch) applyTo(k *kinds.Kind, old object.Object) (o object.Object, strays []error, err error) {
	part := object.Shallow(old)
	var untouched []int
	if p.touches != nil {
		fields := reflect.ValueOf(part).Elem()
		for i := range fields.NumField() {
			name, _, _ := strings.Cut(fields.Type().Field(i).Tag.Get("json"), ",")
			if _, touched := p.touches[name]; !touched && name != "" {
				untouched = append(untouched, i)
				fields.Field(i).SetZero()
			}
		}
	}
	if !p.touchesOwnership {
		part.SetManagedFields(nil)
	}
	document, err := json.Marshal(part)
	if err != nil {
		return nil, nil, err
	}
	if document, err = p.edit(document); err != nil {
		return nil, nil, err
	}
	if o, strays, err = decodeJSON(k, document); err != nil {
		return nil, nil, invalidPatch(document, err)
	}
	if untouched != nil {
		to, from := reflect.ValueOf(o).Elem(), reflect.ValueOf(object.Copy(old)).Elem()
		for _, i := range untouched {
			to.Field(i).Set(from.Field(i))
		}
	}
	if !p.touchesOwnership {
		o.SetManagedFields(old.GetManagedFields())
	}
	return o, strays, nil
}

func invalidPatch(document []byte, err error) error {
	return apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{field.Invalid(field.NewPath("patch"), string(document), err.Error())})
}

func badPatch(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, mergepatch.ErrNoListOfLists) || errors.Is(err, mergepatch.ErrPatchContentNotMatchRetainKeys) {
		return unprocessable(err)
	}
	return apierrors.NewBadRequest(err.Error())
}

func unprocessable(err error) error {
	if err == nil {
		return nil
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusUnprocessableEntity,
		Reason:  metav1.StatusReasonInvalid,
		Message: "the server rejected our request due to an error in our request: " + err.Error(),
		Details: &metav1.StatusDetails{},
	}}
}
