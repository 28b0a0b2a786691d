package kinds

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
)

func nodes() *Kind {
	type node = corev1.Node
	dropRemoved := func(n, _ *node) {
		n.Spec.ConfigSource, n.Spec.PodPreemptionPolicy, n.Status.Config = nil, nil, nil
	}
	return Def[*node]{
		Version: corev1.SchemeGroupVersion, Plural: "nodes", Short: []string{"no"},
		Default:           defaultNode,
		Prepare:           dropRemoved,
		Validate:          checkWholeNode,
		Status:            &Sub[*node]{Prepare: dropRemoved, Validate: checkNode},
		CreatesWithStatus: true,
		Fields:            Fields[*node]{"spec.unschedulable": func(n *node) string { return strconv.FormatBool(n.Spec.Unschedulable) }},
		Table:             nodeTable(),
	}.Build()
}

func defaultNode(n *corev1.Node) {
	// Older clients know only the single field, so it wins where the two disagree.
	if s := &n.Spec; s.PodCIDR != "" && (len(s.PodCIDRs) == 0 || s.PodCIDRs[0] != s.PodCIDR) {
		s.PodCIDRs = []string{s.PodCIDR}
	} else if len(s.PodCIDRs) > 0 {
		s.PodCIDR = s.PodCIDRs[0]
	}
	if n.Status.Allocatable == nil {
		n.Status.Allocatable = n.Status.Capacity.DeepCopy()
	}
	roundUp(n.Status.Capacity, n.Status.Allocatable)
}

// checkWholeNode adds the rules that a write to status is spared.
func checkWholeNode(c Check, n, old *corev1.Node) {
	checkNode(c, n, old)
	if swap := n.Status.NodeInfo.Swap; swap != nil && swap.Capacity != nil && *swap.Capacity <= 0 {
		c.At("metadata", "nodeSwapStatus", "capacity").Invalid(*swap.Capacity, "must be greater than zero")
	}
	warnNode(c, n)
}

func checkNode(c Check, n, old *corev1.Node) {
	spec, status := c.At("spec"), c.At("status")
	checkNodeAnnotations(c.At("metadata", "annotations"), n.Annotations)
	checkNodeTaints(c.At("metadata", "taints"), n.Spec.Taints)
	for name, q := range n.Status.Capacity {
		checkResourceAmount(status.At("capacity", string(name)), name, q)
	}
	for name, q := range n.Status.Allocatable {
		checkResourceAmount(status.At("allocatable", string(name)), name, q)
	}
	checkDeclaredFeatures(status.At("declaredFeatures"), n.Status.DeclaredFeatures)

	cidrs := n.Spec.PodCIDRs
	for i, cidr := range cidrs {
		spec.At("podCIDRs").Index(i).CIDR(cidr)
	}
	if len(cidrs) > 1 {
		dual, err := netutils.IsDualStackCIDRStrings(cidrs)
		if err != nil {
			c.Add(field.InternalError(spec.At("podCIDRs").path, fmt.Errorf("invalid PodCIDRs. failed to check with dual stack with error:%w", err)))
		}
		if !dual || len(cidrs) > 2 {
			spec.At("podCIDRs").Invalid(cidrs, "may specify no more than one CIDR for each IP family")
		}
	}
	if old == nil {
		return
	}

	var addresses seen[corev1.NodeAddress]
	for i, address := range n.Status.Addresses {
		if addresses.again(address) {
			status.At("addresses").Index(i).Duplicate(address)
		}
	}
	if len(old.Spec.PodCIDRs) > 0 && !slices.Equal(cidrs, old.Spec.PodCIDRs) {
		spec.At("podCIDRs").Forbidden(`node updates may not change podCIDR except from "" to valid`)
	}
	if id, was := n.Spec.ProviderID, old.Spec.ProviderID; was != "" && id == "" {
		spec.At("providerID").Invalid(nil, "field cannot be cleared once set")
	} else if was != "" && id != was {
		spec.At("providerID").Invalid(nil, "field cannot be modified once set")
	}
	if n.Spec.DoNotUseExternalID != old.Spec.DoNotUseExternalID {
		spec.At("externalID").Forbidden("may not be updated")
	}
}

func warnNode(c Check, n *corev1.Node) {
	if n.Spec.DoNotUseExternalID != "" {
		c.At("spec", "externalID").Warn("this field is deprecated, and is unused by Kubernetes")
	}
	for i, cidr := range n.Spec.PodCIDRs {
		c.At("spec", "podCIDRs").Index(i).WarnCIDR(cidr)
	}
}

func checkNodeAnnotations(c Check, annotations map[string]string) {
	if text := annotations[corev1.TaintsAnnotationKey]; text != "" {
		var taints []corev1.Taint
		if err := json.Unmarshal([]byte(text), &taints); err != nil {
			c.Invalid(corev1.TaintsAnnotationKey, err.Error())
		} else {
			checkNodeTaints(c.At(corev1.TaintsAnnotationKey), taints)
		}
	}
	if text := annotations[corev1.PreferAvoidPodsAnnotationKey]; text != "" {
		var avoid corev1.AvoidPods
		if err := json.Unmarshal([]byte(text), &avoid); err != nil {
			c.At("AvoidPods").Invalid(corev1.PreferAvoidPodsAnnotationKey, err.Error())
			return
		}
		for i, entry := range avoid.PreferAvoidPods {
			c := c.At(corev1.PreferAvoidPodsAnnotationKey).Index(i).At("PodSignature")
			if owner := entry.PodSignature.PodController; owner == nil {
				c.Required("")
			} else if !isTrue(owner.Controller) {
				c.At("PodController", "Controller").Invalid(false, "must point to a controller")
			}
		}
	}
}

func checkNodeTaints(c Check, taints []corev1.Taint) {
	var keys seen[[2]string]
	for i, t := range taints {
		c := c.Index(i)
		c.At("key").LabelKey(t.Key)
		c.At("value").LabelValue(t.Value)
		checkTaintEffect(c.At("effect"), t.Effect)
		if keys.again([2]string{t.Key, string(t.Effect)}) {
			c.Duplicate(t)
			c.Explain("taints must be unique by key and effect pair")
		}
	}
}

func checkTaintEffect(c Check, effect corev1.TaintEffect) {
	requiredOneOf(c, effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
}

func checkDeclaredFeatures(c Check, features []string) {
	camelCase := func(s string) bool {
		return s != "" && s[0] >= 'A' && s[0] <= 'Z' && strings.Trim(s, lettersAndDigits) == ""
	}
	for i, name := range features {
		c := c.Index(i)
		feature, part, hasPart := strings.Cut(name, "/")
		if len(name) > 253 {
			c.Invalidf(name, "invalid feature name %q: must be no more than 253 characters", name)
		} else if !camelCase(feature) || hasPart && (part == "" || !camelCase(strings.ToUpper(part))) {
			c.Invalidf(name, "invalid feature name %q: must start with an UpperCamelCase segment, with subsequent segments "+
				"separated by '/' (e.g., MyFeature or MyFeature/mySubFeature), and contain only alphanumeric characters and slashes", name)
		}
		if i > 0 && name == features[i-1] {
			c.Duplicate(name)
		} else if i > 0 && name < features[i-1] {
			c.Invalid(name, "list must be sorted alphabetically")
		}
	}
}

const lettersAndDigits = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

func nodeTable() Table[*corev1.Node] {
	type node = corev1.Node
	address := func(kind corev1.NodeAddressType) func(*node) string {
		return func(n *node) string {
			for _, a := range n.Status.Addresses {
				if a.Type == kind {
					return a.Address
				}
			}
			return "<none>"
		}
	}
	const unknown = "<unknown>"
	return Table[*node]{NoAge: true, Columns: []Column[*node]{
		textColumn("Status", "Whether the node is ready and takes new pods.", nodeSummary),
		textColumn("Roles", "The roles that its labels give it.", nodeRoles),
		ageColumn[*node](),
		textColumn("Version", "The version of its agent.", func(n *node) string { return n.Status.NodeInfo.KubeletVersion }),
		textColumn("Internal-IP", "Its address within the cluster.", address(corev1.NodeInternalIP)).wide(),
		textColumn("External-IP", "Its address from outside.", address(corev1.NodeExternalIP)).wide(),
		textColumn("OS-Image", "Its operating system.", func(n *node) string { return cmp.Or(n.Status.NodeInfo.OSImage, unknown) }).wide(),
		textColumn("Kernel-Version", "Its kernel and architecture.", func(n *node) string {
			kernel := cmp.Or(n.Status.NodeInfo.KernelVersion, unknown)
			if arch := n.Status.NodeInfo.Architecture; arch != "" {
				return kernel + " (" + arch + ")"
			}
			return kernel
		}).wide(),
		textColumn("Container-Runtime", "What runs its containers.", func(n *node) string {
			return cmp.Or(n.Status.NodeInfo.ContainerRuntimeVersion, unknown)
		}).wide(),
	}}
}

func nodeSummary(n *corev1.Node) string {
	summary := "Unknown"
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
			summary = "Ready"
		} else if c.Type == corev1.NodeReady {
			summary = "NotReady"
		}
	}
	if n.Spec.Unschedulable {
		return summary + ",SchedulingDisabled"
	}
	return summary
}

func nodeRoles(n *corev1.Node) string {
	var roles []string
	for key, value := range n.Labels {
		if role, ok := strings.CutPrefix(key, "node-role.kubernetes.io/"); ok && role != "" {
			roles = append(roles, role)
		} else if key == "kubernetes.io/role" && value != "" {
			roles = append(roles, value)
		}
	}
	slices.Sort(roles)
	return orNone(strings.Join(slices.Compact(roles), ","))
}
