package kinds

import (
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

type resourceClaim = resourcev1.ResourceClaim

func resourceClaims() *Kind {
	return Def[*resourceClaim]{
		Version: resourcev1.SchemeGroupVersion, Plural: "resourceclaims", Namespaced: true,
		ReturnDeleted: true,
		Default: func(r *resourceClaim) {
			defaultDeviceClaim(&r.Spec.Devices)
			for _, result := range orZero(r.Status.Allocation).Devices.Results {
				defaultDeviceTolerations(result.Tolerations)
			}
		},
		Prepare: func(r, _ *resourceClaim) { dropDerivedAttributes(&r.Spec.Devices) },
		Validate: func(c Check, r, old *resourceClaim) {
			if old == nil {
				checkDeviceClaimSpec(c.At("spec"), &r.Spec)
			} else {
				c.At("spec").immutable(&r.Spec, &old.Spec)
			}
		},
		Status: &Sub[*resourceClaim]{Prepare: prepareAllocation, Validate: checkAllocationStatus, Resets: [][]string{{"metadata"}, {"spec"}}},
		Table: Table[*resourceClaim]{Columns: []Column[*resourceClaim]{
			textColumn("State", "How far the claim has come.", deviceClaimState),
		}},
	}.Build()
}

func resourceClaimTemplates() *Kind {
	type template = resourcev1.ResourceClaimTemplate
	return Def[*template]{
		Version: resourcev1.SchemeGroupVersion, Plural: "resourceclaimtemplates", Namespaced: true,
		ReturnDeleted: true,
		Default:       func(t *template) { defaultDeviceClaim(&t.Spec.Spec.Devices) },
		Prepare:       func(t, _ *template) { dropDerivedAttributes(&t.Spec.Spec.Devices) },
		Validate: func(c Check, t, old *template) {
			c = c.At("spec")
			if old != nil {
				c.Unchanged(&t.Spec, &old.Spec)
			}
			checkTemplateMetadata(c.At("metadata"), t.Spec.ObjectMeta)
			checkDeviceClaimSpec(c.At("spec"), &t.Spec.Spec)
		},
	}.Build()
}

func deviceClaimState(r *resourceClaim) string {
	var states []string
	if r.DeletionTimestamp != nil {
		states = append(states, "deleted")
	}
	if r.Status.Allocation != nil {
		states = append(states, "allocated")
	}
	if len(r.Status.ReservedFor) > 0 {
		states = append(states, "reserved")
	}
	if states == nil {
		return "pending"
	}
	return strings.Join(states, ",")
}

func defaultDeviceClaim(claim *resourcev1.DeviceClaim) {
	defaultCount := func(mode *resourcev1.DeviceAllocationMode, count *int64) {
		if orValue(mode, resourcev1.DeviceAllocationModeExactCount); *mode == resourcev1.DeviceAllocationModeExactCount {
			orValue(count, 1)
		}
	}
	for _, r := range claim.Requests {
		if e := r.Exactly; e != nil {
			defaultCount(&e.AllocationMode, &e.Count)
			defaultDeviceTolerations(e.Tolerations)
		}
		for i := range r.FirstAvailable {
			sub := &r.FirstAvailable[i]
			defaultCount(&sub.AllocationMode, &sub.Count)
			defaultDeviceTolerations(sub.Tolerations)
		}
	}
}

func defaultDeviceTolerations(tolerations []resourcev1.DeviceToleration) {
	for i := range tolerations {
		orValue(&tolerations[i].Operator, resourcev1.DeviceTolerationOpEqual)
	}
}

func dropDerivedAttributes(claim *resourcev1.DeviceClaim) {
	for _, r := range claim.Requests {
		dropList(&orZero(r.Exactly).DerivedAttributes)
		for i := range r.FirstAvailable {
			dropList(&r.FirstAvailable[i].DerivedAttributes)
		}
	}
}

func checkDeviceClaimSpec(c Check, s *resourcev1.ResourceClaimSpec) {
	declared(c, resourcev1.Validate_ResourceClaimSpec, s, nil)
	c, claim := c.At("devices"), &s.Devices
	if len(claim.Requests) <= resourcev1.DeviceRequestsMaxSize {
		checkEach(c.At("requests"), claim.Requests, checkDeviceRequest)
	}
	checkEach(c.At("constraints"), claim.Constraints, func(c Check, constraint *resourcev1.DeviceConstraint) {
		checkRequestNames(c.At("requests"), constraint.Requests, claim)
		if constraint.MatchAttribute == nil && constraint.DistinctAttribute == nil { // upstream lets both pass, whatever it says here
			c.Required(`exactly one of "matchAttribute" or "distinctAttribute" is required, but multiple fields are set`)
		}
	})
	checkEach(c.At("config"), claim.Config, func(c Check, config *resourcev1.DeviceClaimConfiguration) {
		checkRequestNames(c.At("requests"), config.Requests, claim)
		checkDeviceConfiguration(c, config.DeviceConfiguration)
	})
}

func checkDeviceRequest(c Check, r *resourcev1.DeviceRequest) {
	c.At("name").DNSLabel(r.Name)
	switch e := r.Exactly; {
	case e == nil && len(r.FirstAvailable) == 0:
		c.Required("exactly one of `exactly` or `firstAvailable` is required")
	case e != nil && len(r.FirstAvailable) > 0:
		c.Invalid(nil, "exactly one of `exactly` or `firstAvailable` is required, but multiple fields are set")
	case e != nil:
		c := c.At("exactly")
		if c.At("deviceClassName").NotEmpty(e.DeviceClassName) {
			c.At("deviceClassName").DNSSubdomain(e.DeviceClassName)
		}
		checkWantedDevices(c, &resourcev1.DeviceSubRequest{
			Selectors: e.Selectors, AllocationMode: e.AllocationMode, Count: e.Count, Tolerations: e.Tolerations, Capacity: e.Capacity,
		})
	case len(r.FirstAvailable) <= resourcev1.FirstAvailableDeviceRequestMaxSize:
		checkEach(c.At("firstAvailable"), r.FirstAvailable, func(c Check, sub *resourcev1.DeviceSubRequest) {
			c.At("name").DNSLabel(sub.Name)
			checkWantedDevices(c, sub)
		})
	}
}

func checkWantedDevices(c Check, r *resourcev1.DeviceSubRequest) {
	checkDeviceSelectors(c.At("selectors"), r.Selectors)
	if r.AllocationMode == resourcev1.DeviceAllocationModeAll && r.Count != 0 {
		c.At("count").Invalid(r.Count, "must not be specified when allocationMode is 'All'")
	} else if r.AllocationMode == resourcev1.DeviceAllocationModeExactCount && r.Count <= 0 {
		c.At("count").Invalid(r.Count, "must be greater than zero")
	}
	checkEach(c.At("tolerations"), r.Tolerations, func(c Check, t *resourcev1.DeviceToleration) {
		if t.Operator == resourcev1.DeviceTolerationOpEqual {
			c.At("value").LabelValue(t.Value)
		} else if t.Operator == resourcev1.DeviceTolerationOpExists && t.Value != "" {
			c.At("value").Invalid(t.Value, "must be empty for operator `Exists`")
		}
	})
}

func checkRequestNames(c Check, names []string, claim *resourcev1.DeviceClaim) {
	if len(names) <= resourcev1.DeviceRequestsMaxSize {
		checkEach(c, names, func(c Check, name *string) { checkRequestName(c, *name, claim) })
	}
}

// checkRequestName requires the name of one of a claim's requests, or request/subrequest.
func checkRequestName(c Check, name string, claim *resourcev1.DeviceClaim) {
	const unknown = "must be the name of a request in the claim or the name of a request and a subrequest separated by '/'"
	parts := strings.Split(name, "/")
	if len(parts) > 2 {
		c.Invalid(name, unknown)
		return
	}
	for _, part := range parts {
		c.DNSLabel(part)
	}
	if !slices.ContainsFunc(claim.Requests, func(r resourcev1.DeviceRequest) bool {
		return r.Name == parts[0] && (len(parts) == 1 ||
			slices.ContainsFunc(r.FirstAvailable, func(sub resourcev1.DeviceSubRequest) bool { return sub.Name == parts[1] }))
	}) {
		c.Invalid(name, unknown)
	}
}

// allocatedDevice identifies a device, or one share of it.
type allocatedDevice struct{ Driver, Pool, Device, Share string }

func reportedDevice(s resourcev1.AllocatedDeviceStatus) allocatedDevice {
	return allocatedDevice{s.Driver, s.Pool, s.Device, ptr.Deref(s.ShareID, "")}
}

func allocatedDevices(r *resourceClaim) []allocatedDevice {
	return mapped(orZero(r.Status.Allocation).Devices.Results, func(r resourcev1.DeviceRequestAllocationResult) allocatedDevice {
		return allocatedDevice{r.Driver, r.Pool, r.Device, string(ptr.Deref(r.ShareID, ""))}
	})
}

// prepareAllocation forgets what drivers have said of the devices that a write gives back.
func prepareAllocation(r, old *resourceClaim) {
	keepMetadata(r, old)
	results := orZero(r.Status.Allocation).Devices.Results
	for i := range results {
		dropList(&results[i].SkipNodeOperations)
	}
	has, had := allocatedDevices(r), allocatedDevices(old)
	r.Status.Devices = slices.DeleteFunc(slices.Clone(r.Status.Devices), func(s resourcev1.AllocatedDeviceStatus) bool {
		return slices.Contains(had, reportedDevice(s)) && !slices.Contains(has, reportedDevice(s))
	})
}

func checkAllocationStatus(c Check, r, old *resourceClaim) {
	c, s := c.At("status"), &r.Status
	declared(c, resourcev1.Validate_ResourceClaimStatus, s, &old.Status)
	checkEach(c.At("reservedFor"), s.ReservedFor, func(c Check, user *resourcev1.ResourceClaimConsumerReference) {
		checkRequired(c, "resource", user.Resource, "name", user.Name, "uid", string(user.UID))
	})
	if len(s.ReservedFor) > 0 && s.Allocation == nil {
		c.At("reservedFor").Forbidden("may not be specified when `allocated` is not set")
	} else if r.DeletionTimestamp != nil && slices.ContainsFunc(s.ReservedFor, func(user resourcev1.ResourceClaimConsumerReference) bool {
		return !slices.Contains(old.Status.ReservedFor, user)
	}) {
		c.At("reservedFor").Forbidden("new entries may not be added while `deallocationRequested` or `deletionTimestamp` are set")
	}
	allocated := allocatedDevices(r)
	checkEach(c.At("devices"), s.Devices, func(c Check, d *resourcev1.AllocatedDeviceStatus) {
		if !slices.Contains(allocated, reportedDevice(*d)) {
			c.Invalid(reportedDevice(*d), "must be an allocated device in the claim")
		}
		checkReportedDevice(c, d)
	})
	if s.Allocation != nil && old.Status.Allocation == nil {
		checkAllocation(c.At("allocation"), s.Allocation, &r.Spec.Devices)
	}
}

func checkReportedDevice(c Check, d *resourcev1.AllocatedDeviceStatus) {
	checkCSIDriverName(c.At("driver"), d.Driver)
	checkPoolName(c.At("pool"), d.Pool)
	c.At("device").DNSLabel(d.Device)
	c.At("conditions").MaxItems(len(d.Conditions), resourcev1.AllocatedDeviceStatusMaxConditions)
	c.At("conditions").Conditions(d.Conditions)
	if d.Data != nil && len(d.Data.Raw) > 0 {
		checkDriverData(c.At("data"), d.Data.Raw)
	}
	for i, address := range orZero(d.NetworkData).IPs {
		c.Add(validation.IsValidInterfaceAddress(c.At("networkData", "ips").Index(i).Path(), address)...)
	}
}

func checkAllocation(c Check, a *resourcev1.AllocationResult, claim *resourcev1.DeviceClaim) {
	if a.NodeSelector != nil {
		checkNodeSelector(c.At("nodeSelector"), a.NodeSelector)
	}
	checkEach(c.At("devices", "results"), a.Devices.Results, func(c Check, r *resourcev1.DeviceRequestAllocationResult) {
		checkRequestName(c.At("request"), r.Request, claim)
		c.At("device").DNSLabel(r.Device)
		checkBindingConditions(c, r.BindingConditions, r.BindingFailureConditions)
	})
	checkEach(c.At("devices", "config"), a.Devices.Config, func(c Check, config *resourcev1.DeviceAllocationConfiguration) {
		checkRequestNames(c.At("requests"), config.Requests, claim)
		checkDeviceConfiguration(c, config.DeviceConfiguration)
	})
}
