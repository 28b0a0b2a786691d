package apiserver

import (
	"fmt"
	"net/http"
	"strings"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// LocalAPI is a version of a group that a handler in this process serves, until an APIService or a
// CustomResourceDefinition claims it. It has no APIService of its own, which a chart that installs
// one would refuse to replace.
type LocalAPI struct {
	Version   schema.GroupVersion
	Resources []metav1.APIResource
	// Handler gets the requests for resources once they are authorized. It finds out about them with
	// request.RequestInfoFrom and request.UserFrom.
	Handler http.Handler

	discovery []discoveryv2.APIResourceDiscovery
}

// HandleGroup adds a local API, before serving begins.
func (s *Server) HandleGroup(local LocalAPI) {
	var err error
	if local.discovery, err = endpoints.ConvertGroupVersionIntoToDiscovery(local.Resources); err != nil {
		panic(fmt.Sprintf("the resources of %s: %v", local.Version, err))
	}
	s.localAPIs = append(s.localAPIs, local)
}

// extension returns the version that the request is for, if that is not served from the store.
func (x *exchange) extension() *servedVersion {
	gv := schema.GroupVersion{Group: x.info.APIGroup, Version: x.info.APIVersion}
	if !x.info.IsResourceRequest {
		rest, _ := strings.CutPrefix(x.info.Path, "/apis/")
		gv.Group, gv.Version, _ = strings.Cut(strings.TrimSuffix(rest, "/"), "/")
	}
	if _, builtIn := x.aggregator.BuiltIn[gv]; builtIn || gv.Group == "" {
		return nil
	}
	if v := x.currentCatalog().version(gv); v != nil && (v.remote != nil || v.handler != nil && x.info.IsResourceRequest) {
		return v
	}
	return nil
}

func (x *exchange) serveExtension(v *servedVersion) error {
	if v.remote != nil {
		return v.remote.Forward(x, x.r, x.attributes.User)
	}
	v.handler.ServeHTTP(x, x.r.WithContext(request.WithRequestInfo(request.WithUser(x.r.Context(), x.attributes.User), x.info)))
	return nil
}
