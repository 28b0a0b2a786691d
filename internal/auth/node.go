package auth

import (
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
	"github.com/proa-project/proa/internal/store"
)

const nodeUserPrefix = "system:node:"

// NodeName returns the node that a user is.
func NodeName(who user.Info) (string, bool) {
	name, ok := strings.CutPrefix(who.GetName(), nodeUserPrefix)
	return name, ok && name != "" && slices.Contains(who.GetGroups(), user.NodesGroup)
}

// nodeAccess is the Node authorizer: a node may read what its own pods use, and nothing of other
// pods'. It keeps no graph, as the store finds a node's pods by index. What a node may write is
// narrowed further by the NodeRestriction admission plugin.
type nodeAccess struct {
	store *store.Store
	node  string
}

func (n nodeAccess) allows(r authorizer.Attributes) (allowed bool, reason string) {
	if !r.IsResourceRequest() {
		return false, ""
	}
	namespace, name, verb := r.GetNamespace(), r.GetName(), r.GetVerb()
	verbIs := func(verbs ...string) bool { return slices.Contains(verbs, verb) }
	resource := store.Resource{Group: r.GetAPIGroup(), Resource: r.GetResource()}.String()
	if r.GetSubresource() != "" {
		resource += "/" + r.GetSubresource()
	}
	// used allows a named object that one of the node's pods in its namespace uses.
	used := func() bool {
		return name != "" && namespace != "" && n.anyPod(namespace, func(pod *corev1.Pod) bool { return pods.Uses(pod, r.GetResource(), name) })
	}

	switch resource {
	case "secrets":
		allowed = r.IsReadOnly() && (used() || name != "" && namespace != "" &&
			n.anyVolume(func(pv *corev1.PersistentVolume) bool { return volumeUsesSecret(pv, namespace, name) }))
	case "configmaps":
		allowed = r.IsReadOnly() && used()
	case "persistentvolumeclaims":
		allowed = r.IsReadOnly() && used()
	case "persistentvolumeclaims/status":
		allowed = verbIs("update", "patch") && used()
	case "persistentvolumes":
		allowed = r.IsReadOnly() && n.anyVolume(func(pv *corev1.PersistentVolume) bool { return pv.Name == name })
	case "resourceclaims.resource.k8s.io":
		allowed = r.IsReadOnly() && used()
	case "serviceaccounts":
		allowed = verbIs("get") && used()
	case "serviceaccounts/token":
		allowed = verbIs("create") && used()
	case "volumeattachments.storage.k8s.io":
		attachment := find[*storagev1.VolumeAttachment](n.store, storagev1.GroupName, "volumeattachments", "", name)
		allowed = r.IsReadOnly() && attachment != nil && attachment.Spec.NodeName == n.node
	case "leases.coordination.k8s.io":
		allowed = namespace == corev1.NamespaceNodeLease && (verbIs("create") || name == n.node && !verbIs("deletecollection"))
	case "csinodes.storage.k8s.io":
		allowed = verbIs("create") || name == n.node && !verbIs("deletecollection")
	case "nodes":
		allowed = verbIs("create", "update", "patch") || r.IsReadOnly() && name == n.node
	case "pods":
		pod := find[*corev1.Pod](n.store, "", "pods", namespace, name)
		allowed = verbIs("create", "delete") || verbIs("list", "watch") && n.selectsNode(r) ||
			verbIs("get") && pod != nil && pod.Spec.NodeName == n.node
	case "resourceslices.resource.k8s.io":
		slice := find[*resourcev1.ResourceSlice](n.store, resourcev1.GroupName, "resourceslices", "", name)
		allowed = verbIs("create") || verbIs("list", "watch", "deletecollection") && n.selectsNode(r) ||
			verbIs("get", "update", "patch", "delete") && slice != nil && slice.Spec.NodeName != nil && *slice.Spec.NodeName == n.node
	case "podcertificaterequests.certificates.k8s.io":
		request := find[*certificatesv1.PodCertificateRequest](n.store, certificatesv1.GroupName, "podcertificaterequests", namespace, name)
		allowed = verbIs("create") || verbIs("list", "watch") && n.selectsNode(r) ||
			r.IsReadOnly() && request != nil && string(request.Spec.NodeName) == n.node
	default:
		return anyAllows(nodeRules(), r), ""
	}
	if allowed {
		return true, ""
	}
	return false, fmt.Sprintf("no relationship found between node '%s' and this object", n.node)
}

// selectsNode reports whether a request is limited to the objects of this node.
func (n nodeAccess) selectsNode(r authorizer.Attributes) bool {
	requirements, _ := r.GetFieldSelector() // a selector that does not parse limits nothing
	return slices.ContainsFunc(requirements, func(q fields.Requirement) bool {
		return q.Field == "spec.nodeName" && q.Value == n.node && (q.Operator == selection.Equals || q.Operator == selection.DoubleEquals)
	})
}

// anyPod leaves out mirror pods, which a node writes for itself and so could point at anything.
func (n nodeAccess) anyPod(namespace string, test func(*corev1.Pod) bool) bool {
	for record := range n.store.Snapshot(corev1.Resource("pods")).Select(object.Query{Namespace: namespace, Node: n.node}, object.Key{}) {
		pod := record.Object.(*corev1.Pod)
		if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; !mirror && test(pod) {
			return true
		}
	}
	return false
}

// anyVolume tests the volumes that the node's pods have claimed. The volume must name the claim too,
// because whoever makes a claim can have it name any volume.
func (n nodeAccess) anyVolume(test func(*corev1.PersistentVolume) bool) bool {
	return n.anyPod("", func(pod *corev1.Pod) bool {
		for ref := range pods.References(pod) {
			if ref.Resource != "persistentvolumeclaims" {
				continue
			}
			claim := find[*corev1.PersistentVolumeClaim](n.store, "", ref.Resource, pod.Namespace, ref.Name)
			if claim == nil {
				continue
			}
			pv := find[*corev1.PersistentVolume](n.store, "", "persistentvolumes", "", claim.Spec.VolumeName)
			if pv != nil && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.Namespace == pod.Namespace && pv.Spec.ClaimRef.Name == ref.Name && test(pv) {
				return true
			}
		}
		return false
	})
}

// volumeUsesSecret covers the Secrets that mounting a bound volume takes, and not those of a
// driver's controller.
func volumeUsesSecret(pv *corev1.PersistentVolume, namespace, name string) bool {
	is := func(ref *corev1.SecretReference) bool {
		return ref != nil && ref.Name == name && (ref.Namespace == namespace || ref.Namespace == "" && pv.Spec.ClaimRef.Namespace == namespace)
	}
	switch s := &pv.Spec; {
	case s.CSI != nil:
		return is(s.CSI.NodePublishSecretRef) || is(s.CSI.NodeStageSecretRef) || is(s.CSI.NodeExpandSecretRef)
	case s.FlexVolume != nil:
		return is(s.FlexVolume.SecretRef)
	case s.ISCSI != nil:
		return is(s.ISCSI.SecretRef)
	case s.Cinder != nil:
		return is(s.Cinder.SecretRef)
	case s.AzureFile != nil:
		ref := corev1.SecretReference{Name: s.AzureFile.SecretName}
		if s.AzureFile.SecretNamespace != nil {
			ref.Namespace = *s.AzureFile.SecretNamespace
		}
		return is(&ref)
	}
	return false
}
