package kinds

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func checkPodScheduling(c Check, s *corev1.PodSpec) {
	c.At("nodeSelector").Labels(s.NodeSelector)
	checkTolerations(c.At("tolerations"), s.Tolerations)
	if s.PreemptionPolicy != nil {
		requiredOneOf(c.At("preemptionPolicy"), *s.PreemptionPolicy, corev1.PreemptLowerPriority, corev1.PreemptNever)
	}
	var gates seen[string]
	for i, gate := range s.SchedulingGates {
		c := c.At("schedulingGates").Index(i)
		if c.LabelKey(gate.Name); gates.again(gate.Name) {
			c.Duplicate(gate.Name)
		}
	}
	for i := range s.TopologySpreadConstraints {
		checkSpread(c.At("topologySpreadConstraints").Index(i), &s.TopologySpreadConstraints[i], s.TopologySpreadConstraints[i+1:])
	}
	if s.Affinity != nil {
		checkAffinity(c.At("affinity"), s.Affinity)
	}
}

func checkTolerations(c Check, tolerations []corev1.Toleration) {
	for i, t := range tolerations {
		c := c.Index(i)
		operator := c.At("operator")
		if t.Key != "" {
			c.At("key").LabelKey(t.Key)
		} else if t.Operator != corev1.TolerationOpExists {
			operator.Invalid(t.Operator, "operator must be Exists when `key` is empty, which means \"match all values and all keys\"")
		}
		if t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute {
			c.At("effect").Invalid(t.Effect, "effect must be 'NoExecute' when `tolerationSeconds` is set")
		}
		switch t.Operator {
		case corev1.TolerationOpEqual, "":
			operator.LabelValue(t.Value)
		case corev1.TolerationOpExists:
			if t.Value != "" {
				operator.Invalid(t.Value, "value must be empty when `operator` is 'Exists'")
			}
		case corev1.TolerationOpLt, corev1.TolerationOpGt: // their feature is off, though the refusal lists them
			c.Add(field.NotSupported(operator.path, t.Operator, []string{"Equal", "Exists", "Lt", "Gt"}))
		default:
			oneOf(operator, t.Operator, corev1.TolerationOpEqual, corev1.TolerationOpExists)
		}
		if t.Effect != "" {
			checkTaintEffect(c.At("effect"), t.Effect)
		}
	}
}

const (
	requiredTerms  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferredTerms = "preferredDuringSchedulingIgnoredDuringExecution"
)

func checkAffinity(c Check, a *corev1.Affinity) {
	checkWeight := func(c Check, weight int32) {
		if weight < 1 || weight > 100 {
			c.At("weight").Invalid(weight, "must be in the range 1-100")
		}
	}
	if node := a.NodeAffinity; node != nil {
		if node.RequiredDuringSchedulingIgnoredDuringExecution != nil {
			checkNodeSelector(c.At("nodeAffinity", requiredTerms), node.RequiredDuringSchedulingIgnoredDuringExecution)
		}
		for i, term := range node.PreferredDuringSchedulingIgnoredDuringExecution {
			c := c.At("nodeAffinity", preferredTerms).Index(i)
			checkWeight(c, term.Weight)
			checkNodeRequirements(c.At("preference"), &term.Preference)
		}
	}
	for i, term := range orZero(a.PodAffinity).PreferredDuringSchedulingIgnoredDuringExecution {
		checkWeight(c.At("podAffinity", preferredTerms).Index(i), term.Weight)
	}
	for i, term := range orZero(a.PodAntiAffinity).PreferredDuringSchedulingIgnoredDuringExecution {
		checkWeight(c.At("podAntiAffinity", preferredTerms).Index(i), term.Weight)
	}
	eachAffinityTerm(c, a, checkAffinityTerm)
}

// eachAffinityTerm visits the four lists of pod affinity terms.
func eachAffinityTerm(c Check, a *corev1.Affinity, visit func(Check, *corev1.PodAffinityTerm)) {
	if a == nil {
		return
	}
	both := func(c Check, terms *corev1.PodAffinity) {
		required, preferred := terms.RequiredDuringSchedulingIgnoredDuringExecution, terms.PreferredDuringSchedulingIgnoredDuringExecution
		for i := range required {
			visit(c.At(requiredTerms).Index(i), &required[i])
		}
		for i := range preferred {
			visit(c.At(preferredTerms).Index(i).At("podAffinityTerm"), &preferred[i].PodAffinityTerm)
		}
	}
	both(c.At("podAffinity"), orZero(a.PodAffinity))
	both(c.At("podAntiAffinity"), (*corev1.PodAffinity)(orZero(a.PodAntiAffinity)))
}

func checkAffinityTerm(c Check, term *corev1.PodAffinityTerm) {
	c.At("labelSelector").Selector(term.LabelSelector)
	c.At("namespaceSelector").Selector(term.NamespaceSelector)
	for _, name := range term.Namespaces {
		c.At("namespace").DNSLabel(name)
	}
	checkLabelKeyList(c.At("matchLabelKeys"), term.MatchLabelKeys, term.LabelSelector)
	checkLabelKeyList(c.At("mismatchLabelKeys"), term.MismatchLabelKeys, term.LabelSelector)
	checkKeysMergedOnce(c, term.MatchLabelKeys, term.LabelSelector)
	for i, key := range term.MatchLabelKeys {
		if slices.Contains(term.MismatchLabelKeys, key) {
			c.At("matchLabelKeys").Index(i).Invalid(key, "exists in both matchLabelKeys and mismatchLabelKeys")
		}
	}
	if term.TopologyKey == "" {
		c.At("topologyKey").Required("can not be empty")
	}
	c.At("topologyKey").LabelKey(term.TopologyKey)
}

func checkLabelKeyList(c Check, keys []string, selector *metav1.LabelSelector) {
	if len(keys) > 0 && selector == nil {
		c.Forbidden("must not be specified when labelSelector is not set")
		return
	}
	for i, key := range keys {
		c.Index(i).LabelKey(key)
	}
}

// checkKeysMergedOnce allows each key the one requirement that [mergeLabelKeys] adds.
func checkKeysMergedOnce(c Check, keys []string, selector *metav1.LabelSelector) {
	if selector == nil || len(keys) == 0 {
		return
	}
	positions := make(map[string]int, len(keys))
	for i, key := range keys {
		positions[key] = i
	}
	var required seen[string]
	for _, r := range selector.MatchExpressions {
		_, labelled := selector.MatchLabels[r.Key]
		if i, ok := positions[r.Key]; ok && (required.again(r.Key) || labelled) {
			c.Index(i).Invalid(r.Key, "exists in both matchLabelKeys and labelSelector")
		}
	}
}

func checkNodeSelector(c Check, s *corev1.NodeSelector) {
	c = c.At("nodeSelectorTerms")
	if len(s.NodeSelectorTerms) == 0 {
		c.Required("must have at least one node selector term")
	}
	for i := range s.NodeSelectorTerms {
		checkNodeSelectorTerm(c.Index(i), &s.NodeSelectorTerms[i])
	}
}

func checkNodeSelectorTerm(c Check, term *corev1.NodeSelectorTerm) {
	checkNodeRequirements(c, term)
	eachNodeLabelValue(c, term, Check.LabelValue)
}

func eachNodeLabelValue(c Check, term *corev1.NodeSelectorTerm, visit func(Check, string)) {
	for i, r := range term.MatchExpressions {
		for j, value := range r.Values {
			visit(c.At("matchExpressions").Index(i).At("values").Index(j), value)
		}
	}
}

// checkNodeRequirements leaves out the values of labels, which a preference may get wrong.
func checkNodeRequirements(c Check, term *corev1.NodeSelectorTerm) {
	for i, r := range term.MatchExpressions {
		c := c.At("matchExpressions").Index(i)
		switch values := c.At("values"); r.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
			if len(r.Values) == 0 {
				values.Required("must be specified when `operator` is 'In' or 'NotIn'")
			}
		case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
			if len(r.Values) > 0 {
				values.Forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
			}
		case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
			if len(r.Values) != 1 {
				values.Required("must be specified single value when `operator` is 'Lt' or 'Gt'")
			}
		default:
			c.At("operator").Invalid(r.Operator, "not a valid selector operator")
		}
		c.At("key").LabelKey(r.Key)
	}
	for i, r := range term.MatchFields {
		c := c.At("matchFields").Index(i)
		if r.Operator != corev1.NodeSelectorOpIn && r.Operator != corev1.NodeSelectorOpNotIn {
			c.At("operator").Invalid(r.Operator, "not a valid selector operator")
		} else if len(r.Values) != 1 {
			c.At("values").Required("must be only one value when `operator` is 'In' or 'NotIn' for node field selector")
		}
		if r.Key != metav1.ObjectNameField {
			c.At("key").Invalid(r.Key, "not a valid field selector key")
			continue
		}
		for j, name := range r.Values {
			c.At("values").Index(j).DNSSubdomain(name)
		}
	}
}

func checkSpread(c Check, s *corev1.TopologySpreadConstraint, later []corev1.TopologySpreadConstraint) {
	const positive = "must be greater than zero"
	if s.MaxSkew <= 0 {
		c.At("maxSkew").Invalid(s.MaxSkew, positive)
	}
	if s.TopologyKey == "" {
		c.At("topologyKey").Required("can not be empty")
	}
	oneOf(c.At("whenUnsatisfiable"), s.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
	if slices.ContainsFunc(later, func(other corev1.TopologySpreadConstraint) bool {
		return other.TopologyKey == s.TopologyKey && other.WhenUnsatisfiable == s.WhenUnsatisfiable
	}) {
		c.At("{topologyKey, whenUnsatisfiable}").Duplicate("{" + s.TopologyKey + ", " + string(s.WhenUnsatisfiable) + "}")
	}
	if s.MinDomains != nil && *s.MinDomains <= 0 {
		c.At("minDomains").Invalid(*s.MinDomains, positive)
	}
	if s.MinDomains != nil && s.WhenUnsatisfiable != corev1.DoNotSchedule {
		c.At("minDomains").Invalidf(*s.MinDomains, "can only use minDomains if whenUnsatisfiable=DoNotSchedule, not %s", s.WhenUnsatisfiable)
	}
	optionalOneOf(c.At("nodeAffinityPolicy"), s.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
	optionalOneOf(c.At("nodeTaintsPolicy"), s.NodeTaintsPolicy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
	checkLabelKeyList(c.At("matchLabelKeys"), s.MatchLabelKeys, s.LabelSelector)
	checkKeysMergedOnce(c, s.MatchLabelKeys, s.LabelSelector)
	c.At("labelSelector").Selector(s.LabelSelector)
}

// deprecatedNodeLabel says what to use in place of a label that nodes no longer carry, or "".
func deprecatedNodeLabel(key string) string {
	switch key {
	case "beta.kubernetes.io/arch":
		return `deprecated since v1.14; use "kubernetes.io/arch" instead`
	case "beta.kubernetes.io/os":
		return `deprecated since v1.14; use "kubernetes.io/os" instead`
	case corev1.LabelFailureDomainBetaRegion:
		return `deprecated since v1.17; use "topology.kubernetes.io/region" instead`
	case corev1.LabelFailureDomainBetaZone:
		return `deprecated since v1.17; use "topology.kubernetes.io/zone" instead`
	case corev1.LabelInstanceType:
		return `deprecated since v1.17; use "node.kubernetes.io/instance-type" instead`
	case "node-role.kubernetes.io/master":
		return `use "node-role.kubernetes.io/control-plane" instead`
	}
	return ""
}

func warnNodeLabel(c Check, key string) {
	if advice := deprecatedNodeLabel(key); advice != "" {
		c.Warn("%s is %s", key, advice)
	}
}

// adviseOnNodeLabel is [warnNodeLabel] for the warnings that do not repeat the key.
func adviseOnNodeLabel(c Check, key string) {
	if advice := deprecatedNodeLabel(key); advice != "" {
		c.Warn("%s", advice)
	}
}

func warnNodeSelectorTerm(c Check, term *corev1.NodeSelectorTerm) {
	for i, r := range term.MatchExpressions {
		warnNodeLabel(c.At("matchExpressions").Index(i).At("key"), r.Key)
	}
	eachNodeLabelValue(c, term, func(c Check, value string) {
		for _, problem := range validation.IsValidLabelValue(value) {
			c.Warn("%s is invalid, %s", value, problem)
		}
	})
}

func warnPodScheduling(c Check, s *corev1.PodSpec) {
	const matchesNothing = "a null labelSelector results in matching no pod"
	for key := range s.NodeSelector {
		adviseOnNodeLabel(c.At("nodeSelector").Key(key), key)
	}
	for i, spread := range s.TopologySpreadConstraints {
		c := c.At("topologySpreadConstraints").Index(i)
		if warnNodeLabel(c.At("topologyKey"), spread.TopologyKey); spread.LabelSelector == nil {
			c.At("labelSelector").Warn(matchesNothing)
		}
	}
	if s.Affinity == nil {
		return
	}
	c, node := c.At("affinity"), orZero(s.Affinity.NodeAffinity)
	for i, term := range orZero(node.RequiredDuringSchedulingIgnoredDuringExecution).NodeSelectorTerms {
		warnNodeSelectorTerm(c.At("nodeAffinity", requiredTerms, "nodeSelectorTerms").Index(i), &term)
	}
	for i, term := range node.PreferredDuringSchedulingIgnoredDuringExecution {
		warnNodeSelectorTerm(c.At("nodeAffinity", preferredTerms).Index(i).At("preference"), &term.Preference)
	}
	eachAffinityTerm(c, s.Affinity, func(c Check, term *corev1.PodAffinityTerm) {
		if term.LabelSelector == nil {
			c.At("labelSelector").Warn(matchesNothing)
		}
	})
}
