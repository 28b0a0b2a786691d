// Package openapi writes the OpenAPI documents, v2 and v3, of the resources that it is shown.
//
// It keeps nothing between calls, and does no work before the first. A built-in kind's schema comes
// from the API types, by way of an embedded file, and a custom kind's from its definition.
package openapi

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	"github.com/emicklei/go-restful/v3"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	custom "k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	naming "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/client-go/kubernetes/scheme"
	aggregatorv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-openapi/pkg/builder"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/proa-project/proa/internal/kinds"
)

// Group is one version of an API group.
type Group struct {
	schema.GroupVersion
	Resources []Resource
}

// Path is where the group is served, with no slash before it.
func (g Group) Path() string {
	if g.Group == "" {
		return "api/" + g.Version
	}
	return "apis/" + g.String()
}

// Resource is a kind, with what can be done to it.
type Resource struct {
	*kinds.Kind
	Verbs        []string
	Subresources []Subresource
}

// Subresource has either a Body, or is a stream that takes Options in its query.
type Subresource struct {
	Name    string
	Verbs   []string
	Body    *kinds.Kind
	Options runtime.Object
}

// NamesIn returns the kind that the subresource of a parent is said to have.
func (s Subresource) NamesIn(parent *kinds.Kind) *kinds.Names {
	switch {
	case s.Body != nil:
		return &s.Body.Names
	case s.Name == "log":
		return &parent.Names
	}
	return &kinds.Names{Version: parent.Version, Kind: reflect.TypeOf(s.Options).Elem().Name()}
}

// Fingerprint changes whenever the groups' documents do, and costs far less than writing them.
func Fingerprint(release string, groups ...Group) string {
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%s %x\n", release, packed[len(packed)-8:]) // gzip ends with a checksum
	for _, g := range groups {
		for _, r := range g.Resources {
			_, _ = fmt.Fprintln(sum, r.Names, r.Verbs, len(r.Subresources))
			if r.Custom != nil {
				_, _ = fmt.Fprintln(sum, r.Custom.Definition.UID, r.Custom.Definition.Generation)
			}
		}
	}
	return fmt.Sprintf("%X", sum.Sum(nil))
}

// plan is what the builders of both versions start from.
type plan struct {
	routes      []common.RouteContainer
	definitions map[string]common.OpenAPIDefinition
	namer       *naming.DefinitionNamer
	custom      []*kinds.Kind
}

func newPlan(groups []Group, prefix string) (*plan, error) {
	others := runtime.NewScheme()
	if err := errors.Join(extensionsv1.AddToScheme(others), aggregatorv1.AddToScheme(others)); err != nil {
		return nil, err
	}
	p := &plan{namer: naming.NewDefinitionNamer(scheme.Scheme, others)}
	var models []string
	for _, g := range groups {
		w := routeWriter{service: new(restful.WebService).Path("/" + g.Path())}
		for _, r := range g.Resources {
			if r.Custom != nil {
				p.custom = append(p.custom, r.Kind)
			} else {
				w.addResource(r)
			}
		}
		if w.models != nil {
			w.addDiscovery()
			p.routes = append(p.routes, restfuladapter.AdaptWebServices([]*restful.WebService{w.service})...)
			models = append(models, w.models...)
		}
	}
	if models == nil {
		return p, nil
	}
	var err error
	p.definitions, err = definitionsOf(models, prefix)
	return p, err
}

func info(version string) *spec.Info {
	return &spec.Info{Title: "Kubernetes", Version: version}
}

const bearer, bearerHeader, bearerText = "BearerToken", "authorization", "Bearer Token authentication"

// V2 returns the one document of all groups.
func V2(version string, groups []Group) (*spec.Swagger, error) {
	p, err := newPlan(groups, v2Prefix)
	if err != nil {
		return nil, err
	}
	builtIn, err := builder.BuildOpenAPISpecFromRoutes(p.routes, &common.Config{
		Info:                  info(version),
		ProtocolList:          []string{"https"},
		CommonResponses:       map[int]spec.Response{http.StatusUnauthorized: {ResponseProps: spec.ResponseProps{Description: "Unauthorized"}}},
		GetDefinitions:        func(common.ReferenceCallback) map[string]common.OpenAPIDefinition { return p.definitions },
		GetDefinitionName:     p.namer.GetDefinitionName,
		GetOperationIDAndTags: naming.GetOperationIDAndTags,
		SecurityDefinitions: &spec.SecurityDefinitions{bearer: {SecuritySchemeProps: spec.SecuritySchemeProps{
			Type: "apiKey", In: "header", Name: bearerHeader, Description: bearerText,
		}}},
		DefaultSecurity: []map[string][]string{{bearer: {}}},
	})
	if err != nil {
		return nil, err
	}
	parts := make([]*spec.Swagger, len(p.custom))
	for i, k := range p.custom {
		if parts[i], err = custom.BuildOpenAPIV2(k.Custom.Definition, k.Version.Version, custom.Options{V2: true, IncludeSelectableFields: true}); err != nil {
			return nil, err
		}
	}
	// In v2 a reference may have nothing beside it, so no default is shown.
	for _, part := range append(parts, builtIn) {
		part.Definitions = handler.PruneDefaults(part.Definitions)
	}
	return custom.MergeSpecs(builtIn, parts...)
}

// V3 returns the document of one group.
func V3(version string, g Group) (*spec3.OpenAPI, error) {
	p, err := newPlan([]Group{g}, v3Prefix)
	if err != nil {
		return nil, err
	}
	var parts []*spec3.OpenAPI
	if p.routes != nil {
		builtIn, err := builder3.BuildOpenAPISpecFromRoutes(p.routes, &common.OpenAPIV3Config{
			Info:                  info(version),
			CommonResponses:       map[int]*spec3.Response{http.StatusUnauthorized: {ResponseProps: spec3.ResponseProps{Description: "Unauthorized"}}},
			Definitions:           p.definitions,
			GetDefinitionName:     p.namer.GetDefinitionName,
			GetOperationIDAndTags: naming.GetOperationIDAndTags,
			SecuritySchemes: spec3.SecuritySchemes{bearer: {SecuritySchemeProps: spec3.SecuritySchemeProps{
				Type: "apiKey", In: "header", Name: bearerHeader, Description: bearerText,
			}}},
		})
		if err != nil || p.custom == nil {
			return builtIn, err
		}
		parts = append(parts, builtIn)
	}
	for _, k := range p.custom {
		part, err := custom.BuildOpenAPIV3(k.Custom.Definition, k.Version.Version, custom.Options{IncludeSelectableFields: true})
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return custom.MergeSpecsV3(parts...)
}
