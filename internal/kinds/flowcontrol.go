package kinds

import (
	"fmt"
	"slices"
	"strings"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/util/shufflesharding"
)

type (
	flowSchema    = flowcontrolv1.FlowSchema
	priorityLevel = flowcontrolv1.PriorityLevelConfiguration
)

func flowSchemas() *Kind {
	return Def[*flowSchema]{
		Version: flowcontrolv1.SchemeGroupVersion, Plural: "flowschemas",
		Default:    func(f *flowSchema) { orValue(&f.Spec.MatchingPrecedence, 1000) },
		Generation: specChanged[*flowSchema],
		Validate:   checkFlowSchema,
		Status: guardedStatus(func(c Check, f, _ *flowSchema) {
			checkConditionTypes(c, mapped(f.Status.Conditions, func(c flowcontrolv1.FlowSchemaCondition) string { return string(c.Type) }))
		}),
		Table: Table[*flowSchema]{NoAge: true, Columns: []Column[*flowSchema]{
			textColumn("PriorityLevel", "The level that its requests get.", func(f *flowSchema) string { return f.Spec.PriorityLevelConfiguration.Name }),
			countColumn("MatchingPrecedence", "The lowest that matches wins.", func(f *flowSchema) int32 { return f.Spec.MatchingPrecedence }),
			textColumn("DistinguisherMethod", "What tells its flows apart.", func(f *flowSchema) string { return orNone(orZero(f.Spec.DistinguisherMethod).Type) }),
			ageColumn[*flowSchema](),
			textColumn("MissingPL", "Whether that level is missing.", func(f *flowSchema) string {
				for _, c := range f.Status.Conditions {
					if c.Type == flowcontrolv1.FlowSchemaConditionDangling {
						return string(c.Status)
					}
				}
				return "?"
			}),
		}},
	}.Build()
}

func checkConditionTypes(c Check, types []string) {
	var listed seen[string]
	for i, t := range types {
		c := c.At("status", "conditions").Index(i).At("type")
		if c.NotEmptyBecause(t, "must not be empty"); listed.again(t) {
			c.Duplicate(t)
		}
	}
}

func checkFlowSchema(c Check, f, _ *flowSchema) {
	c, s := c.At("spec"), &f.Spec
	switch c, n := c.At("matchingPrecedence"), s.MatchingPrecedence; {
	case n <= 0:
		c.Invalid(n, "must be a positive value")
	case n > flowcontrolv1.FlowSchemaMaxMatchingPrecedence:
		c.Invalidf(n, "must not be greater than %d", flowcontrolv1.FlowSchemaMaxMatchingPrecedence)
	case n == 1 && f.Name != flowcontrolv1.FlowSchemaNameExempt:
		c.Invalid(n, "only the schema named 'exempt' may have matchingPrecedence 1")
	}
	if m := s.DistinguisherMethod; m != nil {
		oneOf(c.At("distinguisherMethod", "type"), m.Type, flowcontrolv1.FlowDistinguisherMethodByNamespaceType, flowcontrolv1.FlowDistinguisherMethodByUserType)
	}
	if c, name := c.At("priorityLevelConfiguration", "name"), s.PriorityLevelConfiguration.Name; c.NotEmptyBecause(name, "must reference a priority level") {
		c.DNSSubdomain(name)
	}
	checkEach(c.At("rules"), s.Rules, func(c Check, r *flowcontrolv1.PolicyRulesWithSubjects) {
		if len(r.Subjects) == 0 {
			c.At("subjects").Required("subjects must contain at least one value")
		}
		if len(r.ResourceRules)+len(r.NonResourceRules) == 0 {
			c.Required("at least one of resourceRules and nonResourceRules has to be non-empty")
		}
		checkEach(c.At("subjects"), r.Subjects, checkFlowSubject)
		checkEach(c.At("resourceRules"), r.ResourceRules, checkFlowResources)
		checkEach(c.At("nonResourceRules"), r.NonResourceRules, checkFlowURLs)
	})
	for _, fixed := range bootstrap.MandatoryFlowSchemas {
		if fixed.Name == f.Name && !same(s, &fixed.Spec) {
			c.Invalidf(s, "spec of '%s' must equal the fixed value", f.Name)
		}
	}
}

func checkFlowSubject(c Check, s *flowcontrolv1.Subject) {
	if !oneOf(c.At("kind"), s.Kind, flowcontrolv1.SubjectKindGroup, flowcontrolv1.SubjectKindServiceAccount, flowcontrolv1.SubjectKindUser) {
		return
	}
	member := func(name string, kind flowcontrolv1.SubjectKind, set bool) bool {
		if s.Kind == kind && !set {
			c.At(name).Required(fmt.Sprintf("%s is required when subject kind is '%s'", name, kind))
		} else if s.Kind != kind && set {
			c.At(name).Forbidden(fmt.Sprintf("%s is forbidden when subject kind is not '%s'", name, kind))
		}
		return s.Kind == kind && set
	}
	if member("user", flowcontrolv1.SubjectKindUser, s.User != nil) {
		c.At("user", "name").NotEmpty(s.User.Name)
	}
	if member("group", flowcontrolv1.SubjectKindGroup, s.Group != nil) {
		c.At("group", "name").NotEmpty(s.Group.Name)
	}
	if a := s.ServiceAccount; member("serviceAccount", flowcontrolv1.SubjectKindServiceAccount, a != nil) {
		if c := c.At("serviceAccount", "name"); c.NotEmpty(a.Name) && a.Name != flowcontrolv1.NameAll {
			c.DNSSubdomain(a.Name)
		}
		if c := c.At("serviceAccount", "namespace"); c.NotEmptyBecause(a.Namespace, "must specify namespace for service account") {
			c.DNSLabel(a.Namespace)
		}
	}
}

func checkFlowVerbs(c Check, verbs []string) {
	known := []string{"create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"}
	checkWildcardList(c, verbs, "verbs")
	if !slices.Contains(verbs, "*") && slices.ContainsFunc(verbs, func(verb string) bool { return !slices.Contains(known, verb) }) {
		c.Add(field.NotSupported(c.Path(), verbs, known))
	}
}

func checkFlowResources(c Check, r *flowcontrolv1.ResourcePolicyRule) {
	checkFlowVerbs(c.At("verbs"), r.Verbs)
	if checkWildcardList(c.At("apiGroups"), r.APIGroups, "api groups"); len(r.APIGroups) == 0 {
		c.Explain("resource rules must supply at least one api group")
	}
	if checkWildcardList(c.At("resources"), r.Resources, "resources"); len(r.Resources) == 0 {
		c.Explain("resource rules must supply at least one resource")
	}
	switch c := c.At("namespaces"); {
	case len(r.Namespaces) == 0 && !r.ClusterScope:
		c.Required("resource rules that are not cluster scoped must supply at least one namespace")
	case slices.Contains(r.Namespaces, "*"):
		checkWildcardList(c, r.Namespaces, "namespaces")
	default:
		for i, namespace := range r.Namespaces {
			c.Index(i).ObjectName(namespace, apivalidation.ValidateNamespaceName)
		}
	}
}

func checkFlowURLs(c Check, r *flowcontrolv1.NonResourcePolicyRule) {
	checkFlowVerbs(c.At("verbs"), r.Verbs)
	c = c.At("nonResourceURLs")
	if checkWildcardList(c, r.NonResourceURLs, "non-resource URLs"); slices.Contains(r.NonResourceURLs, "*") {
		return
	}
	for i, url := range r.NonResourceURLs {
		switch c := c.Index(i); {
		case !strings.HasPrefix(url, "/"):
			c.Invalid(url, "must start with slash")
		case strings.Contains(url, " "):
			c.Invalid(url, "must not contain white-space")
		case strings.Contains(url, "//"):
			c.Invalid(url, "must not contain double slash")
		case strings.Contains(strings.TrimSuffix(url, "/*"), "*"):
			c.Invalid(url, "wildcard can only do suffix matching")
		}
	}
}

func priorityLevelConfigurations() *Kind {
	limited := func(name, description string, cell func(*flowcontrolv1.LimitedPriorityLevelConfiguration) *int32) Column[*priorityLevel] {
		return column(name, "string", description, func(p *priorityLevel) any {
			if n := cell(orZero(p.Spec.Limited)); n != nil {
				return int64(*n)
			}
			return "<none>"
		})
	}
	queuing := func(name, description string, cell func(*flowcontrolv1.QueuingConfiguration) int32) Column[*priorityLevel] {
		return limited(name, description, func(l *flowcontrolv1.LimitedPriorityLevelConfiguration) *int32 {
			if l.LimitResponse.Queuing == nil {
				return nil
			}
			return new(cell(l.LimitResponse.Queuing))
		})
	}
	return Def[*priorityLevel]{
		Version: flowcontrolv1.SchemeGroupVersion, Plural: "prioritylevelconfigurations",
		Default:    defaultPriorityLevel,
		Generation: specChanged[*priorityLevel],
		Validate:   checkPriorityLevel,
		Status: guardedStatus(func(c Check, p, _ *priorityLevel) {
			checkConditionTypes(c, mapped(p.Status.Conditions, func(c flowcontrolv1.PriorityLevelConfigurationCondition) string { return string(c.Type) }))
		}),
		Table: Table[*priorityLevel]{Columns: []Column[*priorityLevel]{
			textColumn("Type", "Exempt or Limited.", func(p *priorityLevel) string { return string(p.Spec.Type) }),
			limited("NominalConcurrencyShares", "Its share of the server.", func(l *flowcontrolv1.LimitedPriorityLevelConfiguration) *int32 {
				return l.NominalConcurrencyShares
			}),
			queuing("Queues", "The queues that it has.", func(q *flowcontrolv1.QueuingConfiguration) int32 { return q.Queues }),
			queuing("HandSize", "The queues that one flow may use.", func(q *flowcontrolv1.QueuingConfiguration) int32 { return q.HandSize }),
			queuing("QueueLengthLimit", "The requests that a queue holds.", func(q *flowcontrolv1.QueuingConfiguration) int32 { return q.QueueLengthLimit }),
		}},
	}.Build()
}

func defaultPriorityLevel(p *priorityLevel) {
	if e := p.Spec.Exempt; e != nil {
		orDefault(&e.NominalConcurrencyShares, 0)
		orDefault(&e.LendablePercent, 0)
	}
	if l := p.Spec.Limited; l != nil {
		orDefault(&l.NominalConcurrencyShares, 30)
		orDefault(&l.LendablePercent, 0)
		if q := l.LimitResponse.Queuing; q != nil {
			orValue(&q.HandSize, 8)
			orValue(&q.Queues, 64)
			orValue(&q.QueueLengthLimit, 50)
		}
	}
}

func checkPriorityLevel(c Check, p, _ *priorityLevel) {
	c, s := c.At("spec"), &p.Spec
	exempt := s.Type == flowcontrolv1.PriorityLevelEnablementExempt
	if exempt != (p.Name == flowcontrolv1.PriorityLevelConfigurationNameExempt) {
		c.At("type").Invalid(s.Type, "must be 'Exempt' if and only if `name` is 'exempt'")
	}
	checkShares := func(c Check, shares, lendable int32) {
		notNegative(c.At("nominalConcurrencyShares"), shares)
		inRange(c.At("lendablePercent"), lendable, 0, 100)
	}
	switch {
	case !requiredOneOf(c.At("type"), s.Type, flowcontrolv1.PriorityLevelEnablementExempt, flowcontrolv1.PriorityLevelEnablementLimited):
		if s.Limited != nil {
			c.At("limited").Forbidden("")
		}
		if s.Exempt != nil {
			c.At("exempt").Forbidden("")
		}
	case exempt:
		if s.Limited != nil {
			c.At("limited").Forbidden("must be nil if the type is not Limited")
		}
		if s.Exempt != nil {
			checkShares(c.At("exempt"), *s.Exempt.NominalConcurrencyShares, *s.Exempt.LendablePercent)
		}
	default:
		if s.Exempt != nil {
			c.At("exempt").Forbidden("must be nil if the type is Limited")
		}
		if c, l := c.At("limited"), s.Limited; l == nil {
			c.Required("must not be empty when type is Limited")
		} else {
			checkShares(c, *l.NominalConcurrencyShares, *l.LendablePercent)
			if n := l.BorrowingLimitPercent; n != nil && *n < 0 {
				c.At("borrowingLimitPercent").Invalid(*n, "if specified, must be a non-negative integer")
			}
			checkLimitResponse(c.At("limitResponse"), l.LimitResponse)
		}
	}
	for _, fixed := range bootstrap.MandatoryPriorityLevelConfigurations {
		spec := *s
		if fixed.Spec.Exempt != nil {
			spec.Exempt = fixed.Spec.Exempt // the one part that may be edited
		}
		if fixed.Name == p.Name && !same(&spec, &fixed.Spec) {
			c.Invalidf(s, "spec of '%s' must equal the fixed value", p.Name)
		}
	}
}

func checkLimitResponse(c Check, r flowcontrolv1.LimitResponse) {
	known := requiredOneOf(c.At("type"), r.Type, flowcontrolv1.LimitResponseTypeQueue, flowcontrolv1.LimitResponseTypeReject)
	switch c, q := c.At("queuing"), r.Queuing; {
	case !known:
		if q != nil {
			c.Forbidden("")
		}
	case r.Type == flowcontrolv1.LimitResponseTypeReject:
		if q != nil {
			c.Forbidden("must be nil if limited.limitResponse.type is not Limited")
		}
	case q == nil:
		c.Required("must not be empty if limited.limitResponse.type is Limited")
	default:
		if q.QueueLengthLimit <= 0 {
			c.At("queueLengthLimit").Invalid(q.QueueLengthLimit, "must be positive")
		}
		inRange(c.At("queues"), q.Queues, 1, 10_000_000)
		if q.HandSize <= 0 {
			c.At("handSize").Invalid(q.HandSize, "must be positive")
		} else if q.HandSize > q.Queues {
			c.At("handSize").Invalidf(q.HandSize, "should not be greater than queues (%d)", q.Queues)
		} else if bits := shufflesharding.RequiredEntropyBits(int(q.Queues), int(q.HandSize)); bits > shufflesharding.MaxHashBits {
			c.At("handSize").Invalidf(q.HandSize, "required entropy bits of deckSize %d and handSize %d should not be greater than %d",
				q.Queues, q.HandSize, shufflesharding.MaxHashBits)
		}
	}
}
