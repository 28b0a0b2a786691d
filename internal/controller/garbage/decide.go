package garbage

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/controller"
)

// ownerState is what has become of the object that an owner reference names.
type ownerState int

const (
	present   ownerState = iota
	absent               // or replaced by another of its name
	waiting              // deleted, and kept until its dependents are gone
	unknown              // of a kind that is not served
	misplaced            // namespaced, although the dependent is not
)

type plan struct {
	disown []types.UID
	// delete is empty if the object stays.
	delete     metav1.DeletionPropagation
	ownerWaits bool
}

// decide is given the state of each of o's owners, in the order of its references.
func decide(o metav1.Object, owners []ownerState) plan {
	var lost []types.UID
	for i, ref := range o.GetOwnerReferences() {
		if owners[i] == absent || owners[i] == waiting {
			lost = append(lost, ref.UID)
		}
	}
	if len(lost) == 0 || len(lost) < len(owners) {
		return plan{disown: lost}
	}
	p := plan{delete: metav1.DeletePropagationBackground, ownerWaits: slices.Contains(owners, waiting)}
	if controller.HasFinalizer(o, metav1.FinalizerOrphanDependents) {
		p.delete, p.ownerWaits = metav1.DeletePropagationOrphan, false
	} else if controller.HasFinalizer(o, metav1.FinalizerDeleteDependents) {
		p.delete = metav1.DeletePropagationForeground
	}
	return p
}

func orphaning(o metav1.Object) bool {
	return o.GetDeletionTimestamp() != nil && controller.HasFinalizer(o, metav1.FinalizerOrphanDependents)
}

func awaitingDependents(o metav1.Object) bool {
	return o.GetDeletionTimestamp() != nil && controller.HasFinalizer(o, metav1.FinalizerDeleteDependents)
}

func blocks(ref metav1.OwnerReference) bool {
	return ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion
}

func blockedBy(dependent metav1.Object, owner types.UID) bool {
	return slices.ContainsFunc(dependent.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner && blocks(ref) })
}
