package scheduler

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// A DeviceClass can stand behind an extended resource such as example.com/gpu. On a node that does
// not count that resource itself, the scheduler makes a claim for what the pod's containers request.

// backing returns the name of the class behind each wanted resource that has one.
func backing(wanted map[corev1.ResourceName]int64, classes deviceClasses) map[corev1.ResourceName]string {
	backed := map[corev1.ResourceName]string{}
	// Of classes that give one name, the newest counts, and then the first by name, as they are listed.
	slices.SortStableFunc(classes, func(a, b *resourcev1.DeviceClass) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, class := range slices.Backward(classes) {
		for _, name := range []*string{class.Spec.ExtendedResourceName, new(resourcev1.ResourceDeviceClassPrefix + class.Name)} {
			if name != nil && wanted[corev1.ResourceName(*name)] > 0 {
				backed[corev1.ResourceName(*name)] = class.Name
			}
		}
	}
	return backed
}

// backedOn narrows backed to the resources that n does not count itself.
func (d *deviceNeeds) backedOn(n *node) map[corev1.ResourceName]string {
	backed := maps.Clone(d.backed)
	maps.DeleteFunc(backed, func(name corev1.ResourceName, _ string) bool { return n.allocatable.other[name] > 0 })
	return backed
}

// wants returns what a pod of c takes from the resources that n counts.
func (c *class) wants(n *node) *amounts {
	if c.devices == nil || len(c.devices.backed) == 0 {
		return &c.needs.amounts
	}
	counted := c.needs.amounts
	counted.other = maps.Clone(counted.other)
	for name := range c.devices.backedOn(n) {
		delete(counted.other, name)
	}
	return &counted
}

// extendedClaim returns the claim for a pod's backed resources, which has no name or UID yet, and
// which container gets each request. It returns nil if there are none.
func extendedClaim(pod *corev1.Pod, backed map[corev1.ResourceName]string) (*resourcev1.ResourceClaim, []corev1.ContainerExtendedResourceRequest) {
	if len(backed) == 0 {
		return nil, nil
	}
	var requests []resourcev1.DeviceRequest
	var mappings []corev1.ContainerExtendedResourceRequest
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for number, name := range slices.Sorted(maps.Keys(backed)) {
		// Going backwards, an init container can borrow from all that start after it has ended.
		ofResource := len(requests)
		for i, container := range slices.Backward(containers) {
			give := func(r resourcev1.DeviceRequest) int64 {
				mappings = append(mappings, corev1.ContainerExtendedResourceRequest{ContainerName: container.Name, ResourceName: string(name), RequestName: r.Name})
				return r.Exactly.Count
			}
			missing := scaled(container.Resources.Requests[name], 0)
			if i < len(pod.Spec.InitContainers) && !pods.Sidecar(&container) {
				for _, r := range requests[ofResource:] {
					if missing > 0 {
						missing -= give(r)
					}
				}
			}
			if missing > 0 {
				requests = append(requests, resourcev1.DeviceRequest{
					Name:    fmt.Sprintf("container-%d-request-%d", i, number),
					Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: backed[name], AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: missing},
				})
				give(requests[len(requests)-1])
			}
		}
	}
	return &resourcev1.ResourceClaim{
		Namespace: pod.Namespace, GenerateName: pod.Name + "-extended-resources-",
		Annotations:     map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
		Spec:            resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: requests}},
	}, mappings
}

// dropStaleExtendedClaims deletes what an attempt that was cut short made for the pod, since that
// may hold the very devices that it needs.
func (s *scheduler) dropStaleExtendedClaims(c *class, pod *corev1.Pod) error {
	stale, err := client.ResourceClaims(s.Client).List(s.ctx, object.Query{Namespace: pod.Namespace, Owner: pod.UID, Filter: isExtendedClaim})
	if err != nil || len(stale) == 0 {
		return err
	}
	for _, claim := range stale {
		c.claimKeys = append(c.claimKeys, object.KeyOf(claim))
		s.reports.do(func() { s.unreserve(pod, claim) })
	}
	return errors.New("waiting for an earlier claim for extended resources to be deleted")
}

func isExtendedClaim(o object.Object) bool {
	return o.GetAnnotations()[resourcev1.ExtendedResourceClaimAnnotation] == "true"
}
