package crd

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/util/webhook"

	"github.com/proa-project/proa/internal/object"
)

// takenNames are those that the definitions of one group have been granted.
type takenNames struct{ resources, kinds sets.Set[string] }

func (t takenNames) add(n *extensionsv1.CustomResourceDefinitionNames) {
	t.resources.Insert(n.Plural, n.Singular).Insert(n.ShortNames...)
	t.kinds.Insert(n.Kind, n.ListKind)
}

// decide returns a group's definitions with the status that each should have. Of two that ask for a
// free name, the earlier in the list gets it. The results share all but their status with the input.
func decide(group []*definition) []*definition {
	taken := takenNames{sets.New[string](), sets.New[string]()}
	for _, d := range group {
		taken.add(&d.Status.AcceptedNames)
	}
	decided := make([]*definition, len(group))
	for i, d := range group {
		d = object.Shallow(d)
		d.Status = *d.Status.DeepCopy()
		establish(d, grantNames(d, taken))
		noteApproval(d)
		taken.add(&d.Status.AcceptedNames)
		decided[i] = d
	}
	return decided
}

func setCondition(d *definition, t extensionsv1.CustomResourceDefinitionConditionType, holds bool, reason, message string) {
	status := extensionsv1.ConditionFalse
	if holds {
		status = extensionsv1.ConditionTrue
	}
	apihelpers.SetCRDCondition(d, extensionsv1.CustomResourceDefinitionCondition{Type: t, Status: status, Reason: reason, Message: message})
}

// grantNames accepts each name that is free, and reports whether all were.
func grantNames(d *definition, taken takenNames) (all bool) {
	wanted, accepted := &d.Spec.Names, &d.Status.AcceptedNames
	if reflect.DeepEqual(wanted, accepted) && apihelpers.FindCRDCondition(d, extensionsv1.NamesAccepted) != nil {
		return true
	}
	all = true
	reason, message := "NoConflicts", "no conflicts found"
	free := func(conflict string, pool sets.Set[string], own []string, names ...string) bool {
		for _, name := range names {
			if pool.Has(name) && !slices.Contains(own, name) {
				all, reason, message = false, conflict, fmt.Sprintf("%q is already in use", name)
				return false
			}
		}
		return true
	}
	grant := func(conflict string, pool sets.Set[string], own *string, name string) {
		if free(conflict, pool, []string{*own}, name) {
			*own = name
		}
	}
	grant("PluralConflict", taken.resources, &accepted.Plural, wanted.Plural)
	grant("SingularConflict", taken.resources, &accepted.Singular, wanted.Singular)
	if free("ShortNamesConflict", taken.resources, accepted.ShortNames, wanted.ShortNames...) {
		accepted.ShortNames = wanted.ShortNames
	}
	grant("KindConflict", taken.kinds, &accepted.Kind, wanted.Kind)
	grant("ListKindConflict", taken.kinds, &accepted.ListKind, wanted.ListKind)
	accepted.Categories = wanted.Categories
	setCondition(d, extensionsv1.NamesAccepted, all, reason, message)
	return all
}

// establish never takes back what it has given, so a later conflict leaves a kind being served.
func establish(d *definition, named bool) {
	switch hook := d.Spec.Conversion.Webhook; {
	case apihelpers.IsCRDConditionTrue(d, extensionsv1.Established):
	case !named:
		setCondition(d, extensionsv1.Established, false, "NotAccepted", "not all names are accepted")
	case hook != nil && hook.ClientConfig != nil && len(webhook.ValidateCABundle(nil, hook.ClientConfig.CABundle)) > 0:
		setCondition(d, extensionsv1.Established, false, "InvalidCABundle", "The conversion webhook CABundle is invalid")
	default:
		setCondition(d, extensionsv1.Established, true, "InitialNamesAccepted", "the initial names have been accepted")
	}
}

// noteApproval says whether a kind in one of Kubernetes' own groups has been through its review.
func noteApproval(d *definition) {
	if !apihelpers.IsProtectedCommunityGroup(d.Spec.Group) {
		return
	}
	state, message := apihelpers.GetAPIApprovalState(d.Annotations)
	reason := map[apihelpers.APIApprovalState]string{
		apihelpers.APIApproved:         "ApprovedAnnotation",
		apihelpers.APIApprovalBypassed: "UnapprovedAnnotation",
		apihelpers.APIApprovalInvalid:  "InvalidAnnotation",
		apihelpers.APIApprovalMissing:  "MissingAnnotation",
	}[state]
	setCondition(d, extensionsv1.KubernetesAPIApprovalPolicyConformant, state == apihelpers.APIApproved, reason, message)
}
