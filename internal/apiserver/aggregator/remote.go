package aggregator

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"reflect"
	"time"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/client-go/transport"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	merge "k8s.io/kube-openapi/pkg/aggregator"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const (
	askLimit         = 5 * time.Second
	maxDocumentBytes = 64 << 20
)

// Remote is what was last learned of a version that another server serves.
type Remote struct {
	Priority     Priority
	Available    bool
	Resources    []discoveryv2.APIResourceDiscovery
	HasOpenAPIV3 bool
	// Fingerprint changes with its OpenAPI documents.
	Fingerprint string

	link *link
}

// link holds the connections to an extension, for as long as its APIService's spec stays the same.
type link struct {
	*Config
	spec registrationv1.APIServiceSpec
	// Only HTTP/1 can switch protocols.
	plain, upgrades *http.Transport
}

func (a *Aggregator) newRemote(service *registrationv1.APIService, known *Remote) *Remote {
	r := &Remote{Priority: Priority{service.Spec.GroupPriorityMinimum, service.Spec.VersionPriority}, Available: true}
	if known != nil && reflect.DeepEqual(known.link.spec, service.Spec) {
		r.link, r.Resources = known.link, known.Resources
		return r
	}
	secure := &tls.Config{
		ServerName:           service.Spec.Service.Name + "." + service.Spec.Service.Namespace + ".svc",
		InsecureSkipVerify:   service.Spec.InsecureSkipTLSVerify,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return a.Certificate() },
	}
	if len(service.Spec.CABundle) > 0 {
		secure.RootCAs = x509.NewCertPool()
		secure.RootCAs.AppendCertsFromPEM(service.Spec.CABundle) // a bad bundle trusts nobody, and the status says so
	}
	connect := func(http2 bool) *http.Transport {
		return &http.Transport{
			DialContext: a.Dial, TLSClientConfig: secure.Clone(), ForceAttemptHTTP2: http2, DisableCompression: true,
			TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 90 * time.Second, HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		}
	}
	r.link = &link{&a.Config, service.Spec, connect(true), connect(false)}
	return r
}

// unavailable keeps the resources, which discovery shows as stale.
func (r *Remote) unavailable() *Remote {
	return &Remote{Priority: r.Priority, Resources: r.Resources, link: r.link}
}

func (r *Remote) sameAs(other *Remote) bool {
	if r == nil || other == nil {
		return r == other
	}
	return r.link == other.link && r.Available == other.Available && r.Fingerprint == other.Fingerprint
}

func (l *link) close() {
	l.plain.CloseIdleConnections()
	l.upgrades.CloseIdleConnections()
}

func (l *link) path() string { return "apis/" + l.spec.Group + "/" + l.spec.Version }

func (l *link) endpoint() (*url.URL, error) {
	return l.Resolve(l.spec.Service.Namespace, l.spec.Service.Name, *l.spec.Service.Port)
}

// ask fetches a document in the server's own name.
func (l *link) ask(ctx context.Context, path string) ([]byte, error) {
	endpoint, err := l.endpoint()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint.JoinPath(path).String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	transport.SetAuthProxyHeaders(request, "system:kube-aggregator", "", []string{user.SystemPrivilegedGroup}, nil)
	response, err := l.plain.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", request.URL, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("bad status from %s: %d", request.URL, response.StatusCode)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, maxDocumentBytes))
}

// discover asks the extension what it serves.
func (r *Remote) discover(ctx context.Context) error {
	data, err := r.link.ask(ctx, r.link.path())
	if err != nil {
		return err
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(data, &list); err != nil {
		return fmt.Errorf("read the resources of /%s: %w", r.link.path(), err)
	}
	resources, err := endpoints.ConvertGroupVersionIntoToDiscovery(list.APIResources)
	if err != nil {
		return err
	}
	var index handler3.OpenAPIV3Discovery
	if listed, err := r.link.ask(ctx, "openapi/v3"); err == nil && json.Unmarshal(listed, &index) == nil { // OpenAPI is optional
		var entry handler3.OpenAPIV3DiscoveryGroupVersion
		entry, r.HasOpenAPIV3 = index.Paths[r.link.path()]
		data = append(data, entry.ServerRelativeURL...)
	}
	r.Resources, r.Fingerprint = resources, fmt.Sprintf("%X", sha256.Sum256(data))
	return nil
}

// OpenAPIV3 fetches the version's document.
func (r *Remote) OpenAPIV3(ctx context.Context) ([]byte, error) {
	data, err := r.link.ask(ctx, "openapi/v3/"+r.link.path())
	if err != nil {
		return nil, apierrors.NewServiceUnavailable(err.Error())
	}
	return data, nil
}

// AddOpenAPIV2 adds the version's paths and their types to a document, and replaces nothing in it.
func (r *Remote) AddOpenAPIV2(ctx context.Context, to *spec.Swagger) error {
	if !r.Available {
		return nil
	}
	data, err := r.link.ask(ctx, "openapi/v2")
	if err != nil {
		return err
	}
	var theirs spec.Swagger
	if err := theirs.UnmarshalJSON(data); err != nil {
		return err
	}
	own := merge.FilterSpecByPathsWithoutSideEffects(&theirs, []string{"/" + r.link.path() + "/"})
	return merge.MergeSpecsIgnorePathConflictRenamingDefinitionsAndParameters(to, own)
}

// Forward passes on a request that who has been allowed to make. It returns an error only if it
// has written nothing.
func (r *Remote) Forward(w http.ResponseWriter, request *http.Request, who user.Info) (failure error) {
	endpoint, err := r.link.endpoint()
	if err != nil || !r.Available {
		return apierrors.NewServiceUnavailable("service unavailable")
	}
	proxy := httputil.ReverseProxy{
		Transport: r.link.plain,
		ErrorLog:  slog.NewLogLogger(r.link.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(endpoint)
			p.SetXForwarded()
			transport.SetAuthProxyHeaders(p.Out, who.GetName(), who.GetUID(), who.GetGroups(), who.GetExtra())
		},
		ModifyResponse: func(response *http.Response) error {
			// A client would follow it with its own credentials.
			if response.StatusCode/100 == 3 && response.Header.Get("Location") != "" {
				return fmt.Errorf("it answered with a redirect (%d), which is not permitted", response.StatusCode)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			failure = apierrors.NewServiceUnavailable("error trying to reach service: " + err.Error())
		},
	}
	if request.Header.Get("Upgrade") != "" {
		proxy.Transport = r.link.upgrades
	}
	proxy.ServeHTTP(w, request)
	return failure
}
