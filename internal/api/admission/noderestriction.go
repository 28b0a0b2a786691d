package admission

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"github.com/proa-project/proa/internal/pods"
)

// nodeRestriction keeps a node's writes to itself and its own pods. The Node authorizer sees only
// names, so what depends on an object's content is checked here.
type nodeRestriction struct{ builtIn }

func (b builtIn) nodeRestriction() admission.Interface { return nodeRestriction{b} }

func (nodeRestriction) Handles(op admission.Operation) bool { return op != admission.Connect }

// Admit is a mutating step so that it judges what the node sent, and not what webhooks add.
func (r nodeRestriction) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	node, named := strings.CutPrefix(a.GetUserInfo().GetName(), "system:node:")
	if !named || !slices.Contains(a.GetUserInfo().GetGroups(), user.NodesGroup) {
		return nil
	}
	return forbid(a, r.check(ctx, a, node))
}

func (r nodeRestriction) check(ctx context.Context, a admission.Attributes, node string) error {
	subject := a.GetObject()
	if subject == nil {
		subject = a.GetOldObject()
	}
	switch o := subject.(type) {
	case *corev1.Pod:
		old, _ := a.GetOldObject().(*corev1.Pod)
		return r.checkPod(a, node, o, old)
	case *corev1.Node:
		old, _ := a.GetOldObject().(*corev1.Node)
		return checkNode(node, o, old)
	case *policyv1.Eviction:
		_, err := r.ownPod(node, a.GetNamespace(), a.GetName(), "evict pods")
		return err
	case *authenticationv1.TokenRequest:
		return r.checkToken(ctx, a, node, &o.Spec)
	case *certificatesv1.PodCertificateRequest:
		return r.checkPodCertificate(node, o)
	case *certificatesv1.CertificateSigningRequest:
		return checkNodeCertificate(node, &o.Spec)
	case *claim:
		old, _ := a.GetOldObject().(*claim)
		if a.GetSubresource() != "status" || !equality.Semantic.DeepEqual(withoutNodeFields(o), withoutNodeFields(old)) {
			return fmt.Errorf("node %q is not allowed to update fields other than status.quantity and status.conditions", node)
		}
	case *coordinationv1.Lease:
		if a.GetNamespace() != corev1.NamespaceNodeLease || o.Name != node {
			return fmt.Errorf("can only access the lease in %q with the same name as the requesting node", corev1.NamespaceNodeLease)
		}
	case *storagev1.CSINode:
		if o.Name != node {
			return errors.New("can only access CSINode with the same name as the requesting node")
		}
	case *resourcev1.ResourceSlice:
		if o.Spec.NodeName == nil || *o.Spec.NodeName != node {
			return errors.New("can only access ResourceSlice with the same NodeName as the requesting node")
		}
	}
	return nil
}

func (r nodeRestriction) ownPod(node, namespace, name, doing string) (*corev1.Pod, error) {
	pod := find[*corev1.Pod](r.store, podsResource, namespace, name)
	if pod == nil {
		return nil, apierrors.NewNotFound(podsResource, name)
	}
	if pod.Spec.NodeName != node {
		return nil, fmt.Errorf("node %q can only %s with spec.nodeName set to itself", node, doing)
	}
	return pod, nil
}

func (r nodeRestriction) checkPod(a admission.Attributes, node string, pod, old *corev1.Pod) error {
	switch {
	case old == nil:
		return r.checkMirror(node, pod)
	case old.Spec.NodeName != node:
		return fmt.Errorf("node %q can only change pods with spec.nodeName set to itself", node)
	case a.GetOperation() == admission.Delete:
		return nil
	case a.GetSubresource() != "status":
		return fmt.Errorf("unexpected operation %q, node %q can only create and delete mirror pods", a.GetOperation(), node)
	case !maps.Equal(pod.Labels, old.Labels):
		return fmt.Errorf("node %q cannot update labels through pod status", node)
	case len(pod.Status.ResourceClaimStatuses)+len(old.Status.ResourceClaimStatuses) > 0 &&
		!equality.Semantic.DeepEqual(pod.Status.ResourceClaimStatuses, old.Status.ResourceClaimStatuses):
		return fmt.Errorf("node %q cannot update resource claim statuses", node)
	}
	return nil
}

func (r nodeRestriction) checkMirror(node string, pod *corev1.Pod) error {
	if !pods.Mirror(pod) {
		return fmt.Errorf("pod does not have %q annotation, node %q can only create mirror pods", corev1.MirrorPodAnnotationKey, node)
	}
	if pod.Spec.NodeName != node {
		return fmt.Errorf("node %q can only create pods with spec.nodeName set to itself", node)
	}
	self := find[*corev1.Node](r.store, nodesResource, "", node)
	if len(pod.OwnerReferences) == 0 {
		return fmt.Errorf("node %q can only create pods with an owner reference set to itself", node)
	}
	if owners := pod.OwnerReferences; self == nil || len(owners) != 1 || owners[0].Kind != "Node" || owners[0].UID != self.UID ||
		owners[0].Controller == nil || !*owners[0].Controller || owners[0].BlockOwnerDeletion != nil && *owners[0].BlockOwnerDeletion {
		return fmt.Errorf("node %q can only create pods with a single controller owner reference set to itself", node)
	}
	// Otherwise a node could gain the right to read anything, by naming it in a pod.
	for ref := range pods.References(pod) {
		return fmt.Errorf("node %q can not create pods that reference %s", node, ref.Resource)
	}
	return nil
}

func checkNode(name string, node, old *corev1.Node) error {
	if node.Name != name {
		return fmt.Errorf("node %q is not allowed to modify node %q", name, node.Name)
	}
	var oldLabels map[string]string
	if old != nil {
		oldLabels = old.Labels
		if !equality.Semantic.DeepEqual(node.Spec.Taints, old.Spec.Taints) {
			return fmt.Errorf("node %q is not allowed to modify taints", name)
		}
		if !equality.Semantic.DeepEqual(node.OwnerReferences, old.OwnerReferences) {
			return fmt.Errorf("node %q is not allowed to modify ownerReferences", name)
		}
	}
	var forbidden []string
	for _, labels := range [...]map[string]string{node.Labels, oldLabels} {
		for key := range labels {
			value, has := node.Labels[key]
			if was, had := oldLabels[key]; (value != was || has != had) && ReservedLabel(key) {
				forbidden = append(forbidden, key)
			}
		}
	}
	if slices.Sort(forbidden); forbidden != nil && old == nil {
		return fmt.Errorf("node %q is not allowed to set the following labels: %s", name, strings.Join(forbidden, ", "))
	} else if forbidden != nil {
		return fmt.Errorf("is not allowed to modify labels: %s", strings.Join(slices.Compact(forbidden), ", "))
	}
	return nil
}

// ReservedLabel reports whether a node may not set a label on itself, because others trust it.
func ReservedLabel(key string) bool {
	prefix, _, prefixed := strings.Cut(key, "/")
	within := func(domain string) bool {
		return prefixed && (prefix == domain || strings.HasSuffix(prefix, "."+domain))
	}
	return within(corev1.LabelNamespaceNodeRestriction) || (within("kubernetes.io") || within("k8s.io")) && !kubeletapis.IsKubeletLabel(key)
}

// withoutNodeFields leaves what a node may not change when it reports on growing a volume.
func withoutNodeFields(c *claim) *claim {
	c = c.DeepCopy()
	c.ResourceVersion, c.ManagedFields = "", nil
	c.Status.Capacity, c.Status.Conditions, c.Status.AllocatedResources, c.Status.AllocatedResourceStatuses = nil, nil, nil, nil
	return c
}

func (r nodeRestriction) checkToken(ctx context.Context, a admission.Attributes, node string, spec *authenticationv1.TokenRequestSpec) error {
	bound := spec.BoundObjectRef
	if bound == nil || bound.APIVersion != "v1" || bound.Kind != "Pod" || bound.UID == "" {
		return errors.New("node requested token not bound to a pod")
	}
	pod, err := r.ownPod(node, a.GetNamespace(), bound.Name, "request tokens for pods")
	if err != nil {
		return err
	}
	if pod.UID != bound.UID {
		return fmt.Errorf("the UID in the bound object reference (%s) does not match the UID in record (%s)", bound.UID, pod.UID)
	}
	for _, audience := range spec.Audiences {
		if r.asksForAudience(pod, audience) {
			continue
		}
		decision, _, _ := r.authorizer.Authorize(ctx, authorizer.AttributesRecord{User: a.GetUserInfo(), Verb: "request-serviceaccounts-token-audience",
			Namespace: a.GetNamespace(), Name: a.GetName(), APIVersion: "v1", Resource: audience, ResourceRequest: true})
		if decision != authorizer.DecisionAllow {
			return fmt.Errorf("audience %q not found in pod spec volume, %s is not authorized to request tokens for this audience",
				audience, a.GetUserInfo().GetName())
		}
	}
	return nil
}

// asksForAudience reports whether one of a pod's volumes, or the CSI driver of one, needs such a token.
func (r nodeRestriction) asksForAudience(pod *corev1.Pod, audience string) bool {
	var drivers []string
	for _, v := range pod.Spec.Volumes {
		if v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(p corev1.VolumeProjection) bool {
			return p.ServiceAccountToken != nil && p.ServiceAccountToken.Audience == audience
		}) {
			return true
		}
		if v.CSI != nil {
			drivers = append(drivers, v.CSI.Driver)
		}
	}
	for ref := range pods.References(pod) {
		if c := find[*claim](r.store, claimsResource, pod.Namespace, ref.Name); ref.Resource == claimsResource.Resource && c != nil {
			if v := find[*corev1.PersistentVolume](r.store, corev1.Resource("persistentvolumes"), "", c.Spec.VolumeName); v != nil && v.Spec.CSI != nil {
				drivers = append(drivers, v.Spec.CSI.Driver)
			}
		}
	}
	return slices.ContainsFunc(drivers, func(name string) bool {
		driver := find[*storagev1.CSIDriver](r.store, storagev1.Resource("csidrivers"), "", name)
		return driver != nil && slices.ContainsFunc(driver.Spec.TokenRequests, func(t storagev1.TokenRequest) bool { return t.Audience == audience })
	})
}

func (r nodeRestriction) checkPodCertificate(node string, request *certificatesv1.PodCertificateRequest) error {
	spec := &request.Spec
	if string(spec.NodeName) != node {
		return fmt.Errorf("node %q can only request certificates in its own name", node)
	}
	pod, err := r.ownPod(node, request.Namespace, spec.PodName, "request certificates for pods")
	if err != nil {
		return err
	}
	self := find[*corev1.Node](r.store, nodesResource, "", node)
	account := find[*corev1.ServiceAccount](r.store, corev1.Resource("serviceaccounts"), pod.Namespace, pod.Spec.ServiceAccountName)
	if self == nil || account == nil || pods.Mirror(pod) || spec.NodeUID != self.UID ||
		spec.PodUID != pod.UID || spec.ServiceAccountName != account.Name || spec.ServiceAccountUID != account.UID {
		return fmt.Errorf("the request does not name node %q, its pod and that pod's service account by their present names and UIDs", node)
	}
	return nil
}

func checkNodeCertificate(node string, spec *certificatesv1.CertificateSigningRequestSpec) error {
	if spec.SignerName != certificatesv1.KubeletServingSignerName && spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName {
		return nil
	}
	subject, err := subjectOf(spec)
	if err == nil && subject.CommonName != "system:node:"+node {
		return fmt.Errorf("can only create a node CSR with CN=system:node:%s", node)
	}
	return err
}
