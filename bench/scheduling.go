//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// heartbeat is how often a simulated node renews its Lease: well within the 50 seconds allowed.
const heartbeat = 20 * time.Second

// fleet is a control plane with simulated nodes, which have a Node and a Lease but run nothing.
type fleet struct {
	*trial
	crowd crowd
	nodes int
}

func nodeName(i int) string { return fmt.Sprint("node-", i) }

func newNode(i int) *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourceMemory: resource.MustParse("32Gi"), corev1.ResourcePods: resource.MustParse("110"),
	}
	now := metav1.Now()
	return &corev1.Node{
		Name: nodeName(i), Labels: map[string]string{
			corev1.LabelHostname: nodeName(i), corev1.LabelTopologyZone: fmt.Sprint("zone-", i%5), corev1.LabelOSStable: "linux",
		},
		Status: corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: now, LastTransitionTime: now},
		}},
	}
}

func (t *trial) launchFleet(ctx context.Context, nodes int) (*fleet, error) {
	if err := t.launchReady(ctx, controlPlane); err != nil {
		return nil, err
	}
	all, err := t.crowd(ctx)
	if err != nil {
		return nil, err
	}
	f := &fleet{t, all, nodes}
	untainted := goal[*corev1.Node]{t.client.CoreV1().Nodes(), metav1.ListOptions{}, nodes, func(n *corev1.Node, _ bool) bool { return len(n.Spec.Taints) == 0 }}
	_, err = untainted.after(ctx, func() error {
		err := all.each(nodes, func(c *kubernetes.Clientset, i int) error {
			if err := create(ctx, c.CoreV1().Nodes(), newNode(i)); err != nil {
				return err
			}
			return create(ctx, c.CoordinationV1().Leases(corev1.NamespaceNodeLease), &coordinationv1.Lease{
				Name: nodeName(i),
				Spec: coordinationv1.LeaseSpec{HolderIdentity: new(nodeName(i)), LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())},
			})
		})
		if err == nil {
			go f.beat(ctx)
		}
		return err
	})
	return f, err
}

// beat renews the Leases at an even pace, however slow the answers are, until the trial ends.
func (f *fleet) beat(ctx context.Context) {
	for i := 0; pause(ctx, heartbeat/time.Duration(f.nodes)) == nil; i++ {
		go func() {
			patch := fmt.Appendf(nil, `{"spec": {"renewTime": %q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
			leases := f.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
			if _, err := leases.Patch(ctx, nodeName(i%f.nodes), types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				f.fail(fmt.Errorf("renew a Lease: %w", err))
			}
		}()
	}
}

// place creates Deployments, and returns the pods bound in each second until all of them are.
func (f *fleet) place(ctx context.Context, deployments ...*appsv1.Deployment) (float64, error) {
	pods := 0
	for _, d := range deployments {
		pods += int(*d.Spec.Replicas)
	}
	among := metav1.ListOptions{FieldSelector: "spec.nodeName!=", LabelSelector: "app!=filler"}
	bound := goal[*corev1.Pod]{f.client.CoreV1().Pods(namespace), among, pods, func(*corev1.Pod, bool) bool { return true }}
	took, err := bound.after(ctx, func() error {
		return f.crowd.each(len(deployments), func(c *kubernetes.Clientset, i int) error {
			return create(ctx, c.AppsV1().Deployments(namespace), deployments[i])
		})
	})
	return float64(pods) / took.Seconds(), err
}

// record is place, for a row that reports nothing else.
func (f *fleet) record(ctx context.Context, row string, deployments ...*appsv1.Deployment) error {
	rate, err := f.place(ctx, deployments...)
	if err == nil {
		f.Figures[row] = rate
	}
	return err
}

func spreadOverZones(d *appsv1.Deployment) *appsv1.Deployment {
	d.Spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: d.Spec.Selector},
	}
	return d
}

func scheduleSpread(ctx context.Context, t *trial) error {
	f, err := t.launchFleet(ctx, t.count(1000))
	if err != nil {
		return err
	}
	bytes, err := growth(memory, func() error {
		return f.record(ctx, "spread", spreadOverZones(newDeployment("spread", t.count(10000))))
	})
	if err == nil {
		t.Figures["spread-memory"] = bytes / megabyte
	}
	return err
}

func scheduleApart(ctx context.Context, t *trial) error {
	f, err := t.launchFleet(ctx, t.count(1000))
	if err != nil {
		return err
	}
	apart := func(app string) *appsv1.Deployment {
		d := newDeployment(app, f.nodes)
		d.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: d.Spec.Selector, TopologyKey: corev1.LabelHostname}},
		}}
		return d
	}
	return f.record(ctx, "anti-affinity", apart("one"), apart("other"))
}

func scheduleShapes(ctx context.Context, t *trial) error {
	f, err := t.launchFleet(ctx, t.count(1000))
	if err != nil {
		return err
	}
	deployments := make([]*appsv1.Deployment, f.nodes)
	for i := range deployments {
		deployments[i] = newDeployment(nameOf(i), 2)
		deployments[i].Spec.Template.Spec.Containers[0].Resources = requesting(fmt.Sprint(5+i%200, "m"), fmt.Sprint(8+i, "Mi"))
	}
	return f.record(ctx, "shapes", deployments...)
}

func schedulePreempting(ctx context.Context, t *trial) error {
	const perNode = 4
	f, err := t.launchFleet(ctx, t.count(1000))
	if err != nil {
		return err
	}
	err = f.crowd.each(f.nodes*perNode, func(c *kubernetes.Clientset, i int) error {
		pod := newPod("filler", nameOf(i))
		pod.Spec.NodeName, pod.Spec.Containers[0].Resources = nodeName(i/perNode), requesting("1", "8Mi")
		pod.Spec.TerminationGracePeriodSeconds = new(int64(0)) // no node is there to confirm a deletion
		return create(ctx, c.CoreV1().Pods(namespace), pod)
	})
	if err != nil {
		return err
	}
	if err := create(ctx, t.client.SchedulingV1().PriorityClasses(), &schedulingv1.PriorityClass{Name: "high", Value: 1000}); err != nil {
		return err
	}
	d := newDeployment("urgent", t.count(500))
	d.Spec.Template.Spec.PriorityClassName, d.Spec.Template.Spec.Containers[0].Resources = "high", requesting("2", "8Mi")
	return f.record(ctx, "preemption", d)
}

func scale(ctx context.Context, t *trial) error {
	const replicas = 1000
	f, err := t.launchFleet(ctx, t.count(5000))
	if err != nil {
		return err
	}
	deployments := make([]*appsv1.Deployment, t.count(150))
	for i := range deployments {
		deployments[i] = spreadOverZones(newDeployment(nameOf(i), replicas))
	}
	var rate float64
	var writes []float64
	bytes, err := growth(memory, func() error {
		placing, placed := context.WithCancel(ctx)
		var both errgroup.Group
		both.Go(func() (err error) {
			defer placed()
			rate, err = f.place(ctx, deployments...)
			return err
		})
		both.Go(func() error {
			for i := 0; pause(placing, 10*time.Millisecond) == nil; i++ {
				began := time.Now()
				if err := createConfigMap(ctx, f.crowd[0], i); err != nil {
					return err
				}
				writes = append(writes, milliseconds(time.Since(began)))
			}
			return nil
		})
		return both.Wait()
	})
	if err != nil {
		return err
	}
	t.Figures["scale-time"] = 1e6 / rate
	t.Figures["scale-memory"] = bytes / kilobyte / float64(len(deployments)*replicas)
	if len(writes) > 0 {
		t.Figures["scale-write"] = quantile(writes, 0.99)
	}
	return nil
}
