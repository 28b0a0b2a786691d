package scheduler

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const (
	host = corev1.LabelHostname
	zone = corev1.LabelTopologyZone
)

// world is a scheduler on the real API, under a fake clock. Nothing else runs.
type world struct {
	*testing.T
	api     client.Client
	metrics *prometheus.Registry
	// scheduler may be read only after settle.
	scheduler *scheduler
}

func inWorld(t *testing.T, test func(w *world), tweaks ...func(*Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cluster := clustertest.InMemory(t)
		w := &world{T: t, api: cluster.Client, metrics: prometheus.NewRegistry()}
		w.namespace("default")
		for name, value := range map[string]int32{"medium": 10, "high": 100} {
			add(w, client.PriorityClasses, &schedulingv1.PriorityClass{Name: name, Value: value})
		}
		config := Config{Client: cluster.As("system:kube-scheduler"), Log: cluster.Log, Metrics: w.metrics}
		for _, tweak := range tweaks {
			tweak(&config)
		}
		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		w.scheduler = newScheduler(ctx, config)
		go func() { stopped <- w.scheduler.run() }()
		defer func() {
			stop()
			w.must(<-stopped)
		}()
		test(w)
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// settle waits until the scheduler has done all that it can without time passing.
func (w *world) settle() { synctest.Wait() }

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	w.settle()
}

func add[T object.Object](w *world, in func(client.Client) client.Typed[T], o T) T {
	w.Helper()
	created, err := in(w.api).Create(w.Context(), o)
	w.must(err)
	return created
}

func all[T object.Object](w *world, in func(client.Client) client.Typed[T]) []T {
	w.Helper()
	objects, err := in(w.api).List(w.Context(), object.Query{})
	w.must(err)
	return objects
}

func edit[T object.Object](w *world, in func(client.Client) client.Typed[T], o T, change func(T)) {
	w.Helper()
	_, err := in(w.api).Modify(w.Context(), object.KeyOf(o), func(o T) bool { change(o); return true })
	w.must(err)
}

func editStatus[T object.Object](w *world, in func(client.Client) client.Typed[T], o T, change func(T)) {
	w.Helper()
	_, err := in(w.api).ModifyStatus(w.Context(), object.KeyOf(o), func(o T) bool { change(o); return true })
	w.must(err)
}

func remove[T object.Object](w *world, in func(client.Client) client.Typed[T], o T) {
	w.Helper()
	w.must(in(w.api).Delete(w.Context(), o, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
}

func inDefault(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name}
}

func (w *world) namespace(name string) {
	if name != "default" {
		add(w, client.Namespaces, &corev1.Namespace{Name: name})
	}
	add(w, client.ServiceAccounts, &corev1.ServiceAccount{Namespace: name, Name: "default"})
}

func cpus(cpu string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}
}

// node adds one with 4 CPUs.
func (w *world) node(name string, changes ...func(*corev1.Node)) *corev1.Node {
	w.Helper()
	n := &corev1.Node{Name: name, Labels: map[string]string{host: name}}
	n.Status.Capacity = cpus("4")
	n.Status.Capacity[corev1.ResourceMemory], n.Status.Capacity[corev1.ResourcePods] = resource.MustParse("8Gi"), resource.MustParse("110")
	for _, change := range changes {
		change(n)
	}
	taints := n.DeepCopy().Spec.Taints
	n = add(w, client.Nodes, n)
	edit(w, client.Nodes, n, func(n *corev1.Node) { n.Spec.Taints = taints }) // less the not-ready one that admission adds
	w.settle()
	return n
}

func inZone(name string) func(*corev1.Node) { return func(n *corev1.Node) { n.Labels[zone] = name } }

type podChange = func(*corev1.Pod)

func newPod(name string, changes ...podChange) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: inDefault(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "app"}}}}
	p.Labels = map[string]string{}
	for _, change := range changes {
		change(p)
	}
	return p
}

// pod adds one, and lets the scheduler deal with it.
func (w *world) pod(name string, changes ...podChange) *corev1.Pod {
	w.Helper()
	p := add(w, client.Pods, newPod(name, changes...))
	w.settle()
	return p
}

func cpu(amount string) podChange {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests = cpus(amount) }
}

func on(node string) podChange { return func(p *corev1.Pod) { p.Spec.NodeName = node } }
func priority(class string) podChange {
	return func(p *corev1.Pod) { p.Spec.PriorityClassName = class }
}
func labelled(name, value string) podChange {
	return func(p *corev1.Pod) { p.Labels[name] = value }
}

func selecting(name, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{name: value}}
}

func affinityOf(p *corev1.Pod) *corev1.Affinity {
	if p.Spec.Affinity == nil {
		p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{}, PodAntiAffinity: &corev1.PodAntiAffinity{}}
	}
	return p.Spec.Affinity
}

func beside(topologyKey, name, value string) podChange {
	return func(p *corev1.Pod) {
		terms := &affinityOf(p).PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		*terms = append(*terms, corev1.PodAffinityTerm{TopologyKey: topologyKey, LabelSelector: selecting(name, value)})
	}
}

func apartFrom(topologyKey, name, value string) podChange {
	return func(p *corev1.Pod) {
		terms := &affinityOf(p).PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		*terms = append(*terms, corev1.PodAffinityTerm{TopologyKey: topologyKey, LabelSelector: selecting(name, value)})
	}
}

// current returns nil for a pod that is gone.
func (w *world) current(name string) *corev1.Pod {
	w.Helper()
	w.settle()
	p, err := client.Pods(w.api).Find(w.Context(), object.Key{Namespace: "default", Name: name})
	w.must(err)
	return p
}

func whyWaiting(p *corev1.Pod) string {
	if c := pods.Condition(&p.Status, corev1.PodScheduled); c != nil {
		return c.Message
	}
	return ""
}

func (w *world) wantOn(pod, node string) {
	w.Helper()
	if p := w.current(pod); p.Spec.NodeName != node {
		w.Fatalf("%s is on %q, want %q: %s", pod, p.Spec.NodeName, node, whyWaiting(p))
	}
}

func (w *world) wantWaiting(pod, because string) {
	w.Helper()
	if p := w.current(pod); p.Spec.NodeName != "" || !strings.Contains(whyWaiting(p), because) {
		w.Fatalf("%s is on %q and says %q, want it to wait with %q", pod, p.Spec.NodeName, whyWaiting(p), because)
	}
}

// evaluations is how many times the scheduler has set out to place a pod.
func (w *world) evaluations() (count uint64) {
	w.settle()
	families, err := w.metrics.Gather()
	w.must(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "scheduler_framework_extension_point_duration_seconds" && m.GetLabel()[0].GetValue() == "PreFilter" {
				count += m.GetHistogram().GetSampleCount()
			}
		}
	}
	return count
}
