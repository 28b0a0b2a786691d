package scheduler

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

const driver = "gpu.example.com"

func gpu(name, model string) resourcev1.Device {
	return resourcev1.Device{Name: name, Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"model": {StringValue: &model}}}
}

// offer adds a node with devices.
func (w *world) offer(node string, devices ...resourcev1.Device) {
	w.node(node)
	add(w, client.ResourceSlices, &resourcev1.ResourceSlice{Name: node, Spec: resourcev1.ResourceSliceSpec{
		Driver: driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1}, Devices: devices,
	}})
	w.settle()
}

// model adds a class for each model, which also backs the resource example.com/MODEL.
func (w *world) model(names ...string) {
	for _, name := range names {
		add(w, client.DeviceClasses, &resourcev1.DeviceClass{Name: name, Spec: resourcev1.DeviceClassSpec{
			ExtendedResourceName: new("example.com/" + name),
			Selectors:            []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("device.attributes[%q].model == %q", driver, name)}}},
		}})
	}
}

// claim adds one for a device of the first class that can be had.
func (w *world) claim(name string, classes ...string) *resourcev1.ResourceClaim {
	request := resourcev1.DeviceRequest{Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: classes[0]}}
	if len(classes) > 1 {
		request.Exactly = nil
		for _, class := range classes {
			request.FirstAvailable = append(request.FirstAvailable, resourcev1.DeviceSubRequest{Name: class, DeviceClassName: class})
		}
	}
	return add(w, client.ResourceClaims, &resourcev1.ResourceClaim{
		ObjectMeta: inDefault(name), Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{request}}},
	})
}

func claiming(name string) podChange {
	return func(p *corev1.Pod) {
		p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &name}}
	}
}

func (w *world) wantClaim(name, devices string, users int) {
	w.Helper()
	w.settle()
	claim, err := client.ResourceClaims(w.api).Get(w.Context(), object.Key{Namespace: "default", Name: name})
	w.must(err)
	got := ""
	if a := claim.Status.Allocation; a != nil {
		for _, result := range a.Devices.Results {
			got += result.Pool + "/" + result.Device + " "
		}
		if !slices.Contains(claim.Finalizers, resourcev1.Finalizer) {
			w.Errorf("%s has devices but no finalizer", name)
		}
	}
	if got != devices || len(claim.Status.ReservedFor) != users {
		w.Fatalf("%s has %q for %d pods, want %q for %d", name, got, len(claim.Status.ReservedFor), devices, users)
	}
}

func TestAClaimTakesItsPodToADeviceAndKeepsIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.offer("a", gpu("gpu0", "small"))
		w.offer("b", gpu("gpu0", "big"))
		w.pod("first", claiming("shared"))
		w.wantWaiting("first", `could not find ResourceClaim "default/shared"`)
		shared := w.claim("shared", "big")
		w.pass(time.Minute)
		w.wantWaiting("first", "device class big does not exist")
		w.model("big")
		w.wantOn("first", "b")
		w.pod("second", claiming("shared"))
		w.wantOn("second", "b")
		w.wantClaim("shared", "b/gpu0 ", 2)

		w.claim("own", "big")
		w.pod("third", claiming("own"))
		w.wantWaiting("third", "2 cannot allocate all claims")
		editStatus(w, client.ResourceClaims, shared, func(c *resourcev1.ResourceClaim) { c.Status = resourcev1.ResourceClaimStatus{} })
		w.wantOn("third", "b")
	})
}

func TestNoDeviceIsGivenTwiceInABurst(t *testing.T) {
	inWorld(t, func(w *world) {
		w.model("big")
		for i := range 20 {
			w.claim(fmt.Sprint("c", i), "big")
			add(w, client.Pods, newPod(fmt.Sprint("p", i), claiming(fmt.Sprint("c", i))))
		}
		for _, node := range []string{"a", "b", "c"} {
			w.offer(node, gpu("gpu0", "big"), gpu("gpu1", "big"), gpu("gpu2", "big"), gpu("gpu3", "small"))
		}
		if got, want := w.podsPerNode(), []int{3, 3, 3, 11}; !slices.Equal(got, want) {
			w.Errorf("nodes and the queue have %v pods, want %v", got, want)
		}
		var given set[string]
		for _, claim := range all(w, client.ResourceClaims) {
			if a := claim.Status.Allocation; a != nil {
				given.add(a.Devices.Results[0].Pool + a.Devices.Results[0].Device)
			}
		}
		if len(given) != 9 {
			w.Errorf("gave out %v", given)
		}
	})
}

func TestEarlierAlternativesArePreferred(t *testing.T) {
	inWorld(t, func(w *world) {
		w.model("big", "small")
		w.offer("a", gpu("gpu0", "small"))
		w.offer("b", gpu("gpu0", "big"))
		w.pod("load", on("b"), cpu("2"))
		for _, c := range [][2]string{{"first", "b"}, {"second", "a"}} {
			w.claim(c[0], "big", "small")
			w.pod(c[0], claiming(c[0]))
			w.wantOn(c[0], c[1])
		}
	})
}

func TestATaintRuleKeepsADeviceBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.model("big")
		w.offer("a", gpu("gpu0", "big"))
		rule := add(w, client.DeviceTaintRules, &resourcev1.DeviceTaintRule{Name: "broken", Spec: resourcev1.DeviceTaintRuleSpec{
			DeviceSelector: &resourcev1.DeviceTaintSelector{Pool: new("a")}, Taint: resourcev1.DeviceTaint{Key: "broken", Effect: resourcev1.DeviceTaintEffectNoSchedule},
		}})
		w.claim("c", "big")
		w.pod("p", claiming("c"))
		w.wantWaiting("p", "cannot allocate all claims")
		remove(w, client.DeviceTaintRules, rule)
		w.wantOn("p", "a")
	})
}

func TestASharedDeviceIsGivenOutUpToItsCapacity(t *testing.T) {
	inWorld(t, func(w *world) {
		w.model("big")
		device := gpu("gpu0", "big")
		device.AllowMultipleAllocations = new(true)
		device.Capacity = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"slots": {
			Value: resource.MustParse("2"), RequestPolicy: &resourcev1.CapacityRequestPolicy{Default: new(resource.MustParse("1"))},
		}}
		w.offer("a", device)
		for i, want := range []string{"a", "a", ""} {
			name := fmt.Sprint("n", i)
			w.claim(name, "big")
			w.pod(name, claiming(name))
			w.wantOn(name, want)
		}
	})
}

func TestAnUnusedAllocationMovesToWhereThePodFits(t *testing.T) {
	inWorld(t, func(w *world) {
		w.model("big")
		w.offer("a", gpu("gpu0", "big"))
		claim := w.claim("c", "big")
		remove(w, client.Pods, w.pod("earlier", claiming("c")))
		editStatus(w, client.ResourceClaims, claim, func(c *resourcev1.ResourceClaim) { c.Status.ReservedFor = nil })
		w.pod("filler", on("a"), cpu("4"))
		w.offer("b", gpu("gpu0", "big"))
		w.pod("p", claiming("c"), cpu("1"))
		w.wantOn("p", "b")
		w.wantClaim("c", "b/gpu0 ", 1)
	})
}

func TestAPodWaitsForBindingConditions(t *testing.T) {
	inWorld(t, func(w *world) {
		w.model("big")
		device := gpu("gpu0", "big")
		device.BindingConditions, device.BindingFailureConditions = []string{"Attached"}, []string{"Broken"}
		w.offer("a", device)
		claim := w.claim("c", "big")
		say := func(kind string) {
			editStatus(w, client.ResourceClaims, claim, func(c *resourcev1.ResourceClaim) {
				c.Status.Devices = []resourcev1.AllocatedDeviceStatus{{Driver: driver, Pool: "a", Device: "gpu0", Conditions: []metav1.Condition{
					{Type: kind, Status: metav1.ConditionTrue, Reason: "Driver", Message: "so it says", LastTransitionTime: metav1.Now()},
				}}}
			})
		}
		remove(w, client.Pods, w.pod("impatient", claiming("c")))
		w.wantClaim("c", "", 0)

		w.pod("p", claiming("c"))
		w.wantClaim("c", "a/gpu0 ", 1)
		w.wantOn("p", "")
		say("Broken")
		w.wantWaiting("p", "so it says")
		w.wantClaim("c", "", 0)
		w.pass(minBackoff + deviceReadyTimeout)
		w.wantWaiting("p", "device binding timeout")
		w.pass(maxBackoff)
		say("Attached")
		w.wantOn("p", "a")
	})
}

func TestADeviceClassBacksAnExtendedResource(t *testing.T) {
	const name = "example.com/big"
	limits := func(count string) corev1.ResourceRequirements {
		return corev1.ResourceRequirements{Limits: corev1.ResourceList{name: resource.MustParse(count)}}
	}
	wanting := func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources = limits("1")
		p.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "app", Resources: limits("2")}}
	}
	var api refusing
	inWorld(t, func(w *world) {
		w.offer("a", gpu("gpu0", "big"), gpu("gpu1", "big"))
		w.pod("first", wanting)
		w.wantWaiting("first", "Insufficient "+name)
		w.model("big")
		w.wantWaiting("first", "a webhook says no")
		if left := all(w, client.ResourceClaims); len(left) > 0 {
			w.Errorf("a failed binding left %s", left[0].Name)
		}
		api.on.Store(false)
		w.pass(maxBackoff)
		w.wantOn("first", "a")
		status := w.current("first").Status.ExtendedResourceClaimStatus
		w.wantClaim(status.ResourceClaimName, "a/gpu0 a/gpu1 ", 1)
		want := []corev1.ContainerExtendedResourceRequest{
			{ContainerName: "main", ResourceName: name, RequestName: "container-1-request-0"},
			{ContainerName: "init", ResourceName: name, RequestName: "container-1-request-0"},
			{ContainerName: "init", ResourceName: name, RequestName: "container-0-request-0"},
		}
		if !slices.Equal(status.RequestMappings, want) {
			w.Errorf("mapped %v, want %v", status.RequestMappings, want)
		}

		w.pod("second", wanting)
		w.wantOn("second", "")
		w.node("with-plugin", func(n *corev1.Node) { n.Status.Capacity[name] = resource.MustParse("2") })
		w.wantOn("second", "with-plugin")
		if claims := all(w, client.ResourceClaims); len(claims) != 1 {
			w.Errorf("%d claims, want none for the node that counts the resource itself", len(claims))
		}
	}, api.install)
}
