// Package probe runs a container's probes and hooks.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	cri "k8s.io/cri-api/pkg/apis"
	utilexec "k8s.io/utils/exec"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/node/translate"
)

const (
	userAgent     = "kube-probe/1.37"
	longestOutput = 10 << 10
	mostRedirects = 10
)

// ErrNotRun marks a probe that could not be tried, which says nothing about the container.
var ErrNotRun = errors.New("probe errored")

// Target is a running container.
type Target struct {
	Runtime   cri.ContainerManager
	ID        string
	PodIP     string
	Container *corev1.Container
	// Warn hears of a probe that passed in a way that its author hardly meant.
	Warn func(text string)
}

// Check tries a probe once.
func (t *Target) Check(ctx context.Context, p *corev1.Probe) error {
	timeout := time.Duration(max(p.TimeoutSeconds, 1)) * time.Second
	if p.Exec != nil {
		return t.checkCommand(ctx, translate.Literals(t.Container).ExpandAll(p.Exec.Command), timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case p.HTTPGet != nil:
		return t.checkPage(ctx, p.HTTPGet)
	case p.TCPSocket != nil:
		return t.connect(ctx, p.TCPSocket)
	case p.GRPC != nil:
		return t.askHealth(ctx, p.GRPC)
	}
	return fmt.Errorf("%w: it has no handler", ErrNotRun)
}

func (t *Target) checkPage(ctx context.Context, action *corev1.HTTPGetAction) error {
	page, err := t.get(ctx, action, userAgent)
	switch {
	case err != nil:
		return err
	case page.code < http.StatusOK || page.code >= http.StatusBadRequest:
		return fmt.Errorf("HTTP probe failed with statuscode: %d", page.code)
	case page.code >= http.StatusMultipleChoices:
		t.Warn("Probe terminated redirects, Response body: " + page.body)
	}
	return nil
}

func (t *Target) checkCommand(ctx context.Context, command []string, timeout time.Duration) error {
	began := time.Now()
	output, err := t.run(ctx, command, timeout)
	_, exited := errors.AsType[utilexec.ExitError](err)
	switch {
	case err == nil:
		return nil
	case exited:
		return errors.New(output)
	case time.Since(began) >= timeout:
		return fmt.Errorf("command timed out: %q timed out after %s", strings.Join(command, " "), timeout)
	}
	return fmt.Errorf("%w: %w", ErrNotRun, err)
}

// Hook runs a postStart or preStop hook until it ends or ctx does.
func (t *Target) Hook(ctx context.Context, h *corev1.LifecycleHandler) error {
	switch {
	case h.Exec != nil:
		if output, err := t.run(ctx, h.Exec.Command, 0); err != nil {
			return fmt.Errorf("command %q: %w, message: %q", h.Exec.Command, err, output)
		}
		return nil
	case h.HTTPGet != nil:
		_, err := t.get(ctx, h.HTTPGet, "kube-lifecycle/1.37")
		if errors.Is(err, http.ErrSchemeMismatch) { // hooks were once always sent as plain HTTP
			plain := h.HTTPGet.DeepCopy()
			plain.Scheme = corev1.URISchemeHTTP
			plain.HTTPHeaders = slices.DeleteFunc(plain.HTTPHeaders, func(h corev1.HTTPHeader) bool { return strings.EqualFold(h.Name, "Authorization") })
			_, err = t.get(ctx, plain, "kube-lifecycle/1.37")
		}
		return err
	case h.Sleep != nil:
		select {
		case <-time.After(time.Duration(h.Sleep.Seconds) * time.Second):
			return nil
		case <-ctx.Done():
			return errors.New("container terminated before sleep hook finished")
		}
	}
	return errors.New("a hook must be exec, httpGet or sleep")
}

func (t *Target) run(ctx context.Context, command []string, timeout time.Duration) (string, error) {
	stdout, stderr, err := t.Runtime.ExecSync(ctx, t.ID, command, timeout)
	output := slices.Concat(stdout, stderr)
	return strings.ToValidUTF8(string(output[:min(len(output), longestOutput)]), ""), err
}

func (t *Target) address(host string, port intstr.IntOrString) (string, error) {
	number := port.IntValue()
	for _, named := range t.Container.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			number = int(named.ContainerPort)
		}
	}
	if number <= 0 {
		return "", fmt.Errorf("%w: the container has no port named %q", ErrNotRun, port.String())
	}
	if host = cmp.Or(host, t.PodIP); host == "" { // dialling it would reach the node
		return "", fmt.Errorf("%w: the pod has no address", ErrNotRun)
	}
	return net.JoinHostPort(host, strconv.Itoa(number)), nil
}

// dial makes connections that leave no TIME_WAIT entry for a minute after each probe.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(1) // the probe works without it
	}
	return conn, err
}

func (t *Target) connect(ctx context.Context, action *corev1.TCPSocketAction) error {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return err
	}
	conn, err := dial(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

type page struct {
	code int
	body string
}

func (t *Target) get(ctx context.Context, action *corev1.HTTPGetAction, agent string) (page, error) {
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	target.Scheme = strings.ToLower(string(cmp.Or(action.Scheme, corev1.URISchemeHTTP)))
	if target.Host, err = t.address(action.Host, action.Port); err != nil {
		return page{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return page{}, err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": agent, "Accept": "*/*"} {
		if _, given := request.Header[name]; !given {
			request.Header.Set(name, value)
		}
	}
	if request.Header.Get("Accept") == "" {
		request.Header.Del("Accept")
	}
	request.Host = request.Header.Get("Host")
	web := http.Client{
		Transport: &http.Transport{
			DialContext: dial, DisableKeepAlives: true, DisableCompression: true,
			TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // by the API's definition, a probe checks no certificate
		},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if next.URL.Hostname() != target.Hostname() {
				return http.ErrUseLastResponse // a pod must not steer the node elsewhere
			}
			if len(via) >= mostRedirects {
				return fmt.Errorf("stopped after %d redirects", mostRedirects)
			}
			return nil
		},
	}
	response, err := web.Do(request)
	if err != nil {
		return page{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, longestOutput))
	return page{response.StatusCode, string(body)}, err
}

func (t *Target) askHealth(ctx context.Context, action *corev1.GRPCAction) error {
	address, err := t.address("", intstr.FromInt32(action.Port))
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithUserAgent(userAgent), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return dial(ctx, "tcp", address) }))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	answer, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{Service: ptr.Deref(action.Service, "")})
	if err != nil {
		return fmt.Errorf("error: health rpc probe failed: %w", err)
	}
	if answer.GetStatus() != healthv1.HealthCheckResponse_SERVING {
		return fmt.Errorf("service unhealthy (responded with %q)", answer.GetStatus())
	}
	return nil
}
