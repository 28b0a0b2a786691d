package apiserver

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/proxy"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/util/flushwriter"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// connector is a subresource that is a stream to somewhere else, rather than an object.
type connector struct {
	name    string
	options runtime.Object // only its type is used
	verbs   []string
	serve   func(*exchange) error
}

func connectorsOf(k *kinds.Kind) []connector {
	if k.Version.Group != "" {
		return nil
	}
	switch k.Plural {
	case "pods":
		return podConnectors
	case "services":
		return serviceConnectors
	case "nodes":
		return nodeConnectors
	}
	return nil
}

var (
	upgradeVerbs  = []string{"create", "get"}
	proxyVerbs    = []string{"create", "delete", "get", "patch", "update"}
	podConnectors = []connector{
		{"attach", &corev1.PodAttachOptions{}, upgradeVerbs, (*exchange).attach},
		{"exec", &corev1.PodExecOptions{}, upgradeVerbs, (*exchange).exec},
		{"log", &corev1.PodLogOptions{}, []string{"get"}, (*exchange).log},
		{"portforward", &corev1.PodPortForwardOptions{}, upgradeVerbs, (*exchange).portForward},
		{"proxy", &corev1.PodProxyOptions{}, proxyVerbs, (*exchange).proxyToPod},
	}
	serviceConnectors = []connector{{"proxy", &corev1.ServiceProxyOptions{}, proxyVerbs, (*exchange).proxyToService}}
	nodeConnectors    = []connector{{"proxy", &corev1.NodeProxyOptions{}, proxyVerbs, (*exchange).proxyToNode}}
)

func (x *exchange) connect(c connector) error {
	isProxy := c.name == "proxy"
	if !isProxy && len(x.info.Parts) > 3 {
		return errNoResource()
	}
	if !slices.Contains(c.verbs, x.info.Verb) && (!isProxy || x.info.Verb != "" || x.r.Method != http.MethodOptions) {
		return errNoMethod()
	}
	return c.serve(x)
}

// nodeTransport takes a URL's host to be a node's name.
func nodeTransport(dial func(context.Context, string) (net.Conn, error)) *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		node, _, _ := strings.Cut(address, ":")
		return dial(ctx, node)
	}}
}

// load returns an object of the request's kind and namespace.
func load[T object.Object](x *exchange, name string) (T, error) {
	req := x.req
	req.Subresource, req.Key.Name = "", name
	item, err := x.api.Get(x.r.Context(), &req, "")
	o, _ := item.Object.(T)
	return o, err
}

// flag reads a boolean parameter as Kubernetes does: anything but 0 and false is true.
func (x *exchange) flag(name string) bool {
	var on bool
	values := x.query()[name]
	_ = runtime.Convert_Slice_string_To_bool(&values, &on, nil) // it cannot fail
	return on
}

func (x *exchange) exec() error {
	o := &corev1.PodExecOptions{
		Stdin: x.flag("stdin"), Stdout: x.flag("stdout"), Stderr: x.flag("stderr"), TTY: x.flag("tty"),
		Container: x.query().Get("container"), Command: x.query()["command"],
	}
	if err := x.admitUpgrade(o); err != nil {
		return err
	}
	query := streamsWanted(o.Stdin, o.Stdout, o.Stderr, o.TTY)
	query[corev1.ExecCommandParam] = o.Command
	return x.upgrade("exec", &o.Container, query)
}

func (x *exchange) attach() error {
	o := &corev1.PodAttachOptions{
		Stdin: x.flag("stdin"), Stdout: x.flag("stdout"), Stderr: x.flag("stderr"), TTY: x.flag("tty"),
		Container: x.query().Get("container"),
	}
	if err := x.admitUpgrade(o); err != nil {
		return err
	}
	return x.upgrade("attach", &o.Container, streamsWanted(o.Stdin, o.Stdout, o.Stderr, o.TTY))
}

func streamsWanted(stdin, stdout, stderr, tty bool) url.Values {
	query := url.Values{}
	for name, wanted := range map[string]bool{
		corev1.ExecStdinParam: stdin, corev1.ExecStdoutParam: stdout, corev1.ExecStderrParam: stderr, corev1.ExecTTYParam: tty,
	} {
		if wanted {
			query.Set(name, "1")
		}
	}
	return query
}

func (x *exchange) portForward() error {
	o := &corev1.PodPortForwardOptions{}
	for _, list := range x.query()["ports"] {
		for text := range strings.SplitSeq(list, ",") {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil {
				return apierrors.NewBadRequest(fmt.Sprintf("cannot convert %q to a port: %v", text, err))
			}
			o.Ports = append(o.Ports, int32(port))
		}
	}
	if err := x.admitUpgrade(o); err != nil {
		return err
	}
	query := url.Values{}
	for _, port := range o.Ports {
		query.Add(corev1.PortHeader, strconv.Itoa(int(port)))
	}
	return x.upgrade("portForward", nil, query)
}

// admitUpgrade requires the right to create: a WebSocket begins with a GET, but it does not just read.
func (x *exchange) admitUpgrade(options runtime.Object) error {
	if x.attributes.Verb != "create" {
		create := x.attributes
		create.Verb = "create"
		if err := x.authorize(&create); err != nil {
			return err
		}
	}
	return x.api.AdmitConnect(x.r.Context(), &x.req, options)
}

// upgrade joins the client to the pod's node, which speaks the streaming protocols.
func (x *exchange) upgrade(route string, container *string, query url.Values) error {
	pod, target, err := x.podRoute(route, container, query)
	if err != nil {
		return err
	}
	if pod.Spec.NodeName == "" {
		return apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", pod.Name))
	}
	hushed := klog.NewContext(x.r.Context(), klog.Logger{}) // the library logs the end of a stream as an error
	proxy.NewUpgradeAwareHandler(target, x.toNodes, false, true, x).ServeHTTP(x, x.r.WithContext(hushed))
	return nil
}

// podRoute returns the URL at which the request's pod, or a container of it, is served by its node.
func (x *exchange) podRoute(route string, container *string, query url.Values) (*corev1.Pod, *url.URL, error) {
	pod, err := load[*corev1.Pod](x, x.req.Key.Name)
	if err != nil {
		return nil, nil, err
	}
	path := "/" + route + "/" + pod.Namespace + "/" + pod.Name
	if container != nil {
		name, err := chooseContainer(pod, *container)
		if err != nil {
			return nil, nil, err
		}
		path += "/" + name
	}
	return pod, &url.URL{Scheme: "http", Host: pod.Spec.NodeName, Path: path, RawQuery: query.Encode()}, nil
}

func chooseContainer(pod *corev1.Pod, asked string) (string, error) {
	var names []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, c.Name)
	}
	for _, c := range pod.Spec.EphemeralContainers {
		names = append(names, c.Name)
	}
	switch {
	case slices.Contains(names, asked):
		return asked, nil
	case asked != "":
		return "", apierrors.NewBadRequest(fmt.Sprintf("container %s is not valid for pod %s", asked, pod.Name))
	case len(pod.Spec.Containers) == 1:
		return pod.Spec.Containers[0].Name, nil
	}
	return "", apierrors.NewBadRequest(fmt.Sprintf("a container name must be specified for pod %s, choose one of: %s", pod.Name, names))
}

// logQuery checks the options of a request for logs, and returns them as the node takes them.
func (x *exchange) logQuery() (url.Values, error) {
	given, query := x.query(), url.Values{}
	for _, name := range []string{"follow", "previous", "timestamps"} {
		if x.flag(name) {
			query.Set(name, "true")
		}
	}
	var problems field.ErrorList
	for _, p := range []struct {
		name  string
		least int64
		rule  string
	}{{"tailLines", 0, "must be greater than or equal to 0"}, {"limitBytes", 1, "must be greater than 0"}, {"sinceSeconds", 1, "must be greater than 0"}} {
		if !given.Has(p.name) {
			continue
		}
		n, err := strconv.ParseInt(given.Get(p.name), 10, 64)
		if err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		if query.Set(p.name, given.Get(p.name)); n < p.least {
			problems = append(problems, field.Invalid(field.NewPath(p.name), n, p.rule))
		}
	}
	var since metav1.Time
	if err := since.UnmarshalQueryParameter(given.Get("sinceTime")); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if !since.IsZero() {
		if query.Set("sinceTime", since.UTC().Format(time.RFC3339)); query.Has("sinceSeconds") {
			problems = append(problems, field.Forbidden(field.NewPath(""), "at most one of `sinceTime` or `sinceSeconds` may be specified"))
		}
	}
	if stream := given.Get("stream"); stream != "" && stream != corev1.LogStreamAll {
		problems = append(problems, field.Forbidden(field.NewPath("stream"), "may not be specified"))
	}
	if len(problems) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "PodLogOptions"}, x.req.Key.Name, problems)
	}
	return query, nil
}

func (x *exchange) log() error {
	query, err := x.logQuery()
	if err != nil {
		return err
	}
	pod, target, err := x.podRoute("containerLogs", new(x.query().Get("container")), query)
	if err != nil {
		return err
	}
	if pod.Spec.NodeName == "" {
		x.begin(http.StatusNoContent, "text/plain")
		return nil
	}
	request, err := http.NewRequestWithContext(x.r.Context(), http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	response, err := x.toNodes.RoundTrip(request)
	if err != nil {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("cannot reach node %s: %v", pod.Spec.NodeName, err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 50<<10)) // the code alone will do
		message := strings.TrimSpace(string(text))
		if response.StatusCode == http.StatusBadRequest {
			return apierrors.NewBadRequest(message)
		}
		return apierrors.NewGenericServerResponse(response.StatusCode, "", corev1.Resource("pods/log"), pod.Name, message, 0, true)
	}
	if wsstream.IsWebSocketRequest(x.r) {
		// The library drops the bytes that come with an io.EOF, and a buffer returns the two apart.
		_ = wsstream.NewReader(bufio.NewReader(response.Body), true, wsstream.NewDefaultReaderProtocols()).Copy(x, x.r) // the socket is closed either way
		return nil
	}
	x.begin(http.StatusOK, "text/plain")
	x.Flush()
	_, err = io.Copy(flushwriter.Wrap(x), response.Body)
	return err
}
