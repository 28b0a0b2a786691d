package quota

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	volumes "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

const perStorageClass = ".storageclass.storage.k8s.io/"

func wholeObject(a admission.Attributes) bool { return a.GetSubresource() == "" }

func serviceRules() rules {
	return rules{
		grows: wholeObject,
		charges: func(name corev1.ResourceName) bool {
			return name == corev1.ResourceServices || name == corev1.ResourceServicesNodePorts || name == corev1.ResourceServicesLoadBalancers
		},
		usage: func(item runtime.Object, used corev1.ResourceList) {
			spec := &item.(*corev1.Service).Spec
			var balancers, nodePorts int64
			if spec.Type == corev1.ServiceTypeLoadBalancer {
				balancers = 1
			}
			for _, port := range spec.Ports {
				if spec.Type == corev1.ServiceTypeNodePort || balancers > 0 && (port.NodePort != 0 || ptr.Deref(spec.AllocateLoadBalancerNodePorts, true)) {
					nodePorts++
				}
			}
			used[corev1.ResourceServices] = number(1)
			used[corev1.ResourceServicesLoadBalancers] = number(balancers)
			used[corev1.ResourceServicesNodePorts] = number(nodePorts)
		},
	}
}

func volumeClaimRules() rules {
	return rules{
		grows: wholeObject,
		charges: func(name corev1.ResourceName) bool {
			if _, rest, ok := strings.Cut(string(name), perStorageClass); ok {
				name = corev1.ResourceName(rest)
			}
			return name == corev1.ResourcePersistentVolumeClaims || name == corev1.ResourceRequestsStorage
		},
		usage: func(item runtime.Object, used corev1.ResourceList) {
			claim := item.(*corev1.PersistentVolumeClaim)
			// A claim that was shrunk after a failed expansion may still get the larger size.
			size := claim.Spec.Resources.Requests[corev1.ResourceStorage].DeepCopy()
			if allocated := claim.Status.AllocatedResources[corev1.ResourceStorage].DeepCopy(); allocated.Cmp(size) > 0 {
				size = allocated
			}
			size.RoundUp(0)
			used[corev1.ResourcePersistentVolumeClaims], used[corev1.ResourceRequestsStorage] = number(1), size
			if class := volumes.GetPersistentVolumeClaimClass(claim); class != "" {
				prefix := corev1.ResourceName(class + perStorageClass)
				used[prefix+corev1.ResourcePersistentVolumeClaims], used[prefix+corev1.ResourceRequestsStorage] = number(1), size.DeepCopy()
			}
		},
		inScope: func(item runtime.Object, s scope) bool {
			claim := item.(*corev1.PersistentVolumeClaim)
			classes := slices.DeleteFunc([]string{
				ptr.Deref(claim.Spec.VolumeAttributesClassName, ""),
				ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, ""),
				ptr.Deref(claim.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).TargetVolumeAttributesClassName,
			}, func(class string) bool { return class == "" })
			if len(classes) == 0 {
				classes = []string{""}
			}
			return s.ScopeName == corev1.ResourceQuotaScopeVolumeAttributesClass &&
				slices.ContainsFunc(classes, func(class string) bool { return selects(s, class) })
		},
	}
}

func resourceClaimRules() rules {
	devices := func(mode resourcev1.DeviceAllocationMode, count int64) int64 {
		if mode == resourcev1.DeviceAllocationModeAll {
			return resourcev1.AllocationResultsMaxSize
		}
		return count
	}
	return rules{
		charges: func(name corev1.ResourceName) bool {
			return strings.HasSuffix(string(name), corev1.ResourceClaimsPerClass)
		},
		usage: func(item runtime.Object, used corev1.ResourceList) {
			for _, request := range item.(*resourcev1.ResourceClaim).Spec.Devices.Requests {
				// Of alternatives, the worst case for each class is charged.
				most := map[string]int64{}
				if exact := request.Exactly; exact != nil {
					most[exact.DeviceClassName] = devices(exact.AllocationMode, exact.Count)
				}
				for _, choice := range request.FirstAvailable {
					most[choice.DeviceClassName] = max(most[choice.DeviceClassName], devices(choice.AllocationMode, choice.Count))
				}
				for class, n := range most {
					add(used, corev1.ResourceName(class+corev1.ResourceClaimsPerClass), number(n))
				}
			}
		},
	}
}
