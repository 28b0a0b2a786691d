package scheduler

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// spread is one topology spread constraint.
type spread struct {
	*tally
	maxSkew, minDomains int32
	self                int32 // 1 if the pod counts towards its own constraint
	implied             bool  // not asked for, so a node need not have its label
}

func (s *scheduler) prepareSpread(c *class) {
	constraints := c.sample.Spec.TopologySpreadConstraints
	if len(constraints) == 0 && !s.Pack {
		s.prepareImpliedSpread(c)
	}
	for i := range constraints {
		constraint := &constraints[i]
		// A node counts only if it has the labels of all the constraints that are as strict as this one.
		var keys []string
		for j := range constraints {
			if constraints[j].WhenUnsatisfiable == constraint.WhenUnsatisfiable {
				keys = append(keys, constraints[j].TopologyKey)
			}
		}
		selector := parseSelector(constraint.LabelSelector)
		for _, name := range constraint.MatchLabelKeys {
			if value, ok := c.sample.Labels[name]; ok {
				selector = both(selector, labels.SelectorFromValidatedSet(labels.Set{name: value}))
			}
		}
		if sp := s.newSpread(c, constraint, selector, keys); constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			c.hardSpread = append(c.hardSpread, sp)
		} else {
			c.softSpread = append(c.softSpread, sp)
		}
	}
}

func both(a, b labels.Selector) labels.Selector {
	requirements, _ := b.Requirements()
	return a.Add(requirements...)
}

// prepareImpliedSpread spreads a pod that asks for nothing from the others of its Services and its
// controller, over hosts and zones.
func (s *scheduler) prepareImpliedSpread(c *class) {
	if len(c.sample.Labels) == 0 {
		return
	}
	selector := both(s.serviceSelector(c.sample), s.controllerSelector(c.sample))
	if selector.Empty() {
		return
	}
	for _, constraint := range []corev1.TopologySpreadConstraint{
		{TopologyKey: corev1.LabelHostname, MaxSkew: 3},
		{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 5},
	} {
		sp := s.newSpread(c, &constraint, selector, nil)
		sp.implied = true
		c.softSpread = append(c.softSpread, sp)
	}
}

func (s *scheduler) serviceSelector(pod *corev1.Pod) labels.Selector {
	services := client.Services(s.Client)
	follow(s, services, s.serviceChanged)
	selecting, _ := services.List(s.ctx, object.Query{Namespace: pod.Namespace, Filter: func(o object.Object) bool {
		return labels.ValidatedSetSelector(o.(*corev1.Service).Spec.Selector).Matches(labels.Set(pod.Labels))
	}})
	merged := labels.Set{}
	for _, service := range selecting {
		maps.Copy(merged, service.Spec.Selector)
	}
	return labels.SelectorFromValidatedSet(merged)
}

// serviceChanged drops the idle classes whose implied spread a Service may have changed.
func (s *scheduler) serviceChanged(before, after *corev1.Service) {
	if before != nil && after != nil && maps.Equal(before.Spec.Selector, after.Spec.Selector) {
		return
	}
	for _, service := range []*corev1.Service{before, after} {
		if service == nil || len(service.Spec.Selector) == 0 {
			continue
		}
		for e := s.idle.Front(); e != nil; {
			c := e.Value.(*class)
			e = e.Next()
			if c.sample.Namespace == service.Namespace && labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(c.sample.Labels)) {
				s.retire(c)
			}
		}
	}
}

func (s *scheduler) controllerSelector(pod *corev1.Pod) labels.Selector {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return labels.Everything()
	}
	name := object.Key{Namespace: pod.Namespace, Name: owner.Name}
	switch owner.APIVersion + " " + owner.Kind {
	case "apps/v1 ReplicaSet":
		if o, _ := client.ReplicaSets(s.Client).Find(s.ctx, name); o != nil {
			return parseSelector(o.Spec.Selector)
		}
	case "apps/v1 StatefulSet":
		if o, _ := client.StatefulSets(s.Client).Find(s.ctx, name); o != nil {
			return parseSelector(o.Spec.Selector)
		}
	case "v1 ReplicationController":
		if o, _ := client.ReplicationControllers(s.Client).Find(s.ctx, name); o != nil {
			return labels.SelectorFromValidatedSet(o.Spec.Selector)
		}
	}
	return labels.Everything()
}

func (s *scheduler) newSpread(c *class, constraint *corev1.TopologySpreadConstraint, selector labels.Selector, requiredKeys []string) spread {
	sp := spread{maxSkew: constraint.MaxSkew}
	if constraint.MinDomains != nil {
		sp.minDomains = *constraint.MinDomains
	}
	if selector.Matches(labels.Set(c.sample.Labels)) {
		sp.self = 1
	}
	if selector.Empty() {
		selector = labels.Nothing() // unlike anywhere else, an empty selector here counts no pods
	}
	honorSelector := constraint.NodeAffinityPolicy == nil || *constraint.NodeAffinityPolicy == corev1.NodeInclusionPolicyHonor
	honorTaints := constraint.NodeTaintsPolicy != nil && *constraint.NodeTaintsPolicy == corev1.NodeInclusionPolicyHonor
	placement := c.placement
	k := key{}.text(constraint.TopologyKey).flag(honorSelector).flag(honorTaints).text(placement.key)
	for _, name := range requiredKeys {
		k = k.text(name)
	}
	sc := scope{key: string(k), topologyKey: constraint.TopologyKey, eligible: func(n *corev1.Node) bool {
		return (!honorSelector || placement.selects(n)) && (!honorTaints || placement.toleratesAll(n)) &&
			!slices.ContainsFunc(requiredKeys, func(name string) bool { return !metav1.HasLabel(n.ObjectMeta, name) })
	}}
	sp.tally = s.censusOf(podFilter{{labels: selector, namespaces: []string{c.sample.Namespace}, skipTerminating: true}}).tally(sc)
	return sp
}

func (c *class) checkSpread(n *node) reason {
	for i := range c.hardSpread {
		sp := &c.hardSpread[i]
		count, ok := sp.at(n)
		if !ok {
			return outsideTopology
		}
		fewest := sp.fewest
		if sp.domains < int(sp.minDomains) {
			fewest = 0
		}
		if count+sp.self-fewest > sp.maxSkew {
			return skewed
		}
	}
	return ""
}

// crowding measures how many of its own kind each candidate would put the pod among. It is -1 for
// a node that lacks a label which the pod asks to be spread by.
func (c *class) crowding(candidates []candidate) {
	for i := range c.softSpread {
		sp := &c.softSpread[i]
		// A topology of many domains has few pods in each, so each of them weighs more.
		weight := math.Log(float64(min(sp.domains, len(candidates)) + 2))
		for j := range candidates {
			candidate := &candidates[j]
			if count, ok := sp.at(candidate.node); ok {
				candidate.crowding += float64(count)*weight + float64(sp.maxSkew-1)
			} else if !sp.implied {
				candidate.crowding = -1
			}
		}
	}
}
