//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/procfs"
	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

const (
	requestsPerSecond = "req/s"

	servedPort            = 8080
	requestBytes          = 100
	responseBytes         = 1000
	requestsPerConnection = 10
	callers               = 4
)

// tenant is a running pod. The benchmark opens sockets in its network, so that what is measured is
// the network and not a program in an image.
type tenant struct {
	name string
	pid  int
}

// settle runs a pod on a node. A gated one is not Ready until its gate is opened.
func (t *trial) settle(ctx context.Context, name, node string, gated bool) (*tenant, error) {
	pod := newPod(name, name)
	pod.Spec.NodeName, pod.Spec.EnableServiceLinks = node, new(false) // or it would get 35,000 variables
	if gated {
		pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "open"}}
	}
	marker := "TENANT=" + name
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TENANT", Value: name}}
	running := goal[*corev1.Pod]{t.client.CoreV1().Pods(namespace), named(name), 1, func(pod *corev1.Pod, _ bool) bool {
		return pod.Status.Phase == corev1.PodRunning
	}}
	if _, err := running.after(ctx, func() error { return create(ctx, t.client.CoreV1().Pods(namespace), pod) }); err != nil {
		return nil, err
	}
	all, err := procfs.AllProcs()
	for _, p := range all {
		if variables, _ := p.Environ(); slices.Contains(variables, marker) {
			return &tenant{name, p.PID}, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("pod %s has no process", name), err)
}

// inside runs f on a thread in the pod's network. The sockets that f opens stay there.
func (p *tenant) inside(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that nothing else runs on the thread
		network, err := netns.GetFromPid(p.pid)
		if err == nil {
			err = errors.Join(netns.Set(network), network.Close())
		}
		if err == nil {
			err = f()
		}
		result <- err
	}()
	return <-result
}

// serve answers requests in the pod, and returns the address of a Service in front of it.
func (t *trial) serve(ctx context.Context, p *tenant) (string, error) {
	var listener net.Listener
	err := p.inside(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp4", fmt.Sprint(":", servedPort))
		return err
	})
	if err != nil {
		return "", err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				for buffer, err := make([]byte, responseBytes), error(nil); err == nil; {
					if _, err = io.ReadFull(conn, buffer[:requestBytes]); err == nil {
						_, err = conn.Write(buffer)
					}
				}
				_ = conn.Close()
			}()
		}
	}()
	service, err := t.client.CoreV1().Services(namespace).Create(ctx, newService(p.name, p.name), metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(service.Spec.ClusterIP, fmt.Sprint(servedPort)), nil
}

func newService(name, app string) *corev1.Service {
	return &corev1.Service{
		Name: name,
		Spec: corev1.ServiceSpec{Selector: map[string]string{"app": app}, Ports: []corev1.ServicePort{{Port: servedPort}}},
	}
}

// awaitService must run inside a pod. It gives up on each attempt quickly, as one that is dropped
// would be sent again only after a second.
func awaitService(ctx context.Context, address string) error {
	return retry(ctx, func() error {
		conn, err := (&net.Dialer{Timeout: 2 * time.Millisecond}).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func network(ctx context.Context, t *trial) error {
	if err := t.launchReady(ctx, twoNodes); err != nil {
		return err
	}
	caller, err := t.settle(ctx, "caller", "host1", false)
	if err != nil {
		return err
	}
	for _, step := range []struct {
		row string
		run func() (float64, error)
	}{
		{"requests-near", func() (float64, error) { return t.requestRate(ctx, caller, "host1") }},
		{"requests-far", func() (float64, error) { return t.requestRate(ctx, caller, "host2") }},
		{"dns-answer", func() (float64, error) { return t.answerCost(ctx, caller) }},
		{"endpoint", func() (float64, error) { return t.endpointDelay(ctx, caller, 0) }},
		{"endpoint-5000", func() (float64, error) { return t.endpointDelay(ctx, caller, t.count(5000)) }},
	} {
		if t.wants(step.row) {
			figure, err := step.run()
			if err != nil {
				return fmt.Errorf("%s: %w", step.row, err)
			}
			t.Figures[step.row] = figure
		}
	}
	return nil
}

// fromPod shares out rounds of work among threads in a pod, and returns how long all took.
func fromPod(p *tenant, rounds int, round func() error) (time.Duration, error) {
	var group errgroup.Group
	began := time.Now()
	for i := range callers {
		group.Go(func() error {
			return p.inside(func() (err error) {
				for n := i; n < rounds && err == nil; n += callers {
					err = round()
				}
				return err
			})
		})
	}
	err := group.Wait()
	return time.Since(began), err
}

func (t *trial) requestRate(ctx context.Context, caller *tenant, node string) (float64, error) {
	server, err := t.settle(ctx, "server-"+node, node, false)
	if err != nil {
		return 0, err
	}
	address, err := t.serve(ctx, server)
	if err == nil {
		err = caller.inside(func() error { return awaitService(ctx, address) })
	}
	if err := errors.Join(err, pause(ctx, t.Settle/5)); err != nil {
		return 0, err
	}
	connections := t.count(10000)
	took, err := fromPod(caller, connections, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		buffer := make([]byte, responseBytes)
		for n := 0; n < requestsPerConnection && err == nil; n++ {
			if _, err = conn.Write(buffer[:requestBytes]); err == nil {
				_, err = io.ReadFull(conn, buffer)
			}
		}
		return errors.Join(err, conn.Close())
	})
	return float64(connections*requestsPerConnection) / took.Seconds(), err
}

// answerCost is in microseconds. Each question is what a resolver asks for a Service's short name.
func (t *trial) answerCost(ctx context.Context, caller *tenant) (float64, error) {
	resolver, err := dns.ClientConfigFromFile(fmt.Sprintf("/proc/%d/root/etc/resolv.conf", caller.pid))
	if err != nil {
		return 0, err
	}
	ask := func() error {
		query := new(dns.Msg).SetQuestion("kubernetes.default.svc.cluster.local.", dns.TypeA)
		reply, err := dns.ExchangeContext(ctx, query, net.JoinHostPort(resolver.Servers[0], resolver.Port))
		if err == nil && len(reply.Answer) != 1 {
			err = fmt.Errorf("the name server answered %v", reply)
		}
		return err
	}
	if err := caller.inside(func() error { return retry(ctx, ask) }); err != nil {
		return 0, err
	}
	questions := t.count(20000)
	nanoseconds, err := growth(cpu, func() error {
		_, err := fromPod(caller, questions, ask)
		return err
	})
	return nanoseconds / 1000 / float64(questions), err
}

// endpointDelay is the median of five, in milliseconds, among other Services that each have an endpoint.
func (t *trial) endpointDelay(ctx context.Context, caller *tenant, others int) (float64, error) {
	all, err := t.crowd(ctx)
	if err == nil {
		err = all.each(others, func(c *kubernetes.Clientset, i int) error {
			return create(ctx, c.CoreV1().Services(namespace), newService(fmt.Sprint("other-", i), caller.name))
		})
	}
	if err != nil {
		return 0, err
	}
	var times []float64
	for i := range 1 + 5 {
		took, err := t.openEndpoint(ctx, caller, fmt.Sprintf("gated-%d-%d", others, i))
		if err != nil {
			return 0, err
		}
		times = append(times, milliseconds(took))
	}
	return quantile(times[1:], 0.5), nil // the first waits behind the other Services
}

func (t *trial) openEndpoint(ctx context.Context, caller *tenant, name string) (took time.Duration, err error) {
	server, err := t.settle(ctx, name, "host1", true)
	if err != nil {
		return 0, err
	}
	address, err := t.serve(ctx, server)
	if err := errors.Join(err, pause(ctx, t.Settle/5)); err != nil { // or the change would wait out a rate limit
		return 0, err
	}
	err = caller.inside(func() error {
		_, err := t.readyPods("app="+name, 1).after(ctx, func() error {
			patch := `{"status": {"conditions": [{"type": "open", "status": "True"}]}}`
			_, err := t.client.CoreV1().Pods(namespace).Patch(ctx, name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
			return err
		})
		ready := time.Now()
		err = errors.Join(err, awaitService(ctx, address))
		took = time.Since(ready)
		return err
	})
	return took, err
}
