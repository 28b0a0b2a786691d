package apiserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// ServiceResolver finds where a Service that extends the API can be reached. It goes straight to an
// endpoint, so it works on a server that has no service proxy.
type ServiceResolver struct{ Store *store.Store }

// ResolveEndpoint implements the webhook library's ServiceResolver.
func (r ServiceResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	record := r.Store.Get(corev1.Resource("services"), object.Key{Namespace: namespace, Name: name})
	if record == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("service"), name)
	}
	service := record.Object.(*corev1.Service)
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return &url.URL{Scheme: "https", Host: net.JoinHostPort(service.Spec.ExternalName, strconv.Itoa(int(port)))}, nil
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })
	if i < 0 {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("no service port %d found for service %q", port, name))
	}
	backends := readyBackends(r.Store, service, service.Spec.Ports[i].Name)
	if len(backends) == 0 {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("no endpoints available for service %q", name))
	}
	chosen := backends[rand.IntN(len(backends))]
	return &url.URL{Scheme: "https", Host: net.JoinHostPort(chosen.ip, chosen.port)}, nil
}
