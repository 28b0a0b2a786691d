package kinds

import (
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

type resourceSlice = resourcev1.ResourceSlice

func resourceSlices() *Kind {
	node := func(s *resourceSlice) string { return ptr.Deref(s.Spec.NodeName, "") }
	driver := func(s *resourceSlice) string { return s.Spec.Driver }
	pool := func(s *resourceSlice) string { return s.Spec.Pool.Name }
	return Def[*resourceSlice]{
		Version: resourcev1.SchemeGroupVersion, Plural: "resourceslices",
		ReturnDeleted: true,
		Default: func(s *resourceSlice) {
			for _, d := range s.Spec.Devices {
				for i := range d.Taints {
					defaultDeviceTaint(&d.Taints[i])
				}
			}
		},
		Prepare:    func(s, _ *resourceSlice) { dropDisabledSliceFields(&s.Spec) },
		Generation: specChanged[*resourceSlice],
		Validate:   checkResourceSlice,
		Fields: Fields[*resourceSlice]{
			resourcev1.ResourceSliceSelectorNodeName: node, resourcev1.ResourceSliceSelectorDriver: driver, resourcev1.ResourceSliceSelectorPoolName: pool,
		},
		Table: Table[*resourceSlice]{Columns: []Column[*resourceSlice]{
			textColumn("Node", "The node that has the devices.", node),
			textColumn("Driver", "The driver that offers them.", driver),
			textColumn("Pool", "The pool that they are part of.", pool),
		}},
	}.Build()
}

func dropDisabledSliceFields(s *resourcev1.ResourceSliceSpec) {
	s.PartitionTypeAttribute, s.SkipNodeOperations = nil, nil
	for i := range s.Devices {
		d := &s.Devices[i]
		if d.NodeAllocatableResources != nil {
			d.NodeAllocatableResources = nil
		}
		for name, a := range d.Attributes {
			if a.IntValues != nil || a.BoolValues != nil || a.StringValues != nil || a.VersionValues != nil {
				a.IntValues, a.BoolValues, a.StringValues, a.VersionValues = nil, nil, nil, nil
				d.Attributes[name] = a
			}
		}
		for j := range d.ConsumesCounters {
			dropList(&d.ConsumesCounters[j].CompatibilityGroups)
		}
	}
}

// dropList is [drop] for a list.
func dropList[T any](list *[]T) {
	if *list != nil {
		*list = nil
	}
}

func checkResourceSlice(c Check, slice, old *resourceSlice) {
	c, s := c.At("spec"), &slice.Spec
	declared(c, resourcev1.Validate_ResourceSliceSpec, s, nil)
	checkCSIDriverName(c.At("driver"), s.Driver)
	if strings.ToLower(s.Driver) != s.Driver {
		c.At("driver").Warn("driver names should be lowercase; %q contains uppercase characters", s.Driver)
	}
	checkPoolName(c.At("pool", "name"), s.Pool.Name)
	if s.Pool.Generation < 0 {
		c.At("pool", "generation").Invalid(s.Pool.Generation, "must be greater than or equal to zero")
	}
	if s.Pool.ResourceSliceCount <= 0 {
		c.At("pool", "resourceSliceCount").Invalid(s.Pool.ResourceSliceCount, "must be greater than zero")
	}
	if old != nil {
		c.At("pool", "name").Unchanged(s.Pool.Name, old.Spec.Pool.Name)
		c.At("driver").Unchanged(s.Driver, old.Spec.Driver)
		c.At("nodeName").Unchanged(s.NodeName, old.Spec.NodeName)
	}
	const oneWay = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required"
	switch checkNodeChoice(c, s.NodeName, s.NodeSelector, s.AllNodes) + checkTrueOrUnset(c.At("perDeviceNodeSelection"), s.PerDeviceNodeSelection) {
	case 0:
		c.Required(oneWay)
	case 1:
	default:
		var set []string
		for i, isSet := range []bool{ptr.Deref(s.NodeName, "") != "", s.NodeSelector != nil, ptr.Deref(s.AllNodes, false), ptr.Deref(s.PerDeviceNodeSelection, false)} {
			if isSet {
				set = append(set, []string{"`nodeName`", "`nodeSelector`", "`allNodes`", "`perDeviceNodeSelection`"}[i])
			}
		}
		c.Invalid("{"+strings.Join(set, ", ")+"}", oneWay+", but multiple fields are set")
	}
	if s.SharedCounters != nil && s.Devices != nil {
		c.Invalid("", "only one of `sharedCounters` or `devices` is allowed")
	}
	for i, set := range s.SharedCounters {
		c.At("sharedCounters").Index(i).At("counters").MaxItems(len(set.Counters), resourcev1.ResourceSliceMaxCountersPerCounterSet)
	}
	most := resourcev1.ResourceSliceMaxDevices
	if slices.ContainsFunc(s.Devices, func(d resourcev1.Device) bool { return len(d.Taints)+len(d.ConsumesCounters) > 0 }) {
		most = resourcev1.ResourceSliceMaxDevicesWithAdvancedFeatures
	}
	if c := c.At("devices"); c.MaxItems(len(s.Devices), most) {
		checkEach(c, s.Devices, func(c Check, d *resourcev1.Device) { checkDevice(c, d, isTrue(s.PerDeviceNodeSelection)) })
		checkUnique(c, s.Devices, func(d resourcev1.Device) string { return d.Name })
	}
}

// checkNodeChoice counts the ways in which devices are said to be reachable.
func checkNodeChoice(c Check, name *string, selector *corev1.NodeSelector, all *bool) (ways int) {
	if name != nil && *name == "" {
		c.At("nodeName").Invalid("", "must be either unset or set to a non-empty string")
	} else if name != nil {
		c.At("nodeName").DNSSubdomain(*name)
		ways++
	}
	if selector != nil {
		checkDeviceNodes(c.At("nodeSelector"), selector)
		ways++
	}
	return ways + checkTrueOrUnset(c.At("allNodes"), all)
}

func checkTrueOrUnset(c Check, flag *bool) (set int) {
	if flag != nil && !*flag {
		c.Invalid(false, "must be either unset or set to true")
	}
	return countSet(isTrue(flag))
}

func checkDevice(c Check, d *resourcev1.Device, choosesNodes bool) {
	c.At("name").DNSLabel(d.Name)
	if n, most := len(d.Attributes)+len(d.Capacity), resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice; n > most {
		c.Invalidf(n, "the total number of attributes and capacities must not exceed %d", most)
	}
	for name, a := range d.Attributes {
		checkQualifiedName(c.At("attributes"), name)
		c := c.At("attributes").Key(string(name))
		c.At("string").MaxBytes(*orZero(a.StringValue), resourcev1.DeviceAttributeMaxValueLength)
		if a.VersionValue != nil {
			if _, err := semver.Parse(*a.VersionValue); err != nil {
				c.At("version").Invalid(*a.VersionValue, "must be a string compatible with semver.org spec 2.0.0")
			}
			c.At("version").MaxBytes(*a.VersionValue, resourcev1.DeviceAttributeMaxValueLength)
		}
	}
	for name, capacity := range d.Capacity {
		checkQualifiedName(c.At("capacity"), name)
		switch c := c.At("capacity").Key(string(name)).At("requestPolicy"); {
		case capacity.RequestPolicy == nil:
		case !isTrue(d.AllowMultipleAllocations):
			c.Forbidden("allowMultipleAllocations must be true")
		default:
			checkRequestPolicy(c, capacity.RequestPolicy, capacity.Value)
		}
	}
	if c := c.At("taints"); c.MaxItems(len(d.Taints), resourcev1.DeviceTaintsMaxLength) {
		checkEach(c, d.Taints, checkDeviceTaint)
	}
	for i, use := range d.ConsumesCounters {
		c.At("consumesCounters").Index(i).At("counters").MaxItems(len(use.Counters), resourcev1.ResourceSliceMaxCountersPerDeviceCounterConsumption)
	}
	const oneWay = "exactly one of `nodeName`, `nodeSelector`, or `allNodes` is required when `perDeviceNodeSelection` is set to true in the ResourceSlice spec"
	if !choosesNodes {
		if d.NodeName != nil || d.NodeSelector != nil || d.AllNodes != nil {
			c.Invalid(nil, "`nodeName`, `nodeSelector` and `allNodes` can only be set if `perDeviceNodeSelection` is set to true in the ResourceSlice spec")
		}
	} else if ways := checkNodeChoice(c, d.NodeName, d.NodeSelector, d.AllNodes); ways == 0 {
		c.Required(oneWay)
	} else if ways > 1 {
		c.Invalid(nil, oneWay)
	}
	checkBindingConditions(c, d.BindingConditions, d.BindingFailureConditions)
}

func checkRequestPolicy(c Check, p *resourcev1.CapacityRequestPolicy, capacity resource.Quantity) {
	switch {
	case len(p.ValidValues) > 0 && p.ValidRange != nil:
		c.Forbidden(`exactly one policy can be specified, cannot specify "validValues" and "validRange" at the same time`)
	case len(p.ValidValues) == 0 && p.ValidRange == nil:
	case p.Default == nil:
		c.At("default").Required("required when validValues or validRange is defined")
	case p.ValidRange != nil:
		checkRequestRange(c.At("validRange"), p.ValidRange, *p.Default, capacity)
	default:
		c = c.At("validValues")
		if !slices.ContainsFunc(p.ValidValues, func(q resource.Quantity) bool { return compare(q, *p.Default) == 0 }) {
			c.Invalid(p.Default, "default value is not valid according to the requestPolicy")
		}
		if !c.MaxItems(len(p.ValidValues), 10) {
			return
		}
		for i, q := range p.ValidValues {
			if compare(q, capacity) > 0 {
				c.Index(i).Invalidf(q.String(), "option is larger than capacity value: %s", capacity.String())
			}
			if i > 0 && compare(p.ValidValues[i-1], q) > 0 {
				c.Index(i).Invalid(q.String(), "values must be sorted in ascending order")
			}
		}
		checkUnique(c, p.ValidValues, func(q resource.Quantity) int64 { return q.Value() })
	}
}

func checkRequestRange(c Check, r *resourcev1.CapacityRequestPolicyRange, fallback, capacity resource.Quantity) {
	if r.Min == nil {
		c.At("min").Required("required when validRange is defined")
		return
	}
	ordered := func(c Check, low, high resource.Quantity, why string) {
		if compare(low, high) > 0 {
			c.Invalidf(low.String(), "%s: %s", why, high.String())
		}
	}
	c.At("min").NotNegativeQuantity(*r.Min)
	ordered(c.At("min"), *r.Min, capacity, "min is larger than capacity value")
	if compare(fallback, *r.Min) < 0 {
		c.At("default").Invalidf(fallback.String(), "default is less than min: %s", new(r.Min.DeepCopy()))
	}
	if r.Max != nil {
		ordered(c.At("max"), *r.Min, *r.Max, "min is larger than max")
		ordered(c.At("max"), *r.Max, capacity, "max is larger than capacity value")
		ordered(c.At("default"), fallback, *r.Max, "default is more than max")
	}
	if r.Step == nil {
		return
	}
	if c.At("step").PositiveQuantity(*r.Step); r.Step.Sign() <= 0 {
		return
	}
	first, step := r.Min.DeepCopy(), r.Step.DeepCopy()
	first.Add(step)
	ordered(c.At("step"), first, capacity, "one step from min is larger than capacity value")
	for _, q := range []*resource.Quantity{&fallback, r.Max} {
		if q == nil {
			continue
		}
		if (q.Value()-r.Min.Value())%max(step.Value(), 1) != 0 {
			c.At("step").Invalidf(q, "value is not a multiple of a given step (%s) from (%s)", step.String(), new(r.Min.DeepCopy()).String())
		}
	}
}
