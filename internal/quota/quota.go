// Package quota says what each object uses of a ResourceQuota. Admission and the quota controller
// both ask here, so they always agree. Nothing here changes an object that it is given.
package quota

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"

	"github.com/proa-project/proa/internal/object"
)

type scope = corev1.ScopedResourceSelectorRequirement

// Lister returns the objects of one resource in a namespace.
type Lister func(namespace string) ([]object.Object, error)

// rules are what a resource is charged for besides its count. Any may be nil.
type rules struct {
	// charges reports whether a quota's entry is one that usage can return.
	charges func(corev1.ResourceName) bool
	usage   func(runtime.Object, corev1.ResourceList)
	inScope func(runtime.Object, scope) bool
	// grows reports whether an update may use more than the object did.
	grows    func(admission.Attributes) bool
	required func([]corev1.ResourceName, runtime.Object) error
}

func rulesOf(r schema.GroupResource) rules {
	switch r.String() {
	case "pods":
		return podRules()
	case "services":
		return serviceRules()
	case "persistentvolumeclaims":
		return volumeClaimRules()
	case "resourceclaims.resource.k8s.io":
		return resourceClaimRules()
	case "configmaps", "secrets", "replicationcontrollers", "resourcequotas":
		short := corev1.ResourceName(r.Resource)
		return rules{
			charges: func(name corev1.ResourceName) bool { return name == short },
			usage:   func(_ runtime.Object, used corev1.ResourceList) { used[short] = number(1) },
		}
	}
	return rules{}
}

type evaluator struct {
	rules
	resource schema.GroupResource
	count    corev1.ResourceName
	list     Lister
}

// For returns the evaluator of any namespaced resource, custom ones included. Only its UsageStats
// calls list.
func For(r schema.GroupResource, list Lister) quotav1.Evaluator {
	return &evaluator{rulesOf(r), r, corev1.ResourceName("count/" + r.String()), list}
}

// Used adds up what an evaluator's objects use of the given limits, within a quota's scopes.
func Used(e quotav1.Evaluator, q *corev1.ResourceQuota, limits corev1.ResourceList) (corev1.ResourceList, error) {
	stats, err := e.UsageStats(quotav1.UsageStatsOptions{Namespace: q.Namespace, Resources: e.MatchingResources(quotav1.ResourceNames(limits)),
		Scopes: q.Spec.Scopes, ScopeSelector: q.Spec.ScopeSelector})
	return stats.Used, err
}

// Ignored reports whether a resource is exempt from quota.
func Ignored(r schema.GroupResource) bool {
	return r.Resource == "events" && (r.Group == "" || r.Group == "events.k8s.io") || r.String() == "bindings" ||
		r.Group == "authorization.k8s.io" || r.Group == "authentication.k8s.io"
}

func (e *evaluator) GroupResource() schema.GroupResource { return e.resource }

func (e *evaluator) Handles(a admission.Attributes) bool {
	if a.GetOperation() == admission.Update {
		return e.grows != nil && e.grows(a)
	}
	return a.GetOperation() == admission.Create && a.GetSubresource() == ""
}

func (e *evaluator) Constraints(required []corev1.ResourceName, item runtime.Object) error {
	if e.required == nil {
		return nil
	}
	return e.required(required, item)
}

func (e *evaluator) MatchingResources(names []corev1.ResourceName) []corev1.ResourceName {
	var matching []corev1.ResourceName
	for _, name := range names {
		if name == e.count || e.charges != nil && e.charges(name) {
			matching = append(matching, name)
		}
	}
	slices.Sort(matching)
	return matching
}

func (e *evaluator) Matches(q *corev1.ResourceQuota, item runtime.Object) (bool, error) {
	return len(e.MatchingResources(quotav1.ResourceNames(q.Status.Hard))) > 0 && e.inAll(item, scopesOf(q.Spec.Scopes, q.Spec.ScopeSelector)), nil
}

func (e *evaluator) MatchingScopes(item runtime.Object, scopes []scope) ([]scope, error) {
	return slices.DeleteFunc(slices.Clone(scopes), func(s scope) bool { return !e.inAll(item, []scope{s}) }), nil
}

func (e *evaluator) UncoveredQuotaScopes(limited, matched []scope) ([]scope, error) {
	return slices.DeleteFunc(slices.Clone(limited), func(s scope) bool {
		return slices.ContainsFunc(matched, func(m scope) bool { return m.ScopeName == s.ScopeName })
	}), nil
}

func (e *evaluator) Usage(item runtime.Object) (corev1.ResourceList, error) {
	used := corev1.ResourceList{e.count: number(1)}
	if e.usage != nil {
		e.usage(item, used)
	}
	return used, nil
}

// UsageStats sums exactly the resources that are asked for.
func (e *evaluator) UsageStats(options quotav1.UsageStatsOptions) (quotav1.UsageStats, error) {
	total := make(corev1.ResourceList, len(options.Resources))
	for _, name := range options.Resources {
		total[name] = number(0)
	}
	items, err := e.list(options.Namespace)
	scopes := scopesOf(options.Scopes, options.ScopeSelector)
	for _, item := range items {
		if !e.inAll(item, scopes) {
			continue
		}
		used, _ := e.Usage(item)
		for _, name := range options.Resources {
			if amount, ok := used[name]; ok {
				add(total, name, amount)
			}
		}
	}
	return quotav1.UsageStats{Used: total}, err
}

func (e *evaluator) inAll(item runtime.Object, scopes []scope) bool {
	return !slices.ContainsFunc(scopes, func(s scope) bool { return e.inScope == nil || !e.inScope(item, s) })
}

func scopesOf(names []corev1.ResourceQuotaScope, selector *corev1.ScopeSelector) []scope {
	var scopes []scope
	for _, name := range names {
		scopes = append(scopes, scope{ScopeName: name, Operator: corev1.ScopeSelectorOpExists})
	}
	if selector != nil {
		scopes = append(scopes, selector.MatchExpressions...)
	}
	return scopes
}

// selects reports whether a scope accepts a class, which is "" if the object has none.
func selects(s scope, class string) bool {
	switch s.Operator {
	case corev1.ScopeSelectorOpExists:
		return class != ""
	case corev1.ScopeSelectorOpDoesNotExist:
		return class == ""
	case corev1.ScopeSelectorOpIn:
		return class != "" && slices.Contains(s.Values, class)
	}
	return class == "" || !slices.Contains(s.Values, class)
}

func number(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }

func add(to corev1.ResourceList, name corev1.ResourceName, amount resource.Quantity) {
	sum := to[name].DeepCopy()
	sum.Add(amount.DeepCopy())
	to[name] = sum
}

func hasPrefix(name corev1.ResourceName, prefix string) bool {
	return strings.HasPrefix(string(name), prefix)
}
