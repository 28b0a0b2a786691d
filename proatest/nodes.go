package proatest

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	declared "k8s.io/component-helpers/nodedeclaredfeatures/features"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const (
	leaseSeconds = 40
	heartbeat    = 10 * time.Second
	zones        = 3
	// exitOnSIGTERM is how a deleted pod's containers end.
	exitOnSIGTERM = 143
)

// simulator plays the part of some nodes' agents.
type simulator struct {
	client client.Client
	nodes  map[string]int // numbered from 1
	// started counts pods, to give each an address.
	started atomic.Uint32
}

// simulateNodes returns once the nodes take pods.
func simulateNodes(ctx context.Context, server *cluster.Server, count int, log *slog.Logger) error {
	if count == 0 {
		return nil
	}
	s := &simulator{client: server.Client("proatest", "kubelet", user.SystemPrivilegedGroup), nodes: map[string]int{}}
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("node-", i+1)
		s.nodes[names[i]] = i + 1
	}
	server.Go(func(ctx context.Context) error {
		loop := controller.NewLoop("simulated pods", log, s.syncPod)
		ours := object.Query{Filter: func(o object.Object) bool { return s.nodes[object.NodeOf(o)] > 0 }}
		return loop.Run(ctx, controller.OnQuery(client.Pods(s.client), ours, func(_, after *corev1.Pod) {
			if after != nil {
				loop.Wake(object.KeyOf(after))
			}
		}))
	})
	server.Go(func(ctx context.Context) error {
		loop := controller.NewLoop("simulated heartbeats", log, s.renewLease)
		for _, name := range names {
			loop.WakeAt(name, time.Now().Add(heartbeat))
		}
		return loop.Run(ctx)
	})
	return controller.Each(names, func(name string) error {
		nodes := client.Nodes(s.client)
		if _, err := nodes.Create(ctx, newNode(name, s.nodes[name])); err != nil {
			return err
		}
		return cluster.Await(ctx, nodes, object.Key{Name: name}, func(n *corev1.Node) bool { return len(n.Spec.Taints) == 0 })
	})
}

func newNode(name string, number int) *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourceMemory: resource.MustParse("256Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("250"),
	}
	now := metav1.Now()
	node := &corev1.Node{
		Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
			corev1.LabelTopologyZone: fmt.Sprint("zone-", (number-1)%zones+1),
		},
		Status: corev1.NodeStatus{
			Capacity:    room,
			Allocatable: room.DeepCopy(),
			Addresses:   []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: loopback}, {Type: corev1.NodeHostName, Address: name}},
			NodeInfo:    corev1.NodeSystemInfo{OperatingSystem: "linux", Architecture: "amd64"},
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: now, LastTransitionTime: now,
			}},
		},
	}
	for _, feature := range declared.AllFeatures {
		node.Status.DeclaredFeatures = append(node.Status.DeclaredFeatures, feature.Name())
	}
	slices.Sort(node.Status.DeclaredFeatures)
	return node
}

func (s *simulator) renewLease(ctx context.Context, name string) (controller.Next, error) {
	leases := client.Leases(s.client)
	lease := &coordinationv1.Lease{
		Namespace: corev1.NamespaceNodeLease, Name: name,
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(leaseSeconds)), RenewTime: new(metav1.NowMicro())},
	}
	old, err := leases.Find(ctx, object.KeyOf(lease))
	if old != nil {
		lease.ResourceVersion = old.ResourceVersion
		_, err = leases.Update(ctx, lease)
	} else if err == nil {
		_, err = leases.Create(ctx, lease)
	}
	return controller.Next{At: time.Now().Add(heartbeat)}, err
}

// syncPod writes only what a pod's start, readiness gates and deletion call for, so that the test
// can say the rest.
func (s *simulator) syncPod(ctx context.Context, key object.Key) (controller.Next, error) {
	api := client.Pods(s.client)
	pod, err := api.Find(ctx, key)
	switch {
	case pod == nil || s.nodes[pod.Spec.NodeName] == 0:
	case pods.Terminating(pod):
		err = controller.UpdateStatus(ctx, api, pod, stop)
	case pod.DeletionTimestamp != nil:
		err = api.Delete(ctx, pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	case pod.Status.Phase == corev1.PodPending && pod.Status.StartTime == nil:
		err = controller.UpdateStatus(ctx, api, pod, s.start)
	case pod.Status.Phase == corev1.PodRunning && len(pod.Spec.ReadinessGates) > 0:
		err = controller.UpdateStatus(ctx, api, pod, followGates)
	}
	return controller.Next{}, err
}

func (s *simulator) start(pod *corev1.Pod) {
	now, status := metav1.Now(), &pod.Status
	status.Phase, status.StartTime, status.ObservedGeneration = corev1.PodRunning, &now, pod.Generation
	status.HostIP, status.PodIP = loopback, loopback
	if !pod.Spec.HostNetwork {
		// On loopback, so that nothing which dials a pod can reach another machine.
		n := s.started.Add(1) + 1<<16
		status.PodIP = netip.AddrFrom4([4]byte{127, byte(n >> 16), byte(n >> 8), byte(n)}).String()
	}
	status.HostIPs, status.PodIPs = []corev1.HostIP{{IP: status.HostIP}}, []corev1.PodIP{{IP: status.PodIP}}
	running := func(c *corev1.Container) corev1.ContainerStatus {
		return corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, ContainerID: fmt.Sprintf("simulated://%s-%s", pod.UID, c.Name), Ready: true, Started: new(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		}
	}
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, c := range pod.Spec.InitContainers {
		container := running(&c)
		if !pods.Sidecar(&c) {
			exit(&container, 0, "Completed")
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, container)
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, running(&c))
	}
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.ContainersReady} {
		setCondition(pod, kind, true)
	}
	followGates(pod)
}

func followGates(pod *corev1.Pod) {
	closed := func(gate corev1.PodReadinessGate) bool { return !pods.ConditionTrue(&pod.Status, gate.ConditionType) }
	setCondition(pod, corev1.PodReady, pods.ConditionTrue(&pod.Status, corev1.ContainersReady) && !slices.ContainsFunc(pod.Spec.ReadinessGates, closed))
}

func stop(pod *corev1.Pod) {
	pod.Status.Phase = corev1.PodFailed
	for _, containers := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range containers {
			if containers[i].State.Running != nil {
				exit(&containers[i], exitOnSIGTERM, "Error")
			}
		}
	}
	setCondition(pod, corev1.ContainersReady, false)
	setCondition(pod, corev1.PodReady, false)
}

func exit(c *corev1.ContainerStatus, code int32, reason string) {
	c.Ready, c.Started = code == 0, new(false)
	c.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, StartedAt: c.State.Running.StartedAt, FinishedAt: metav1.Now(), ContainerID: c.ContainerID,
	}}
}

func setCondition(pod *corev1.Pod, kind corev1.PodConditionType, holds bool) {
	status := corev1.ConditionFalse
	if holds {
		status = corev1.ConditionTrue
	}
	pods.SetCondition(&pod.Status, corev1.PodCondition{Type: kind, Status: status, ObservedGeneration: pod.Generation})
}
