package object

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Query selects objects of one resource. The zero value selects all, and each field that is set
// narrows it. All but Filter are served from indexes, so a narrow query costs what it returns.
type Query struct {
	Namespace string
	Name      string
	// Owner selects objects that have an owner reference with this UID.
	Owner types.UID
	// Node selects the pods that are bound to this node, or its VolumeAttachments.
	Node string
	// Labels uses an index if it requires some label to have one value.
	Labels labels.Selector
	// Filter must be quick, and depend on nothing but the object.
	Filter func(Object) bool
}

// Matches reports whether q selects o.
func (q *Query) Matches(o Object) bool {
	return (q.Namespace == "" || q.Namespace == o.GetNamespace()) &&
		(q.Name == "" || q.Name == o.GetName()) &&
		(q.Node == "" || q.Node == NodeOf(o)) &&
		(q.Owner == "" || ownedBy(o, q.Owner)) &&
		(q.Labels == nil || q.Labels.Matches(labels.Set(o.GetLabels()))) &&
		(q.Filter == nil || q.Filter(o))
}

// NodeOf returns the node of a pod or a VolumeAttachment, and "" for any other object.
func NodeOf(o Object) string {
	switch o := o.(type) {
	case *corev1.Pod:
		return o.Spec.NodeName
	case *storagev1.VolumeAttachment:
		return o.Spec.NodeName
	}
	return ""
}

func ownedBy(o Object, owner types.UID) bool {
	return slices.ContainsFunc(o.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner })
}
