//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
)

const (
	namespace = metav1.NamespaceDefault
	clients   = 32
)

// newPod is the pod of every row: busybox sleep, two labels, one variable and small requests.
func newPod(app, name string) *corev1.Pod {
	return &corev1.Pod{
		Name: name, Labels: map[string]string{"app": app, "version": "1"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name:      "main",
			Image:     "busybox:1.37",
			Command:   []string{"sleep", "86400"},
			Env:       []corev1.EnvVar{{Name: "MODE", Value: "steady"}},
			Resources: requesting("5m", "8Mi"),
		}}},
	}
}

func requesting(cpu, memory string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory),
	}}
}

func newDeployment(app string, replicas int) *appsv1.Deployment {
	pod := newPod(app, "")
	return &appsv1.Deployment{
		Name: app,
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(replicas)),
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
			Template: corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
		},
	}
}

func newConfigMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Name: name, Data: map[string]string{"value": strings.Repeat("x", 1024)}}
}

// creator is the Create method of a typed client.
type creator[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

func create[T any](ctx context.Context, in creator[T], o T) error {
	_, err := in.Create(ctx, o, metav1.CreateOptions{})
	return err
}

// ensureAccount stands in for the controller that upstream's API server alone lacks.
func (t *trial) ensureAccount(ctx context.Context) error {
	err := create(ctx, t.client.CoreV1().ServiceAccounts(namespace), &corev1.ServiceAccount{Name: "default"})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// crowd is clients that each have a connection open.
type crowd []*kubernetes.Clientset

func (t *trial) crowd(ctx context.Context) (crowd, error) {
	all := make(crowd, clients)
	for i := range all {
		var err error
		if all[i], err = t.connect(); err != nil {
			return nil, err
		}
		if err := all[i].RESTClient().Get().AbsPath("/version").Do(ctx).Error(); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// each shares out n calls, and stops at the first that fails.
func (all crowd) each(n int, call func(c *kubernetes.Clientset, i int) error) error {
	var next atomic.Int64
	var group errgroup.Group
	for _, c := range all {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := call(c, i); err != nil {
					next.Store(int64(n))
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// watcher is the Watch method of a typed client.
type watcher interface {
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// goal is a number of objects that must each have met a condition, as seen by a watch.
type goal[T metav1.Object] struct {
	in    watcher
	among metav1.ListOptions
	count int
	met   func(o T, deleted bool) bool
}

// after times from the start of act until the goal is reached. The watch is open before then.
func (g goal[T]) after(ctx context.Context, act func() error) (time.Duration, error) {
	changes, err := g.in.Watch(ctx, g.among)
	if err != nil {
		return 0, err
	}
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	group.Go(act)
	var took time.Duration
	group.Go(func() error {
		err := g.follow(ctx, changes)
		took = time.Since(began)
		return err
	})
	err = group.Wait()
	return took, err
}

// await is after with nothing to do first.
func (g goal[T]) await(ctx context.Context) error {
	_, err := g.after(ctx, func() error { return nil })
	return err
}

func (g goal[T]) follow(ctx context.Context, changes watch.Interface) error {
	defer func() { changes.Stop() }()
	seen := map[string]bool{}
	for len(seen) < g.count {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%d of %d %T were as expected: %w", len(seen), g.count, *new(T), ctx.Err())
		case event, open := <-changes.ResultChan():
			if !open { // a server may end a watch, and a new one starts from the present state
				again, err := g.in.Watch(ctx, g.among)
				if err != nil {
					return err
				}
				changes = again
			} else if o, ok := event.Object.(T); ok && g.met(o, event.Type == watch.Deleted) {
				seen[o.GetName()] = true
			}
		}
	}
	return nil
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
}

// readyPods is the goal that count pods with these labels are Ready.
func (t *trial) readyPods(labels string, count int) goal[*corev1.Pod] {
	return goal[*corev1.Pod]{t.client.CoreV1().Pods(namespace), metav1.ListOptions{LabelSelector: labels}, count, func(pod *corev1.Pod, _ bool) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	}}
}
