package admission

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/component-helpers/storage/volume"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
	"github.com/proa-project/proa/internal/volumes"
)

type claim = corev1.PersistentVolumeClaim

var storageClassesResource = storagev1.Resource("storageclasses")

func (b builtIn) storage() []admission.Interface {
	return []admission.Interface{
		&rule[*claim]{resource: claimsResource, on: onCreate, mutate: b.defaultStorageClass},
		protect(claimsResource, "kubernetes.io/pvc-protection"),
		protect(corev1.Resource("persistentvolumes"), "kubernetes.io/pv-protection"),
		protect(storagev1.Resource("volumeattributesclasses"), "kubernetes.io/vac-protection"),
		&rule[*claim]{resource: claimsResource, on: onUpdate, validate: b.checkGrowth},
	}
}

// protect adds a finalizer that a controller removes once the object is out of use.
func protect(resource store.Resource, finalizer string) admission.Interface {
	return &rule[object.Object]{resource: resource, on: onCreate, mutate: func(_ context.Context, w write[object.Object]) error {
		if finalizers := w.Object.GetFinalizers(); !slices.Contains(finalizers, finalizer) {
			w.Object.SetFinalizers(append(finalizers, finalizer))
		}
		return nil
	}}
}

func (b builtIn) defaultStorageClass(_ context.Context, w write[*claim]) error {
	if volume.PersistentVolumeClaimHasClass(w.Object) {
		return nil
	}
	class := newestMarked(b.store, storageClassesResource,
		"storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
	if class != nil {
		w.Object.Spec.StorageClassName = new(class.GetName())
	}
	return nil
}

func (b builtIn) checkGrowth(_ context.Context, w write[*claim]) error {
	size, oldSize := w.Object.Spec.Resources.Requests[corev1.ResourceStorage], w.Old.Spec.Resources.Requests[corev1.ResourceStorage]
	if size.Cmp(oldSize) <= 0 {
		return nil
	}
	if w.Old.Status.Phase != corev1.ClaimBound {
		return errors.New("Only bound persistent volume claims can be expanded")
	}
	class := find[*storagev1.StorageClass](b.store, storageClassesResource, "", volume.GetPersistentVolumeClaimClass(w.Old))
	if class == nil && volumes.IsAlias(volume.GetPersistentVolumeClaimClass(w.Old)) {
		class = find[*storagev1.StorageClass](b.store, storageClassesResource, "", volumes.BuiltInClass)
	}
	if class == nil || class.AllowVolumeExpansion == nil || !*class.AllowVolumeExpansion {
		return errors.New("only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize")
	}
	return nil
}
