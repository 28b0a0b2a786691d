package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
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
	// touches is the patch itself, where that shows which fields it may change.
	touches map[string]any
}

func parsePatch(k *kinds.Kind, kind types.PatchType, patch []byte) (*parsedPatch, error) {
	p := &parsedPatch{}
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
	if k.Custom != nil {
		p.touches = nil
	}
	return p, nil
}

// applyTo takes through JSON only what the patch touches, as that is most of a patch's cost.
func (p *parsedPatch) applyTo(k *kinds.Kind, old object.Object) (o object.Object, strays []error, err error) {
	part, restore := object.Narrow(old, mentioned(p.touches))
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
	restore(o)
	return o, strays, nil
}

// mentioned selects the fields that a merge patch names. One with a directive may change the others too.
func mentioned(patch map[string]any) object.Selection {
	if patch == nil {
		return nil
	}
	for key := range patch {
		if strings.HasPrefix(key, "$") {
			return nil
		}
	}
	return func(name string) (bool, object.Selection) {
		value, named := patch[name]
		within, _ := value.(map[string]any)
		return named, mentioned(within)
	}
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
