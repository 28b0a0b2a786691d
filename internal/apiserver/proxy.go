package apiserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/proxy"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const kubeletPort = "10250"

// podTransport keeps no connections, as an address soon passes to another pod.
func podTransport(dial func(context.Context, string, string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: dial, DisableKeepAlives: true, DisableCompression: true, TLSHandshakeTimeout: 10 * time.Second,
		// Nothing says which certificate a pod should have, so the proxy is defined to accept any.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
}

// proxyPath is the part of the request's path that is passed on.
func (x *exchange) proxyPath() string {
	path := strings.Join(append([]string{""}, x.info.Parts[3:]...), "/")
	if strings.HasSuffix(x.r.URL.Path, "/") {
		path += "/"
	}
	return path
}

// proxied admits a request to a proxy, and returns the object, scheme and port that it names.
func proxied[T object.Object](x *exchange, options runtime.Object) (o T, scheme, port string, err error) {
	if err := x.api.AdmitConnect(x.r.Context(), &x.req, options); err != nil {
		return o, "", "", err
	}
	scheme, name, port, valid := utilnet.SplitSchemeNamePort(x.req.Key.Name)
	if !valid {
		return o, "", "", apierrors.NewBadRequest(fmt.Sprintf("invalid %s request %q", x.req.Kind.Singular, x.req.Key.Name))
	}
	o, err = load[T](x, name)
	return o, scheme, port, err
}

func (x *exchange) forward(transport http.RoundTripper, scheme, host, path string) error {
	target := &url.URL{Scheme: scheme, Host: host, Path: path, RawQuery: x.r.URL.RawQuery}
	handler := proxy.NewUpgradeAwareHandler(target, transport, true, false, x)
	handler.ServeHTTP(x, x.r)
	return nil
}

// forwardToAddress keeps away from loopback and link-local addresses, where the server's own
// machine and its cloud's metadata answer.
func (x *exchange) forwardToAddress(scheme, ip, port, path string) error {
	if address, err := netip.ParseAddr(ip); err != nil || !address.IsGlobalUnicast() {
		return apierrors.NewBadRequest("address not allowed")
	}
	if port == "" {
		port = map[bool]string{false: "80", true: "443"}[scheme == "https"]
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("invalid port %q", port))
	}
	return x.forward(x.toPods, scheme, net.JoinHostPort(ip, port), path)
}

func (x *exchange) proxyToPod() error {
	options := &corev1.PodProxyOptions{Path: x.proxyPath()}
	pod, scheme, port, err := proxied[*corev1.Pod](x, options)
	if err != nil {
		return err
	}
	for _, c := range pod.Spec.Containers {
		if port == "" && len(c.Ports) > 0 {
			port = strconv.Itoa(int(c.Ports[0].ContainerPort))
		}
	}
	return x.forwardToAddress(scheme, pod.Status.PodIP, port, options.Path)
}

func (x *exchange) proxyToService() error {
	options := &corev1.ServiceProxyOptions{Path: x.proxyPath()}
	service, scheme, port, err := proxied[*corev1.Service](x, options)
	if err != nil {
		return err
	}
	if number, err := strconv.Atoi(port); err == nil {
		i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return int(p.Port) == number })
		if i < 0 {
			return apierrors.NewServiceUnavailable(fmt.Sprintf("no service port %d found for service %q", number, service.Name))
		}
		port = service.Spec.Ports[i].Name
	}
	// Anyone who may write endpoints can list any address, so only those of real pods are followed.
	backends := slices.DeleteFunc(readyBackends(x.api.Store(), service, port), func(b backend) bool {
		if b.ref == nil || b.ref.Kind != "Pod" {
			return true
		}
		pod := x.api.Store().Get(corev1.Resource("pods"), object.Key{Namespace: cmp.Or(b.ref.Namespace, service.Namespace), Name: b.ref.Name})
		return pod == nil || !slices.Contains(pod.Object.(*corev1.Pod).Status.PodIPs, corev1.PodIP{IP: b.ip})
	})
	if len(backends) == 0 {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("no endpoints available for service %q", x.req.Key.Name))
	}
	chosen := backends[rand.IntN(len(backends))]
	return x.forwardToAddress(scheme, chosen.ip, chosen.port, options.Path)
}

type backend struct {
	ip, port string
	ref      *corev1.ObjectReference
}

// readyBackends returns where a Service sends the traffic of the port with this name.
func readyBackends(s *store.Store, service *corev1.Service, portName string) (backends []backend) {
	q := object.Query{Namespace: service.Namespace, Labels: labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: service.Name})}
	for _, o := range s.List(discoveryv1.Resource("endpointslices"), q) {
		slice := o.(*discoveryv1.EndpointSlice)
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return p.Port != nil && p.Name != nil && *p.Name == portName })
		for _, e := range slice.Endpoints {
			if i >= 0 && len(e.Addresses) > 0 && (e.Conditions.Ready == nil || *e.Conditions.Ready) {
				backends = append(backends, backend{e.Addresses[0], strconv.Itoa(int(*slice.Ports[i].Port)), e.TargetRef})
			}
		}
	}
	return backends
}

func (x *exchange) proxyToNode() error {
	options := &corev1.NodeProxyOptions{Path: x.proxyPath()}
	node, scheme, port, err := proxied[*corev1.Node](x, options)
	if err != nil {
		return err
	}
	if port == "" || port == kubeletPort || port == strconv.Itoa(int(node.Status.DaemonEndpoints.KubeletEndpoint.Port)) {
		return x.forward(x.toNodes, "http", node.Name, options.Path)
	}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			if address.Type == kind {
				return x.forwardToAddress(scheme, address.Address, port, options.Path)
			}
		}
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf("node %s has no IP address", node.Name))
}
