package volume

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
	"github.com/proa-project/proa/internal/volumes"
)

// guard keeps a finalizer on an object until it is deleted and out of use.
func guard[T object.Object](ctx context.Context, objects client.Typed[T], o T, finalizer string, inUse bool) error {
	if o.GetDeletionTimestamp() != nil && inUse {
		return nil
	}
	return controller.SetFinalizer(ctx, objects, o, finalizer, o.GetDeletionTimestamp() == nil)
}

// claimGuard protects the claims that pods use, and says since when none has.
type claimGuard struct{ controller.Env }

func (g claimGuard) run(ctx context.Context) error {
	loop := controller.NewLoop("claim protection", g.Log, plain(g.sync))
	return loop.Run(ctx, controller.Self(loop, client.PersistentVolumeClaims(g.Client)), onPods(g.Client, func(pod *corev1.Pod) {
		for key := range volumes.Claims(pod) {
			loop.Wake(key)
		}
	}))
}

func (g claimGuard) sync(ctx context.Context, key object.Key) error {
	claims := client.PersistentVolumeClaims(g.Client)
	c, err := claims.Find(ctx, key)
	if c == nil {
		return err
	}
	users, err := usersOf(ctx, g.Client, key)
	if err != nil {
		return err
	}
	held := slices.ContainsFunc(users, func(pod *corev1.Pod) bool {
		// A pod that waits for its dependents to go has stopped, and must not wait for its own claim.
		stopped := pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0
		return pod.Spec.NodeName != "" && (!stopped || !metav1.IsControlledBy(c, pod))
	})
	if err := guard(ctx, claims, c, "kubernetes.io/pvc-protection", held); err != nil || c.DeletionTimestamp != nil {
		return err
	}
	want := corev1.PersistentVolumeClaimCondition{
		Type: corev1.PersistentVolumeClaimUnused, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "NoPodsUsingPVC", Message: "No pods are currently referencing this PVC",
	}
	if slices.ContainsFunc(users, func(pod *corev1.Pod) bool { return !pods.Terminal(pod) }) {
		want.Status, want.Reason, want.Message = corev1.ConditionFalse, "PodUsingPVC", "A pod is currently referencing this PVC"
	}
	if have := volumes.Condition(c, want.Type); have != nil && have.Status == want.Status {
		return nil
	}
	return controller.UpdateStatus(ctx, claims, c, func(c *claim) {
		if have := volumes.Condition(c, want.Type); have != nil {
			*have = want
		} else {
			c.Status.Conditions = append(c.Status.Conditions, want)
		}
	})
}

// volumeGuard protects the volumes that are bound.
type volumeGuard struct{ controller.Env }

func (g volumeGuard) run(ctx context.Context) error {
	objects := client.PersistentVolumes(g.Client)
	loop := controller.NewLoop("volume protection", g.Log, plain(func(ctx context.Context, key object.Key) error {
		pv, err := objects.Find(ctx, key)
		if pv == nil {
			return err
		}
		return guard(ctx, objects, pv, "kubernetes.io/pv-protection", pv.Status.Phase == corev1.VolumeBound)
	}))
	return loop.Run(ctx, controller.Self(loop, objects))
}

// attributesGuard protects the attributes classes that volumes and claims name.
type attributesGuard struct{ controller.Env }

func attributesOfClaim(c *claim) []string {
	return []string{
		ptr.Deref(c.Spec.VolumeAttributesClassName, ""), ptr.Deref(c.Status.CurrentVolumeAttributesClassName, ""),
		ptr.Deref(c.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).TargetVolumeAttributesClassName,
	}
}

func attributesOfVolume(pv *persistentVolume) []string {
	return []string{ptr.Deref(pv.Spec.VolumeAttributesClassName, "")}
}

func (g attributesGuard) run(ctx context.Context) error {
	loop := controller.NewLoop("attributes class protection", g.Log, plain(g.sync))
	return loop.Run(ctx, controller.Self(loop, client.VolumeAttributesClasses(g.Client)),
		wakeNamed(loop, client.PersistentVolumeClaims(g.Client), attributesOfClaim), wakeNamed(loop, client.PersistentVolumes(g.Client), attributesOfVolume))
}

// wakeNamed wakes whatever an object named before it changed.
func wakeNamed[T object.Object](loop *controller.Loop[object.Key], objects client.Typed[T], named func(T) []string) controller.Rule {
	return controller.On(objects, func(before, _ T) {
		if controller.IsNil(before) {
			return
		}
		for _, name := range named(before) {
			if name != "" {
				loop.Wake(object.Key{Name: name})
			}
		}
	})
}

func (g attributesGuard) sync(ctx context.Context, key object.Key) error {
	classes := client.VolumeAttributesClasses(g.Client)
	class, err := classes.Find(ctx, key)
	if class == nil {
		return err
	}
	return guard(ctx, classes, class, "kubernetes.io/vac-protection", class.DeletionTimestamp != nil &&
		(anyNames(ctx, client.PersistentVolumeClaims(g.Client), attributesOfClaim, class) || anyNames(ctx, client.PersistentVolumes(g.Client), attributesOfVolume, class)))
}

func anyNames[T object.Object](ctx context.Context, objects client.Typed[T], named func(T) []string, class *storagev1.VolumeAttributesClass) bool {
	found, err := objects.List(ctx, where(func(o T) bool { return slices.Contains(named(o), class.Name) }))
	return err != nil || len(found) > 0
}
