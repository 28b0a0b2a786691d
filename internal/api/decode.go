package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/warning"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/api/limits"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

var protobufPrefix = []byte("k8s\x00")

// Decode turns a request's body into an object of its [API.BodyKind]. Unknown and repeated fields
// are ignored, warned of or refused, as req.Validation says.
func (a *API) Decode(ctx context.Context, req *Request, mediaType string, body []byte) (object.Object, error) {
	k := a.BodyKind(req.Kind, req.Subresource)
	var o object.Object
	var strays []error
	var err error
	switch {
	case mediaType == runtime.ContentTypeJSON:
		o, strays, err = decodeJSON(k, body)
	case mediaType == runtime.ContentTypeYAML:
		if body, strays, err = yamlToJSON(body); err == nil {
			var more []error
			o, more, err = decodeJSON(k, body)
			strays = append(strays, more...)
		}
	case mediaType == runtime.ContentTypeProtobuf && k.Custom == nil:
		o, err = decodeProtobuf(k, body)
	default:
		accepted := "application/json, application/yaml"
		if k.Custom == nil {
			accepted += ", " + runtime.ContentTypeProtobuf
		}
		return nil, unsupportedMediaType(accepted)
	}
	if err == nil {
		err = checkType(k, o)
	}
	if err == nil {
		err = reportStrays(ctx, req, strays)
	}
	if err != nil && !apierrors.IsBadRequest(err) {
		sent := k.GroupVersionKind()
		if o != nil && o.GetObjectKind().GroupVersionKind().Kind != "" {
			sent.Kind = o.GetObjectKind().GroupVersionKind().Kind
		}
		err = apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %s: %v", sent.Kind, sent.Version, k.Kind, err))
	}
	return o, err
}

func unsupportedMediaType(accepted string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusUnsupportedMediaType,
		Reason:  metav1.StatusReasonUnsupportedMediaType,
		Message: "the body of the request was in an unknown format - accepted media types include: " + accepted,
	}}
}

// yamlToJSON reports repeated keys as strays.
func yamlToJSON(body []byte) (data []byte, strays []error, err error) {
	if err := limits.CheckYAML(body); err != nil {
		return nil, nil, err
	}
	if data, err = yaml.YAMLToJSONStrict(body); err == nil {
		return data, nil, nil
	}
	strays = []error{err}
	data, err = yaml.YAMLToJSON(body)
	return data, strays, err
}

// decodeJSON returns unknown and repeated fields as strays.
func decodeJSON(k *kinds.Kind, data []byte) (o object.Object, strays []error, err error) {
	if k.Custom == nil {
		o = k.New()
		strays, err = kjson.UnmarshalStrict(data, o)
		return o, strays, err
	}
	custom := &unstructured.Unstructured{}
	if strays, err = kjson.UnmarshalStrict(data, &custom.Object); err != nil {
		return nil, nil, err
	}
	if custom.GetKind() == "" {
		return nil, nil, runtime.NewMissingKindErr(string(data))
	}
	unknown, err := k.Custom.Prune(custom)
	for _, path := range unknown {
		strays = append(strays, fmt.Errorf("unknown field %q", path))
	}
	return custom, strays, err
}

func decodeProtobuf(k *kinds.Kind, body []byte) (object.Object, error) {
	body, ok := bytes.CutPrefix(body, protobufPrefix)
	if !ok {
		return nil, errors.New("provided data does not appear to be a protobuf message")
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(body); err != nil {
		return nil, err
	}
	if err := limits.CheckProtobuf(envelope.Raw); err != nil {
		return nil, err
	}
	o := k.New()
	o.GetObjectKind().SetGroupVersionKind(schema.FromAPIVersionAndKind(envelope.APIVersion, envelope.Kind))
	return o, o.(message).Unmarshal(envelope.Raw)
}

// checkType lets a built-in object leave out its apiVersion and kind, but not give others.
func checkType(k *kinds.Kind, o object.Object) error {
	sent, want := o.GetObjectKind().GroupVersionKind(), k.GroupVersionKind()
	if k == kinds.Eviction() && sent.Group == want.Group && sent.Version == "v1beta1" {
		sent.Version = want.Version // still served, though its group's version is gone
	}
	switch {
	case (k.Custom != nil || !sent.GroupVersion().Empty()) && sent.GroupVersion() != k.Version:
		return apierrors.NewBadRequest(fmt.Sprintf("the API version in the data (%s) does not match the expected API version (%s)",
			sent.GroupVersion(), k.Version))
	case k.Custom != nil:
		return nil // validation names a wrong kind
	case sent.Kind != "" && sent.Kind != want.Kind:
		return fmt.Errorf("no kind %q is registered for version %q", sent.Kind, k.Version)
	}
	o.GetObjectKind().SetGroupVersionKind(want)
	return nil
}

func reportStrays(ctx context.Context, req *Request, strays []error) error {
	if len(strays) == 0 || req.Validation == metav1.FieldValidationIgnore {
		return nil
	}
	if req.Validation == metav1.FieldValidationStrict {
		return runtime.NewStrictDecodingError(strays)
	}
	for _, stray := range strays {
		// A warning is one line, and YAML's complaints come as a heading with a line for each.
		lines := strings.Split(stray.Error(), "\n")
		for _, line := range lines[min(1, len(lines)-1):] {
			warning.AddWarning(ctx, "", strings.TrimSpace(line))
		}
	}
	return nil
}
