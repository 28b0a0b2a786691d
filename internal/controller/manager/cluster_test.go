package manager_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/manager"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
	"github.com/proa-project/proa/internal/scheduler"
)

// A simulated pod takes this long to start, to run if it is one that ends, and to stop.
const podStep = 100 * time.Millisecond

// cluster is the real API, scheduler and controllers on a fake clock, with simulated nodes. What a
// pod does depends on its image: see [cluster.runPod].
type cluster struct {
	*clustertest.Cluster
	t      *testing.T
	ctx    context.Context
	parts  sync.WaitGroup
	config manager.Config
	stop   func()

	silent    sync.Map // names of nodes
	addresses atomic.Int32
	metrics   metricsServer
}

// simulate runs a test in a cluster with the nodes "a" and "b".
func simulate(t *testing.T, test func(*cluster)) {
	t.Parallel()
	simulateAlone(t, test)
}

// simulateAlone is simulate while no other test runs.
func simulateAlone(t *testing.T, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{Cluster: clustertest.InMemory(t), t: t, ctx: t.Context()}
		t.Cleanup(c.parts.Wait)
		ca, err := pki.NewAuthority("test")
		c.must(nil, err)
		c.config = manager.Config{
			ClientFor: func(name string) client.Client { return c.As(name) },
			Log:       c.Log, RootCA: ca.CertificatePEM(), Signer: ca.TLS(), Workloads: true,
			LegacyToken: func(account *corev1.ServiceAccount, _ *corev1.Secret) (string, error) {
				return "for " + account.Name, nil
			},
			Loopback: func() (*rest.Config, error) { return &rest.Config{Host: "127.0.0.1", Transport: &c.metrics}, nil },
		}
		c.startControllers()
		c.run(func() error { return scheduler.Run(c.ctx, scheduler.Config{Client: c.As("scheduler"), Log: c.Log}) })
		kubelet := controller.NewLoop("simulated nodes", c.Log, c.runPod)
		c.run(func() error { return kubelet.Run(c.ctx, controller.Self(kubelet, client.Pods(c.Client))) })
		c.addNode("a")
		c.addNode("b")
		c.settle()
		test(c)
	})
}

func (c *cluster) run(part func() error) {
	c.parts.Go(func() {
		if err := part(); err != nil && c.ctx.Err() == nil {
			c.t.Error(err)
		}
	})
}

func (c *cluster) startControllers() {
	ctx, cancel := context.WithCancel(c.ctx)
	stopped := make(chan struct{})
	c.stop = func() { cancel(); <-stopped }
	c.run(func() error {
		defer close(stopped)
		return manager.Run(ctx, c.config)
	})
}

func (c *cluster) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settle gives what needs no long timer the time to happen.
func (c *cluster) settle() { c.pass(5 * time.Second) }

func (c *cluster) addNode(name string) {
	room := corev1.ResourceList{"cpu": resource.MustParse("1000"), "memory": resource.MustParse("1Ti"), "pods": resource.MustParse("20000"),
		"ephemeral-storage": resource.MustParse("1Ti")}
	c.must(client.Nodes(c.Client).Create(c.ctx, &corev1.Node{Name: name, Labels: map[string]string{corev1.LabelHostname: name},
		Status: corev1.NodeStatus{Capacity: room, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}))
	leases, key := client.Leases(c.As("system:node:"+name)), object.Key{Namespace: corev1.NamespaceNodeLease, Name: name}
	c.must(leases.Create(c.ctx, &coordinationv1.Lease{Namespace: key.Namespace, Name: name}))
	c.run(func() (err error) {
		for tick := time.Tick(10 * time.Second); err == nil; {
			select {
			case <-c.ctx.Done():
				return nil
			case <-tick:
			}
			_, err = leases.Modify(c.ctx, key, func(lease *coordinationv1.Lease) bool {
				lease.Spec.RenewTime = new(metav1.NowMicro())
				return !c.isSilent(name)
			})
		}
		return err
	})
}

func (c *cluster) isSilent(node string) bool {
	_, silent := c.silent.Load(node)
	return silent
}

// runPod makes a pod ready, unless its image is "unready", or is "rejected" at once. One whose image
// is "succeeds" or "fails" then does, and "fails-N" fails only as index N of a Job.
func (c *cluster) runPod(ctx context.Context, key object.Key) (controller.Next, error) {
	objects := client.Pods(c.Client)
	pod, err := objects.Find(ctx, key)
	if pod == nil || pod.Spec.NodeName == "" || c.isSilent(pod.Spec.NodeName) {
		return controller.Next{}, err
	}
	image := pod.Spec.Containers[0].Image
	if index, ok := strings.CutPrefix(image, "fails-"); ok {
		image = map[bool]string{true: "fails", false: "succeeds"}[pod.Labels["batch.kubernetes.io/job-completion-index"] == index]
	}
	var phase corev1.PodPhase
	switch {
	case pods.Terminal(pod) && pod.DeletionTimestamp != nil:
		return controller.Next{}, objects.Delete(ctx, pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	case pods.Terminal(pod):
		return controller.Next{}, nil
	case pod.DeletionTimestamp != nil, image == "rejected", image == "fails" && pods.Ready(pod):
		phase = corev1.PodFailed
	case pod.Status.Phase == corev1.PodPending:
		phase = corev1.PodRunning
	case image == "succeeds":
		phase = corev1.PodSucceeded
	default:
		return controller.Next{}, nil
	}
	if image != "rejected" {
		time.Sleep(podStep)
	}
	return controller.Next{}, controller.UpdateStatus(ctx, objects, pod, func(pod *corev1.Pod) { c.enter(pod, phase, image != "unready") })
}

func (c *cluster) enter(pod *corev1.Pod, phase corev1.PodPhase, healthy bool) {
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}
	if pod.Status.Phase = phase; phase == corev1.PodRunning {
		n := c.addresses.Add(1)
		pod.Status.PodIP, pod.Status.StartTime = fmt.Sprintf("10.244.%d.%d", n/250, n%250+1), new(metav1.Now())
		if healthy {
			ready.Status = corev1.ConditionTrue
		}
	} else {
		end := &corev1.ContainerStateTerminated{FinishedAt: metav1.Now()}
		if phase == corev1.PodFailed {
			end.ExitCode = 42
		}
		if pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: corev1.ContainerState{Terminated: end}}}
		}
	}
	pods.SetCondition(&pod.Status, ready)
}

func (c *cluster) must(_ object.Object, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// resource finds a resource by its plural.
func (c *cluster) resource(plural string) client.Served {
	c.t.Helper()
	served, _ := c.Client.Resources(c.ctx)
	i := slices.IndexFunc(served, func(s client.Served) bool { return s.Resource.Resource == plural })
	if i < 0 {
		c.t.Fatalf("%s are not served", plural)
	}
	return served[i]
}

// locate reads "PLURAL/NAME", which is in the default namespace if in any, or "PLURAL/NAMESPACE/NAME".
func (c *cluster) locate(path string) client.Target {
	c.t.Helper()
	parts := strings.Split(path, "/")
	served := c.resource(parts[0])
	target := client.Target{Resource: served.Resource, Key: object.Key{Name: parts[len(parts)-1]}}
	if len(parts) == 3 {
		target.Key.Namespace = parts[1]
	} else if served.Namespaced {
		target.Key.Namespace = metav1.NamespaceDefault
	}
	return target
}

// tryCreate makes the object at a path from the YAML of its fields.
func (c *cluster) tryCreate(path, fields string, args ...any) (object.Object, error) {
	c.t.Helper()
	target := c.locate(path)
	empty, err := scheme.Scheme.New(target.Resource.GroupVersion().WithKind(c.resource(target.Resource.Resource).Kind))
	if err == nil {
		err = yaml.UnmarshalStrict(fmt.Appendf(nil, fields, args...), empty)
	}
	if err != nil {
		return nil, err
	}
	o := empty.(object.Object)
	o.SetNamespace(target.Key.Namespace)
	o.SetName(target.Key.Name)
	return c.Client.Create(c.ctx, target, o)
}

func (c *cluster) create(path, fields string, args ...any) object.Object {
	c.t.Helper()
	o, err := c.tryCreate(path, fields, args...)
	c.must(o, err)
	return o
}

// patch merges YAML into an object, or into its status if it starts with that.
func (c *cluster) patch(path, fields string, args ...any) {
	c.t.Helper()
	target := c.locate(path)
	if strings.HasPrefix(fields, "status:") {
		target.Subresource = "status"
	}
	patch, err := yaml.YAMLToJSON(fmt.Appendf(nil, fields, args...))
	c.must(nil, err)
	c.must(c.Client.Patch(c.ctx, target, types.MergePatchType, patch))
}

func (c *cluster) delete(path string, policy metav1.DeletionPropagation) {
	c.t.Helper()
	target := c.locate(path)
	c.must(nil, c.Client.Delete(c.ctx, target.Resource, target.Key, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

const (
	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
	orphan     = metav1.DeletePropagationOrphan
)

func (c *cluster) exists(path string) bool {
	c.t.Helper()
	target := c.locate(path)
	_, err := c.Client.Get(c.ctx, target.Resource, target.Key)
	return err == nil
}

func get[T object.Object](c *cluster, of func(client.Client) client.Typed[T], name string) T {
	c.t.Helper()
	o, err := of(c.Client).Get(c.ctx, c.locate(of(c.Client).Resource.Resource+"/"+name).Key)
	c.must(o, err)
	return o
}

// all lists the default namespace, or the cluster for a resource that has none.
func all[T object.Object](c *cluster, of func(client.Client) client.Typed[T]) []T {
	objects, _ := of(c.Client).List(c.ctx, object.Query{Namespace: c.locate(of(c.Client).Resource.Resource + "/").Key.Namespace})
	return objects
}

// each sorts what is said of each object, and joins it with spaces.
func each[T any](objects []T, say func(T) string) string {
	var words []string
	for _, o := range objects {
		words = append(words, say(o))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func names[T object.Object](objects []T) string { return each(objects, T.GetName) }

func (c *cluster) images() string {
	return each(all(c, client.Pods), func(pod *corev1.Pod) string { return pod.Spec.Containers[0].Image })
}

func want[T any](c *cluster, what string, got, wanted T) {
	c.t.Helper()
	if !reflect.DeepEqual(got, wanted) {
		c.t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}

// podSpec is the YAML of one, with further fields.
func podSpec(image, more string) string {
	return fmt.Sprintf("{containers: [{name: main, image: %s}], %s}", image, more)
}

// selecting is the selector and template of a workload whose pods are labelled app=web.
func selecting(image string) string {
	return "selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: " + podSpec(image, "") + "}"
}

func (c *cluster) setImage(path, image string) {
	c.t.Helper()
	c.patch(path, "spec: {template: {spec: %s}}", podSpec(image, ""))
}
