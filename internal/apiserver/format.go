package apiserver

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/munnerz/goautoneg"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/proa-project/proa/internal/kinds"
)

type encoding int

const (
	asJSON encoding = iota
	asYAML
	asProtobuf
)

func (e encoding) contentType() string {
	return [...]string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}[e]
}

// The kinds that an Accept header may ask for in place of a resource's own.
const (
	viewTable        = "Table"
	viewMetadata     = "PartialObjectMetadata"
	viewMetadataList = "PartialObjectMetadataList"
	viewDiscovery    = "APIGroupDiscoveryList"
)

// format is how an answer is to be written. The zero value is plain JSON.
type format struct {
	encoding
	view        string // one of the kinds above, or empty
	viewVersion string // its group and version
	include     metav1.IncludeObjectPolicy
}

// negotiate chooses the first format in the Accept header that can be offered.
func (x *exchange) negotiate(offered func(format) bool) error {
	accept := x.header("Accept")
	switch accept {
	case "", "*/*", "application/json", "application/json, */*":
		return nil
	case "application/vnd.kubernetes.protobuf, */*", "application/vnd.kubernetes.protobuf,application/json":
		if f := (format{encoding: asProtobuf}); offered(f) {
			x.format = f
		}
		return nil
	}
	for _, clause := range goautoneg.ParseAccept(accept) {
		var f format
		switch clause.Type + "/" + clause.SubType {
		case runtime.ContentTypeJSON, "application/*", "*/*":
		case runtime.ContentTypeYAML:
			f.encoding = asYAML
		case runtime.ContentTypeProtobuf:
			f.encoding = asProtobuf
		default:
			continue
		}
		if f.view = clause.Params["as"]; f.view != "" {
			f.viewVersion = clause.Params["g"] + "/" + clause.Params["v"]
		}
		if offered(f) {
			x.format = f
			return nil
		}
	}
	return notAcceptable("only the following media types are accepted: application/json, application/yaml, application/vnd.kubernetes.protobuf")
}

func notAcceptable(message string) error {
	return statusError(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable, message)
}

// negotiateFor chooses how to show objects of a kind.
func (x *exchange) negotiateFor(k *kinds.Kind, verb string) error {
	if err := x.negotiate(func(f format) bool {
		known := f.viewVersion == "meta.k8s.io/v1" || f.viewVersion == "meta.k8s.io/v1beta1"
		switch {
		case verb == "watch" && f.encoding == asYAML:
			return false
		case f.view == viewTable:
			return known && f.encoding != asProtobuf && k.Row != nil && (k.Stored() || verb != "create")
		case f.view == viewMetadata || f.view == viewMetadataList:
			return known
		}
		return f.view == "" && (f.encoding != asProtobuf || k.Custom == nil)
	}); err != nil {
		return err
	}
	switch list := verb == "list" || verb == "deletecollection"; {
	case x.format.view == viewMetadata && list:
		return notAcceptable("you requested PartialObjectMetadata, but the requested object is a list (" + k.ListKind + ")")
	case x.format.view == viewMetadataList && !list:
		return notAcceptable("you requested PartialObjectMetadataList, but the requested object is not a list (" + k.Kind + ")")
	case x.format.view == viewTable:
		switch x.format.include = metav1.IncludeObjectPolicy(x.query().Get("includeObject")); x.format.include {
		case "", metav1.IncludeMetadata, metav1.IncludeObject, metav1.IncludeNone:
		default:
			return apierrors.NewBadRequest("Unable to convert to Table as requested: includeObject: Invalid value: " +
				strconv.Quote(string(x.format.include)) + ": must be 'Metadata', 'Object', 'None', or empty")
		}
	}
	return nil
}

// pretty reports whether JSON is likely to be read by a person.
func (x *exchange) pretty() bool {
	if asked := x.query().Get("pretty"); asked != "" {
		pretty, _ := strconv.ParseBool(asked)
		return pretty
	}
	agent := x.header("User-Agent")
	return strings.HasPrefix(agent, "curl") || strings.HasPrefix(agent, "Wget") || strings.HasPrefix(agent, "Mozilla")
}

func (x *exchange) acceptsGzip() bool {
	for coding := range strings.SplitSeq(x.header("Accept-Encoding"), ",") {
		if strings.TrimSpace(coding) == "gzip" {
			return true
		}
	}
	return false
}
