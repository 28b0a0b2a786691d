package apiserver

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/api/limits"
)

// mediaType is that of the request's body, without parameters.
func (x *exchange) mediaType() string {
	mediaType, _, _ := strings.Cut(x.header("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

func (x *exchange) listOptions() (options metav1.ListOptions, err error) {
	query := x.query()
	if err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &options, nil); err != nil {
		return options, apierrors.NewBadRequest(err.Error())
	}
	return options, nil
}

// readWriteOptions checks the options of a create, update or patch, and puts them in the request.
func (x *exchange) readWriteOptions(verb string) error {
	query := x.query()
	var given metav1.PatchOptions // the others' fields are among its own
	if err := metav1.Convert_url_Values_To_v1_PatchOptions(&query, &given, nil); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	var kind string
	var problems field.ErrorList
	switch verb {
	case "create":
		options := &metav1.CreateOptions{DryRun: given.DryRun, FieldManager: given.FieldManager, FieldValidation: given.FieldValidation}
		kind, x.req.Options, problems = "CreateOptions", options, validation.ValidateCreateOptions(options)
	case "update":
		options := &metav1.UpdateOptions{DryRun: given.DryRun, FieldManager: given.FieldManager, FieldValidation: given.FieldValidation}
		kind, x.req.Options, problems = "UpdateOptions", options, validation.ValidateUpdateOptions(options)
	default:
		options := given
		kind, x.req.Options, problems = "PatchOptions", &options, validation.ValidatePatchOptions(&options, types.PatchType(x.mediaType()))
		x.req.Force = given.Force != nil && *given.Force
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: kind}, "", problems)
	}
	x.req.DryRun, x.req.Validation = len(given.DryRun) > 0, given.FieldValidation
	x.req.Manager = cmp.Or(given.FieldManager, managerOf(x.header("User-Agent")), "unknown")
	return nil
}

// managerOf names a field manager after the program in a user agent.
func managerOf(agent string) string {
	program, _, _ := strings.Cut(agent, "/")
	program = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return -1
	}, program)
	return strings.ToValidUTF8(program[:min(len(program), validation.FieldManagerMaxLength)], "")
}

// deleteOptions come from the body, or if there is none from the query.
func (x *exchange) deleteOptions(body []byte) (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{}
	var err error
	switch mediaType := x.mediaType(); {
	case len(body) == 0:
		query := x.query()
		err = metav1.Convert_url_Values_To_v1_DeleteOptions(&query, options, nil)
	case mediaType == "" || mediaType == runtime.ContentTypeJSON:
		err = kjson.UnmarshalCaseSensitivePreserveInts(body, options)
	case mediaType == runtime.ContentTypeYAML:
		if err = limits.CheckYAML(body); err == nil {
			err = yaml.Unmarshal(body, options)
		}
	case mediaType == runtime.ContentTypeProtobuf:
		var envelope runtime.Unknown
		if err = envelope.Unmarshal(bytes.TrimPrefix(body, []byte(protobufMagic))); err == nil {
			options.Kind, err = envelope.Kind, options.Unmarshal(envelope.Raw)
		}
	default:
		return nil, statusError(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType, "the body of the request was in an "+
			"unknown format - accepted media types include: application/json, application/yaml, application/vnd.kubernetes.protobuf")
	}
	if err == nil && options.Kind != "" && options.Kind != "DeleteOptions" {
		err = fmt.Errorf("the body of a delete must be DeleteOptions, not %s", options.Kind)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	options.IgnoreStoreReadErrorWithClusterBreakingPotential = nil // no stored object is unreadable
	return options, nil
}
