// Package ingress is the built-in Ingress controller and its HTTP proxy.
//
// It runs beside the API, so that no other machine is given the keys in TLS Secrets, and reads
// Services, endpoints and Secrets as they are at each request. Its ports are open only while some
// Ingress is of its class.
package ingress

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	// Class is the IngressClass that is made at start, as the default.
	Class = "proa"
	// Controller is what an IngressClass names to be served here.
	Controller = "proa.io/ingress"

	classAnnotation = "kubernetes.io/ingress.class"
)

// Config describes the proxy.
type Config struct {
	Client client.Client
	Log    *slog.Logger
	// Addresses are published in the status of each Ingress.
	Addresses []netip.Addr
	// Listen opens port 80 or 443.
	Listen func(port int) (net.Listener, error)
	// Dial reaches pods.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

type ingresses struct {
	Config
	proxy *proxy
	// closePorts is nil while they are closed.
	closePorts func()
}

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error {
	c := &ingresses{Config: config, proxy: newProxy(config)}
	defer c.close()
	_, err := client.IngressClasses(c.Client).Create(ctx, &networkingv1.IngressClass{
		Name: Class, Annotations: map[string]string{networkingv1.AnnotationIsDefaultIngressClass: "true"},
		Spec: networkingv1.IngressClassSpec{Controller: Controller},
	})
	if err != nil && !apierrors.IsAlreadyExists(err) && ctx.Err() == nil {
		c.Log.Warn("cannot make the built-in IngressClass", "error", err)
	}
	loop := controller.NewLoop("Ingress", c.Log, c.sync)
	return loop.Run(ctx,
		controller.On(client.Ingresses(c.Client), func(_, _ *networkingv1.Ingress) { loop.Wake(Class) }),
		controller.On(client.IngressClasses(c.Client), func(_, _ *networkingv1.IngressClass) { loop.Wake(Class) }))
}

func (c *ingresses) sync(ctx context.Context, _ string) (controller.Next, error) {
	classes, classErr := client.IngressClasses(c.Client).List(ctx, object.Query{})
	all, err := client.Ingresses(c.Client).List(ctx, object.Query{})
	if err := errors.Join(classErr, err); err != nil {
		return controller.Next{}, err
	}
	served := controller.Filter(all, func(i *networkingv1.Ingress) bool { return ours(i, classes) })
	c.proxy.routes.Store(newRoutes(served))
	if len(served) == 0 {
		c.close()
	} else if c.closePorts == nil {
		err = c.open(ctx)
	}
	var published []networkingv1.IngressLoadBalancerIngress
	for _, addr := range c.Addresses {
		published = append(published, networkingv1.IngressLoadBalancerIngress{IP: addr.String()})
	}
	return controller.Next{Examined: len(all)}, errors.Join(err, controller.Each(served, func(i *networkingv1.Ingress) error {
		want := published
		if c.closePorts == nil {
			want = nil
		}
		if equality.Semantic.DeepEqual(i.Status.LoadBalancer.Ingress, want) {
			return nil
		}
		return controller.UpdateStatus(ctx, client.Ingresses(c.Client), i, func(i *networkingv1.Ingress) { i.Status.LoadBalancer.Ingress = slices.Clone(want) })
	}))
}

// ours reports whether an Ingress is of one of our classes. One with no class is of the default.
func ours(i *networkingv1.Ingress, classes []*networkingv1.IngressClass) bool {
	name := ptr.Deref(i.Spec.IngressClassName, i.Annotations[classAnnotation])
	return slices.ContainsFunc(classes, func(class *networkingv1.IngressClass) bool {
		return class.Spec.Controller == Controller &&
			(class.Name == name || name == "" && class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true")
	})
}

func (c *ingresses) open(ctx context.Context) error {
	plain, err := c.Listen(80)
	var secure net.Listener
	if err == nil {
		if secure, err = c.Listen(443); err != nil {
			_ = plain.Close()
		}
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; stop the program on that port (ss -ltnp lists it), or set network.noIngress", err)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // which ends upgraded connections too
	server := &http.Server{
		Handler: c.proxy, TLSConfig: c.proxy.tlsConfig(), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: time.Minute, IdleTimeout: 90 * time.Second, ErrorLog: slog.NewLogLogger(c.Log.Handler(), slog.LevelDebug),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(plain) })
	serving.Go(func() { _ = server.ServeTLS(secure, "", "") })
	c.closePorts = func() {
		cancel()
		_ = server.Close()
		serving.Wait()
		c.proxy.closeIdle()
	}
	return nil
}

func (c *ingresses) close() {
	if c.closePorts != nil {
		c.closePorts()
		c.closePorts = nil
	}
}
