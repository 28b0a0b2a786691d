package kinds

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

// roundUp rounds amounts to thousandths, the finest unit that is counted.
func roundUp(lists ...corev1.ResourceList) {
	for _, list := range lists {
		for name, q := range list {
			if q = q.DeepCopy(); !q.RoundUp(resource.Milli) {
				list[name] = q
			}
		}
	}
}

func isHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

func isNativeResource(name corev1.ResourceName) bool {
	return !strings.Contains(string(name), "/") || strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

// isExtendedResource reports whether a name is a vendor's, and leaves room for quota's prefix.
func isExtendedResource(name corev1.ResourceName) bool {
	return !isNativeResource(name) && !strings.HasPrefix(string(name), corev1.DefaultResourceRequestsPrefix) &&
		len(validation.IsQualifiedName(corev1.DefaultResourceRequestsPrefix+string(name))) == 0
}

func canOvercommit(name corev1.ResourceName) bool {
	return isNativeResource(name) && !isHugePages(name)
}

func isContainerResource(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || isHugePages(name)
}

func isObjectCount(name corev1.ResourceName) bool {
	switch name {
	case corev1.ResourcePods, corev1.ResourceQuotas, corev1.ResourceServices, corev1.ResourceReplicationControllers,
		corev1.ResourceSecrets, corev1.ResourceConfigMaps, corev1.ResourcePersistentVolumeClaims,
		corev1.ResourceServicesNodePorts, corev1.ResourceServicesLoadBalancers:
		return true
	}
	return false
}

func isQuotaResource(name corev1.ResourceName) bool {
	switch name {
	case corev1.ResourceRequestsCPU, corev1.ResourceRequestsMemory, corev1.ResourceRequestsStorage, corev1.ResourceRequestsEphemeralStorage,
		corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory, corev1.ResourceLimitsEphemeralStorage:
		return true
	}
	return isContainerResource(name) || isObjectCount(name) || strings.HasPrefix(string(name), corev1.ResourceRequestsHugePagesPrefix)
}

// checkResourceName requires a name that is well known or has a domain, and reports whether it is.
func checkResourceName(c Check, name corev1.ResourceName) bool {
	if name == corev1.ResourceCPU || name == corev1.ResourceMemory {
		return true
	}
	before := c.Errors()
	c.Problems(name, validation.IsQualifiedName(string(name)))
	if c.Errors() == before && !strings.Contains(string(name), "/") && !isQuotaResource(name) && name != corev1.ResourceStorage {
		c.Invalid(name, "must be a standard resource type or fully qualified")
	}
	return c.Errors() == before
}

func checkContainerResourceName(c Check, name corev1.ResourceName) {
	checkResourceName(c, name)
	if !strings.Contains(string(name), "/") {
		if !isContainerResource(name) {
			c.Invalid(name, "must be a standard resource for containers")
		}
	} else if !isNativeResource(name) && !isExtendedResource(name) {
		c.Invalid(name, "doesn't follow extended resource name standard")
	}
}

func checkResourceAmount(c Check, name corev1.ResourceName, q resource.Quantity) {
	c.NotNegativeQuantity(q)
	if (isObjectCount(name) || isExtendedResource(name)) && q.MilliValue()%1000 != 0 {
		c.Invalid(q, "must be an integer")
	}
}

// checkResourceList validates what is added to the resources of a pod: its overhead.
func checkResourceList(c Check, list corev1.ResourceList) {
	checkResources(c, &corev1.ResourceRequirements{Limits: list}, nil, checkContainerResourceName)
}

func checkResources(c Check, r *corev1.ResourceRequirements, claims []corev1.PodResourceClaim, checkName func(Check, corev1.ResourceName)) {
	var hugePages, cpuOrMemory bool
	checkList := func(c Check, list corev1.ResourceList) {
		for name, q := range list {
			c := c.Key(string(name))
			checkName(c, name)
			checkResourceAmount(c, name, q)
			cpuOrMemory = cpuOrMemory || name == corev1.ResourceCPU || name == corev1.ResourceMemory
			if isHugePages(name) {
				hugePages = true
				checkWholePages(c, name, q)
			}
		}
	}
	if len(r.Limits) > 0 {
		checkList(c.At("limits"), r.Limits)
	}
	if len(r.Requests) > 0 {
		checkList(c.At("requests"), r.Requests)
	}
	for name, request := range r.Requests {
		switch limit, limited := r.Limits[name]; {
		case !limited && !canOvercommit(name):
			c.At("limits").Required("Limit must be set for non overcommitable resources")
		case !limited:
		case !canOvercommit(name) && compare(request, limit) != 0:
			c.At("requests").Invalidf(request.String(), "must be equal to %s limit of %s", name, limit.String())
		case compare(request, limit) > 0:
			c.At("requests").Invalidf(request.String(), "must be less than or equal to %s limit of %s", name, limit.String())
		}
	}
	if hugePages && !cpuOrMemory {
		c.Forbidden("HugePages require cpu or memory")
	}
	if len(r.Claims) > 0 {
		checkClaimUses(c.At("claims"), r.Claims, claims)
	}
}

func checkWholePages(c Check, name corev1.ResourceName, q resource.Quantity) {
	page, err := resource.ParseQuantity(strings.TrimPrefix(string(name), corev1.ResourceHugePagesPrefix))
	if err != nil || page.Sign() <= 0 || page.MilliValue()%1000 != 0 || q.Value()%page.Value() != 0 {
		c.Invalidf(q.String(), "%s is not positive integer multiple of %s", q.String(), name)
	}
}

func checkClaimUses(c Check, uses []corev1.ResourceClaim, claims []corev1.PodResourceClaim) {
	var known []string
	for _, claim := range claims {
		if claim.Name != "" {
			known = append(known, claim.Name)
		}
	}
	slices.Sort(known)
	var used seen[corev1.ResourceClaim]
	var partlyUsed seen[string]
	for i, use := range uses {
		c := c.Index(i)
		if !c.NotEmpty(use.Name) {
			continue
		}
		switch {
		case used.has(corev1.ResourceClaim{Name: use.Name}), use.Request == "" && partlyUsed.has(use.Name):
			c.Duplicate(use.Name)
		case used.again(use):
			c.Duplicate(use.Name + "/" + use.Request)
			fallthrough
		case use.Request != "":
			c.At("request").DNSLabel(use.Request)
			partlyUsed.again(use.Name)
		}
		if !slices.Contains(known, use.Name) {
			c.NotFound(use.Name)
			detail := "must be one of the names in pod.spec.resourceClaims"
			if len(known) == 0 {
				c.Explain(detail + " which is empty")
			} else {
				c.Explain(detail + ": " + strings.Join(slices.Compact(slices.Clone(known)), ", "))
			}
		}
	}
}

func setResource(list *corev1.ResourceList, name corev1.ResourceName, q resource.Quantity) {
	if *list == nil {
		*list = corev1.ResourceList{}
	}
	(*list)[name] = q.DeepCopy()
}
