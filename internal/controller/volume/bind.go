package volume

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
)

// binder makes claims and volumes name each other. The volume is written first, and a write to it
// settles any race for it.
type binder struct {
	controller.Env
	claims                client.Typed[*claim]
	volumes               client.Typed[*persistentVolume]
	claimLoop, volumeLoop *controller.Loop[object.Key]
	folders               folders

	// chosen has the volumes that are being bound, so that claims do not all race for the best one.
	mu     sync.Mutex
	chosen map[string]*persistentVolume
}

func newBinder(env controller.Env, config Config) *binder {
	b := &binder{
		Env: env, claims: client.PersistentVolumeClaims(env.Client), volumes: client.PersistentVolumes(env.Client),
		folders: newFolders(config.DialNode), chosen: map[string]*persistentVolume{},
	}
	b.claimLoop = controller.NewLoop("PersistentVolumeClaim", env.Log, plain(b.syncClaim))
	b.volumeLoop = controller.NewLoop("PersistentVolume", env.Log, plain(b.syncVolume))
	return b
}

func (b *binder) run(ctx context.Context) error {
	return controller.Together(ctx, func(ctx context.Context) error { return b.volumeLoop.Run(ctx) }, func(ctx context.Context) error {
		return b.claimLoop.Run(ctx,
			controller.On(b.claims, func(before, after *claim) { b.claimChanged(ctx, before, after) }),
			controller.On(b.volumes, func(before, after *persistentVolume) { b.volumeChanged(ctx, before, after) }),
			controller.On(client.StorageClasses(b.Client), func(_, _ *storagev1.StorageClass) {
				wakeWhere(ctx, b.claimLoop, b.claims, func(c *claim) bool { return !volumes.Bound(c) })
			}),
			onPods(b.Client, func(pod *corev1.Pod) {
				for key := range volumes.Claims(pod) {
					if pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending {
						b.claimLoop.Wake(key)
					}
				}
			}),
			controller.OnQuery(client.Pods(b.Client), recyclers(), func(before, after *corev1.Pod) {
				b.volumeLoop.Wake(object.Key{Name: controller.Latest(before, after).Annotations[recyclesAnnotation]})
			}),
			controller.On(client.Nodes(b.Client), func(before, after *corev1.Node) {
				if after == nil || becameReady(before, after) {
					name := controller.Latest(before, after).Name
					wakeWhere(ctx, b.volumeLoop, b.volumes, func(pv *persistentVolume) bool { return pv.Annotations[helpers.AnnSelectedNode] == name })
				}
			}))
	})
}

func (b *binder) claimChanged(ctx context.Context, before, after *claim) {
	c := controller.Latest(before, after)
	if before == nil || after != nil && (before.Status.Phase != after.Status.Phase || !maps.Equal(before.Annotations, after.Annotations) ||
		before.Spec.VolumeName != after.Spec.VolumeName) {
		b.claimLoop.Wake(object.KeyOf(c))
	}
	// Other volumes than its own may have been meant for it.
	if after == nil || before != nil && before.Spec.VolumeName != after.Spec.VolumeName {
		wakeWhere(ctx, b.volumeLoop, b.volumes, func(pv *persistentVolume) bool { return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == c.UID })
	}
}

func (b *binder) volumeChanged(ctx context.Context, before, after *persistentVolume) {
	for _, pv := range controller.Present(before, after) {
		if ref := pv.Spec.ClaimRef; ref != nil {
			b.claimLoop.Wake(object.Key{Namespace: ref.Namespace, Name: ref.Name})
		}
	}
	if after == nil {
		return
	}
	b.volumeLoop.Wake(object.KeyOf(after))
	if after.Spec.ClaimRef == nil && after.Status.Phase == corev1.VolumeAvailable {
		class := helpers.GetPersistentVolumeClass(after)
		wakeWhere(ctx, b.claimLoop, b.claims, func(c *claim) bool {
			return c.Spec.VolumeName == after.Name || c.Spec.VolumeName == "" && helpers.GetPersistentVolumeClaimClass(c) == class
		})
	}
}

func (b *binder) syncClaim(ctx context.Context, key object.Key) error {
	c, err := b.claims.Find(ctx, key)
	if c == nil {
		return err
	}
	wasBound := metav1.HasAnnotation(c.ObjectMeta, helpers.AnnBindCompleted)
	if c.Spec.VolumeName == "" {
		if wasBound {
			return b.lose(ctx, c, "ClaimLost", "Bound claim has lost reference to PersistentVolume. Data on the volume is lost!")
		}
		return b.findVolume(ctx, c)
	}
	pv, err := b.volumes.Find(ctx, object.Key{Name: c.Spec.VolumeName})
	switch {
	case err != nil:
		return err
	case pv == nil && wasBound:
		return b.lose(ctx, c, "ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!")
	case pv == nil:
	case helpers.IsVolumeBoundToClaim(pv, c), pv.Spec.ClaimRef == nil && wasBound:
		return b.bind(ctx, pv, c)
	case wasBound:
		return b.lose(ctx, c, "ClaimMisbound", "Two claims are bound to the same volume, this one is bound incorrectly")
	case pv.Spec.ClaimRef != nil:
		b.Events.Warning(c, "FailedBinding", "volume %q already bound to a different claim.", pv.Name)
	case mismatch(pv, c) != "":
		b.Events.Warning(c, "VolumeMismatch", "Cannot bind to requested volume %q: %s", pv.Name, mismatch(pv, c))
	default:
		return b.bind(ctx, pv, c)
	}
	return nil
}

// mismatch says why a volume cannot serve a claim that asks for it by name.
func mismatch(pv *persistentVolume, c *claim) string {
	switch {
	case pv.DeletionTimestamp != nil:
		return "the volume is marked for deletion"
	case volumes.Size(pv.Spec.Capacity).Cmp(*volumes.Size(c.Spec.Resources.Requests)) < 0:
		return "requested PV is too small"
	case helpers.GetPersistentVolumeClass(pv) != helpers.GetPersistentVolumeClaimClass(c):
		return "storageClassName does not match"
	case ptr.Deref(pv.Spec.VolumeAttributesClassName, "") != ptr.Deref(c.Spec.VolumeAttributesClassName, ""):
		return "volumeAttributesClassName does not match"
	case helpers.CheckVolumeModeMismatches(&c.Spec, &pv.Spec):
		return "incompatible volumeMode"
	case !helpers.CheckAccessModes(c, pv):
		return "incompatible accessMode"
	}
	return ""
}

func (b *binder) lose(ctx context.Context, c *claim, reason, message string) error {
	if c.Status.Phase == corev1.ClaimLost {
		return nil
	}
	b.Events.Warning(c, reason, "%s", message)
	return controller.UpdateStatus(ctx, b.claims, c, func(c *claim) {
		c.Status.Phase, c.Status.AccessModes, c.Status.Capacity = corev1.ClaimLost, nil, nil
	})
}

// findVolume binds a claim to a volume that exists, or else has one made.
func (b *binder) findVolume(ctx context.Context, c *claim) error {
	class, err := volumes.ClassOf(ctx, b.Client, c)
	if err != nil || c.DeletionTimestamp != nil {
		return err
	}
	// Where the built-in class only stands in, volumes that were made by hand bind as they would without it.
	pv, err := b.choose(ctx, c, volumes.WaitsForPod(class) && class.Name == helpers.GetPersistentVolumeClaimClass(c))
	switch {
	case err != nil:
		return err
	case pv != nil:
		defer b.unchoose(pv)
		return b.bind(ctx, pv, c)
	case class != nil:
		return b.provision(ctx, c, class)
	case helpers.GetPersistentVolumeClaimClass(c) != "":
		b.Events.Warning(c, "ProvisioningFailed", "storageclass.storage.k8s.io %q not found", helpers.GetPersistentVolumeClaimClass(c))
		return nil
	}
	if class, err = defaultClass(ctx, b.Client); class != nil && !helpers.PersistentVolumeClaimHasClass(c) {
		defer b.claimLoop.Wake(object.KeyOf(c))
		return controller.Update(ctx, b.claims, c, func(c *claim) { c.Spec.StorageClassName = new(class.Name) })
	}
	b.Events.Normal(c, "FailedBinding", "no persistent volumes available for this claim and no storage class is set")
	return err
}

// choose returns the volume that is meant for a claim or, unless it waits for a pod, the smallest
// of those with the fewest access modes to spare.
func (b *binder) choose(ctx context.Context, c *claim, waitsForPod bool) (*persistentVolume, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	candidates, err := volumes.Candidates(ctx, b.Client, c)
	if err != nil {
		return nil, err
	}
	pv, err := helpers.FindMatchingVolume(c, candidates, nil, nil, true, true)
	const allModes = 4
	for modes := 1; pv == nil && err == nil && !waitsForPod && modes <= allModes; modes++ {
		narrow := controller.Filter(candidates, func(pv *persistentVolume) bool { return len(pv.Spec.AccessModes) <= modes })
		pv, err = helpers.FindMatchingVolume(c, narrow, nil, b.chosen, false, true)
	}
	if pv != nil {
		b.chosen[pv.Name] = pv
	}
	return pv, err
}

// unchoose offers a volume to the other claims again, if binding it has failed.
func (b *binder) unchoose(pv *persistentVolume) {
	b.mu.Lock()
	delete(b.chosen, pv.Name)
	b.mu.Unlock()
	ctx := context.Background() // it only reads memory
	if current, _ := b.volumes.Find(ctx, object.KeyOf(pv)); current != nil && current.Spec.ClaimRef == nil {
		b.volumeChanged(ctx, current, current)
	}
}

// bind does whatever is missing of the four writes that bind a claim.
func (b *binder) bind(ctx context.Context, pv *persistentVolume, c *claim) error {
	edited, changed, err := helpers.GetBindVolumeToClaim(pv, c)
	if err == nil && changed {
		pv, err = b.volumes.Update(ctx, edited)
	}
	if err != nil {
		return err
	}
	// The volume's phase is what protects it from deletion, so it comes before the claim's.
	err = controller.All(
		func() error { return b.setPhase(ctx, pv, corev1.VolumeBound, "") },
		func() error {
			return controller.Modify(ctx, b.claims, c, func(c *claim) bool {
				if volumes.Bound(c) || c.Spec.VolumeName != "" && c.Spec.VolumeName != pv.Name {
					return false
				}
				if c.Spec.VolumeName == "" {
					metav1.SetMetaDataAnnotation(&c.ObjectMeta, helpers.AnnBoundByController, "yes")
				}
				metav1.SetMetaDataAnnotation(&c.ObjectMeta, helpers.AnnBindCompleted, "yes")
				c.Spec.VolumeName = pv.Name
				return true
			})
		})
	if err != nil {
		return err
	}
	_, err = b.claims.ModifyStatus(ctx, object.KeyOf(c), func(latest *claim) bool {
		s := &latest.Status
		if latest.UID != c.UID || latest.Spec.VolumeName != pv.Name ||
			s.Phase == corev1.ClaimBound && equality.Semantic.DeepEqual(s.AccessModes, pv.Spec.AccessModes) {
			return false
		}
		if s.Phase != corev1.ClaimBound { // from then on these are for whoever resizes or modifies it
			s.Capacity = volumes.Sized(volumes.Size(pv.Spec.Capacity))
			if name := ptr.Deref(pv.Spec.VolumeAttributesClassName, ""); name != "" {
				s.CurrentVolumeAttributesClassName = &name
			}
		}
		s.Phase, s.AccessModes = corev1.ClaimBound, slices.Clone(pv.Spec.AccessModes)
		return true
	})
	return client.IgnoreNotFound(err)
}

func (b *binder) setPhase(ctx context.Context, pv *persistentVolume, phase corev1.PersistentVolumePhase, message string) error {
	if pv.Status.Phase == phase {
		return nil
	}
	return controller.UpdateStatus(ctx, b.volumes, pv, func(pv *persistentVolume) { pv.Status.Phase, pv.Status.Message = phase, message })
}
