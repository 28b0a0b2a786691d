package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	declared "k8s.io/component-helpers/nodedeclaredfeatures"
	declaredtypes "k8s.io/component-helpers/nodedeclaredfeatures/types"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// A placement is what pods ask of a node itself: its labels, taints and features. It remembers its
// verdict on each node until that node changes, and is shared by all classes that ask the same.
type placement struct {
	key         string
	users       int
	tolerations []corev1.Toleration
	required    nodeaffinity.RequiredNodeAffinity
	preferred   *nodeaffinity.PreferredSchedulingTerms
	features    declared.FeatureSet
	// names, unless nil, lists the only nodes that could match, as for a DaemonSet's pod.
	names    []string
	verdicts []verdict // by node index
}

type verdict struct {
	reason  reason
	version uint32
	liking  int16 // the weight of the preferred terms that the node matches
	dislike int16 // how many of its PreferNoSchedule taints are not tolerated
}

func requiredFeatures(pod *corev1.Pod) declared.FeatureSet {
	// It fails only for want of a version.
	features, _ := declared.DefaultFramework.InferForPodScheduling(&declaredtypes.PodInfo{Spec: &pod.Spec, Status: &pod.Status}, version.MajorMinor(1, 37))
	return features
}

func placementKey(k key, pod *corev1.Pod) key {
	k = k.labels(pod.Spec.NodeSelector)
	for i := range pod.Spec.Tolerations {
		t := &pod.Spec.Tolerations[i]
		k = k.text(t.Key).text(string(t.Operator)).text(t.Value).text(string(t.Effect))
	}
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		k = k.message(a.NodeAffinity)
	}
	if features := requiredFeatures(pod); !features.IsEmpty() {
		k = k.end().text(features.String())
	}
	return k.end()
}

func (s *scheduler) placementOf(pod *corev1.Pod) *placement {
	k := string(placementKey(nil, pod))
	p := s.placements[k]
	if p == nil {
		p = &placement{key: k, tolerations: pod.Spec.Tolerations, required: nodeaffinity.GetRequiredNodeAffinity(pod), features: requiredFeatures(pod)}
		if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
			if terms := a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution; len(terms) > 0 {
				p.preferred, _ = nodeaffinity.NewPreferredSchedulingTerms(terms) // terms that do not parse prefer nothing
			}
			p.names = namedNodes(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
		}
		s.placements[k] = p
	}
	p.users++
	return p
}

// namedNodes returns the nodes that a selector is confined to by name, or nil.
func namedNodes(selector *corev1.NodeSelector) []string {
	if selector == nil {
		return nil
	}
	var names []string
	for _, term := range selector.NodeSelectorTerms {
		at := slices.IndexFunc(term.MatchFields, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == metav1.ObjectNameField && r.Operator == corev1.NodeSelectorOpIn
		})
		if at < 0 {
			return nil
		}
		names = append(names, term.MatchFields[at].Values...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (p *placement) verdict(n *node) *verdict {
	if n.index < len(p.verdicts) && p.verdicts[n.index].version == n.version {
		return &p.verdicts[n.index]
	}
	return p.remember(n)
}

func (p *placement) remember(n *node) *verdict {
	if p.names != nil { // a row for every node would be wasted
		if !slices.Contains(p.names, n.name) {
			return &verdict{reason: notNamed}
		}
		return new(p.judge(n))
	}
	if missing := n.index + 1 - len(p.verdicts); missing > 0 {
		p.verdicts = append(p.verdicts, make([]verdict, missing)...)
	}
	p.verdicts[n.index] = p.judge(n)
	return &p.verdicts[n.index]
}

func (p *placement) judge(n *node) verdict {
	v, o := verdict{version: n.version}, n.object
	switch {
	case o.Spec.Unschedulable && !p.tolerates(&corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}):
		v.reason = cordoned
	case !p.toleratesAll(o):
		v.reason = tainted
	case !p.selects(o):
		v.reason = notSelected
	case !p.features.IsEmpty() && !p.finds(o):
		v.reason = lacksFeatures
	case p.preferred != nil:
		v.liking = int16(min(p.preferred.Score(o), 1<<15-1))
	}
	for i := range o.Spec.Taints {
		if taint := &o.Spec.Taints[i]; taint.Effect == corev1.TaintEffectPreferNoSchedule && !p.tolerates(taint) {
			v.dislike++
		}
	}
	return v
}

func (p *placement) tolerates(taint *corev1.Taint) bool {
	return corehelpers.TolerationsTolerateTaint(klog.Logger{}, p.tolerations, taint, false)
}

func (p *placement) toleratesAll(n *corev1.Node) bool {
	return !slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !p.tolerates(&taint)
	})
}

func (p *placement) selects(n *corev1.Node) bool {
	match, _ := p.required.Match(n) // a term that does not parse matches no node
	return match
}

func (p *placement) finds(n *corev1.Node) bool {
	result, err := declared.DefaultFramework.MatchNode(p.features, n)
	return err == nil && result.IsMatch
}
