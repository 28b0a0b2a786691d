package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

type deviceClaim = resourcev1.ResourceClaim

// devices guards the parts of a ResourceClaim that give power over other people's devices.
func (b builtIn) devices() []admission.Interface {
	type template = resourcev1.ResourceClaimTemplate
	claims := resourcev1.Resource("resourceclaims")
	checkRequests := func(a admission.Attributes, requests []resourcev1.DeviceRequest) error {
		i := slices.IndexFunc(requests, func(r resourcev1.DeviceRequest) bool { return r.Exactly != nil && isAdmin(r.Exactly.AdminAccess) })
		return invalid(a, b.checkAdminAccess(a, field.NewPath("spec", "devices", "requests"), i))
	}
	return []admission.Interface{
		&rule[*deviceClaim]{resource: claims, on: onCreate, validate: func(_ context.Context, w write[*deviceClaim]) error {
			return checkRequests(w, w.Object.Spec.Devices.Requests)
		}},
		&rule[*template]{resource: resourcev1.Resource("resourceclaimtemplates"), on: onCreate, validate: func(_ context.Context, w write[*template]) error {
			return checkRequests(w, w.Object.Spec.Spec.Devices.Requests)
		}},
		&rule[*deviceClaim]{resource: claims, subresources: []string{"status"}, on: onUpdate, validate: b.checkClaimStatus},
	}
}

func isAdmin(access *bool) bool { return access != nil && *access }

// invalid refuses a write as validation would have, which is how clients know these rules.
func invalid(a admission.Attributes, errs field.ErrorList) error {
	if len(errs) == 0 {
		return nil
	}
	return apierrors.NewInvalid(a.GetKind().GroupKind(), a.GetName(), errs)
}

// checkAdminAccess takes the index in a list of the first entry that asks for it, or -1.
func (b builtIn) checkAdminAccess(a admission.Attributes, list *field.Path, i int) field.ErrorList {
	if i < 0 {
		return nil
	}
	if n := find[*corev1.Namespace](b.store, namespacesResource, "", a.GetNamespace()); n != nil && n.Labels[resourcev1.DRAAdminNamespaceLabelKey] == "true" {
		return nil
	}
	return field.ErrorList{field.Forbidden(list.Index(i).Child("adminAccess"),
		fmt.Sprintf("admin access to devices requires the `%s: true` label on the containing namespace", resourcev1.DRAAdminNamespaceLabelKey))}
}

func (b builtIn) checkClaimStatus(ctx context.Context, w write[*deviceClaim]) error {
	status, old, path := &w.Object.Status, &w.Old.Status, field.NewPath("status")
	var errs field.ErrorList
	if status.Allocation != nil && old.Allocation == nil {
		i := slices.IndexFunc(status.Allocation.Devices.Results, func(r resourcev1.DeviceRequestAllocationResult) bool { return isAdmin(r.AdminAccess) })
		errs = b.checkAdminAccess(w, path.Child("allocation", "devices", "results"), i)
	}
	if !equality.Semantic.DeepEqual(status.Allocation, old.Allocation) || !slices.Equal(status.ReservedFor, old.ReservedFor) {
		if !b.mayEditClaim(ctx, w, "", resourcev1.SubresourceBinding, "") {
			errs = append(errs, field.Forbidden(path.Child("allocation"), `changing status.allocation or status.reservedFor requires resource="resourceclaims/binding", verb="update" permission`))
		}
	}
	for _, driver := range changedDrivers(status, old) {
		local := runsWhereAllocated(w.GetUserInfo(), status.Allocation) && b.mayEditClaim(ctx, w, resourcev1.VerbPrefixAssociatedNode, resourcev1.SubresourceDriver, driver)
		if !local && !b.mayEditClaim(ctx, w, resourcev1.VerbPrefixArbitraryNode, resourcev1.SubresourceDriver, driver) {
			errs = append(errs, field.Forbidden(path.Child("devices"), `changing status.devices requires resource="resourceclaims/driver", verb="[arbitrary-node:update]" permission`))
		}
	}
	return invalid(w, errs)
}

// mayEditClaim takes either verb, as admission is not told whether a write was a patch, and both give the same power.
func (b builtIn) mayEditClaim(ctx context.Context, a admission.Attributes, verbPrefix, subresource, driver string) bool {
	namespace := a.GetNamespace()
	if subresource == resourcev1.SubresourceBinding {
		namespace = "" // devices belong to the whole cluster, so a right within one namespace is not enough
	}
	return slices.ContainsFunc([]string{"update", "patch"}, func(verb string) bool {
		decision, _, _ := b.authorizer.Authorize(ctx, authorizer.AttributesRecord{
			User: a.GetUserInfo(), Verb: verbPrefix + verb, Namespace: namespace, Name: driver, ResourceRequest: true,
			APIGroup: resourcev1.GroupName, APIVersion: "v1", Resource: "resourceclaims", Subresource: subresource,
		})
		return decision == authorizer.DecisionAllow
	})
}

// changedDrivers leaves out those whose reports only go because the devices are given back.
func changedDrivers(status, old *resourcev1.ResourceClaimStatus) (drivers []string) {
	if status.Allocation == nil {
		return nil
	}
	reports := func(s *resourcev1.ResourceClaimStatus, driver string) []resourcev1.AllocatedDeviceStatus {
		return slices.DeleteFunc(slices.Clone(s.Devices), func(d resourcev1.AllocatedDeviceStatus) bool { return d.Driver != driver })
	}
	for _, d := range slices.Concat(status.Devices, old.Devices) {
		if !slices.Contains(drivers, d.Driver) && !equality.Semantic.DeepEqual(reports(status, d.Driver), reports(old, d.Driver)) {
			drivers = append(drivers, d.Driver)
		}
	}
	return drivers
}

// runsWhereAllocated reports whether a service account's token is bound to the one node that has the devices.
func runsWhereAllocated(who user.Info, a *resourcev1.AllocationResult) bool {
	node := who.GetExtra()[serviceaccount.NodeNameKey]
	return len(node) == 1 && strings.HasPrefix(who.GetName(), serviceaccount.ServiceAccountUsernamePrefix) &&
		equality.Semantic.DeepEqual(a.NodeSelector, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: node}},
		}}})
}
