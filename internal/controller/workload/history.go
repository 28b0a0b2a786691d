package workload

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// Versioned is a StatefulSet or a DaemonSet, which keep their templates as ControllerRevisions.
type Versioned struct {
	Owner      object.Object
	Owners     client.Resource
	Selector   *metav1.LabelSelector
	Template   *corev1.PodTemplateSpec
	Collisions *int32
	// HashLabel is where a revision carries its hash.
	HashLabel string
}

// History is an owner's revisions.
type History struct {
	// Latest holds the owner's template, and has the highest number. It is nil only for an owner that
	// was deleted, or is in a namespace that was, before it had one.
	Latest *appsv1.ControllerRevision
	// Older is in order of number.
	Older      []*appsv1.ControllerRevision
	Collisions *int32
}

// OnRevisions wakes an owner when one of its revisions is changed or lost. A new one is no reason:
// it is either the owner's own doing, or a stranger's that can wait for the next sync.
func OnRevisions(l *controller.Loop[object.Key], c client.Client, ownerKind string, index *controller.Selectors) controller.Rule {
	wake := controller.WakeClaimants[*appsv1.ControllerRevision](l, ownerKind, index)
	return controller.On(client.ControllerRevisions(c), func(before, after *appsv1.ControllerRevision) {
		if before != nil || metav1.GetControllerOfNoCopy(after) == nil {
			wake(before, after)
		}
	})
}

// Record makes the owner's template its latest revision, by renumbering one that holds it or by
// creating one.
func (v Versioned) Record(ctx context.Context, c client.Client) (History, error) {
	revisions := client.ControllerRevisions(c)
	claim := controller.Claim[*appsv1.ControllerRevision]{Owner: v.Owner, Owners: v.Owners, Selector: controller.Selector(v.Selector)}
	all, err := claim.Settle(ctx, revisions)
	if err != nil {
		return History{}, err
	}
	slices.SortFunc(all, func(a, b *appsv1.ControllerRevision) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), controller.Oldest(a, b))
	})
	h, next := History{Older: all, Collisions: v.Collisions}, int64(1)
	if len(all) > 0 {
		next = all[len(all)-1].Revision + 1
	}
	for i, revision := range slices.Backward(all) {
		if template, err := TemplateOf(revision); err != nil || !equality.Semantic.DeepEqual(template, v.Template) {
			continue
		}
		h.Latest, h.Older = revision, slices.Concat(all[:i], all[i+1:])
		if i < len(all)-1 {
			err = controller.Update(ctx, revisions, revision, func(r *appsv1.ControllerRevision) { r.Revision = next })
		}
		return h, err
	}
	if v.Owner.GetDeletionTimestamp() != nil {
		return h, nil
	}
	// A few tries get past a name that is taken. More would mean that something else is wrong.
	for range 3 {
		var revision *appsv1.ControllerRevision
		if revision, err = v.newRevision(next, h.Collisions); err != nil {
			break
		}
		if h.Latest, err = revisions.Create(ctx, revision); !apierrors.IsAlreadyExists(err) {
			break
		}
		h.Collisions = new(ptr.Deref(h.Collisions, 0) + 1)
	}
	return h, controller.IgnoreNamespaceEnding(err)
}

// newRevision holds the template as the patch that "kubectl rollout undo" applies.
func (v Versioned) newRevision(number int64, collisions *int32) (*appsv1.ControllerRevision, error) {
	template, err := runtime.DefaultUnstructuredConverter.ToUnstructured(v.Template.DeepCopy())
	if err != nil {
		return nil, err
	}
	template["$patch"] = "replace"
	patch, err := json.Marshal(map[string]any{"spec": map[string]any{"template": template}})
	hash := Hash(v.Template, collisions)
	return &appsv1.ControllerRevision{
		Namespace: v.Owner.GetNamespace(), Name: HashedName(v.Owner.GetName(), hash),
		Labels: labels.Merge(v.Template.Labels, labels.Set{v.HashLabel: hash}), Annotations: maps.Clone(v.Owner.GetAnnotations()),
		OwnerReferences: []metav1.OwnerReference{controller.Reference(v.Owner)},
		Data:            runtime.RawExtension{Raw: patch}, Revision: number,
	}, err
}

// TemplateOf returns the template that a revision holds.
func TemplateOf(revision *appsv1.ControllerRevision) (*corev1.PodTemplateSpec, error) {
	var patch struct {
		Spec struct {
			Template corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(revision.Data.Raw, &patch); err != nil {
		return nil, fmt.Errorf("read ControllerRevision %s: %w", revision.Name, err)
	}
	return &patch.Spec.Template, nil
}

// Trim deletes the oldest revisions that are not in use, so that no more than limit of those remain.
func (h History) Trim(ctx context.Context, c client.Client, limit *int32, inUse func(*appsv1.ControllerRevision) bool) error {
	if limit == nil || *limit < 0 || len(h.Older) <= int(*limit) {
		return nil
	}
	unused := controller.Filter(h.Older, func(r *appsv1.ControllerRevision) bool { return !inUse(r) })
	return controller.Each(unused[:max(len(unused)-int(*limit), 0)], func(r *appsv1.ControllerRevision) error {
		return client.ControllerRevisions(c).Delete(ctx, r, metav1.DeleteOptions{})
	})
}
