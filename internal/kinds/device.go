package kinds

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta/table"
	"k8s.io/apimachinery/pkg/api/operation"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	dracel "k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"
)

// declared applies one of the validators that resource/v1 ships. old is nil on a create.
// The hand-written rules beside it are those that the API's tags cannot express.
func declared[T any](c Check, validator func(context.Context, operation.Operation, *field.Path, *T, *T) field.ErrorList, o, old *T) {
	op := operation.Operation{Type: operation.Create, Options: map[string]bool{"DRAPartitionableDevicesType": false}}
	if old != nil {
		op.Type = operation.Update
	}
	for _, err := range validator(c.Context, op, c.Path(), o, old) {
		if !err.IsAlpha() {
			c.Add(err)
		}
	}
}

func deviceClasses() *Kind {
	type class = resourcev1.DeviceClass
	return Def[*class]{
		Version: resourcev1.SchemeGroupVersion, Plural: "deviceclasses",
		ReturnDeleted: true,
		Generation:    specChanged[*class],
		Validate: func(c Check, d, _ *class) {
			c = c.At("spec")
			declared(c, resourcev1.Validate_DeviceClassSpec, &d.Spec, nil)
			checkDeviceSelectors(c.At("selectors"), d.Spec.Selectors)
			checkEach(c.At("config"), d.Spec.Config, func(c Check, config *resourcev1.DeviceClassConfiguration) {
				checkDeviceConfiguration(c, config.DeviceConfiguration)
			})
		},
	}.Build()
}

func checkDeviceSelectors(c Check, selectors []resourcev1.DeviceSelector) {
	if len(selectors) > resourcev1.DeviceSelectorsMaxSize {
		return
	}
	checkEach(c, selectors, func(c Check, s *resourcev1.DeviceSelector) {
		if s.CEL == nil {
			c.At("cel").Required("")
			return
		}
		c, text := c.At("cel", "expression"), s.CEL.Expression
		if !c.MaxBytes(text, resourcev1.CELSelectorExpressionMaxLength) {
			return
		}
		result := dracel.GetCompiler(dracel.Features{EnableConsumableCapacity: true}).CompileCELExpression(text, dracel.Options{})
		if c.celError(text, result.Error); result.Error == nil && result.MaxCost > resourcev1.CELSelectorExpressionMaxCost {
			c.Forbidden("too complex, exceeds cost limit")
		}
	})
}

func checkDeviceConfiguration(c Check, config resourcev1.DeviceConfiguration) {
	if config.Opaque == nil {
		c.At("opaque").Required("")
		return
	}
	checkDriverData(c.At("opaque", "parameters"), config.Opaque.Parameters.Raw)
}

// checkDriverData requires a small JSON object.
func checkDriverData(c Check, raw []byte) {
	if len(raw) == 0 {
		c.Required("")
	} else if c.MaxBytes(string(raw), resourcev1.OpaqueParametersMaxLength) {
		checkJSONObject(c, raw, "data")
	}
}

func checkPoolName(c Check, name string) {
	if c.NotEmpty(name) {
		c.MaxBytes(name, resourcev1.PoolNameMaxLength)
		for part := range strings.SplitSeq(name, "/") {
			c.DNSSubdomain(part)
		}
	}
}

// checkQualifiedName requires the name of an attribute or a capacity: a C identifier, maybe after a domain.
func checkQualifiedName(c Check, name resourcev1.QualifiedName) {
	domain, id, qualified := strings.Cut(string(name), "/")
	switch {
	case strings.Contains(id, "/"):
		return // upstream lets these pass
	case !qualified:
		id = domain
	case domain == "":
		c.Invalid("", "the domain must not be empty")
	default:
		checkCSIDriverName(c, domain)
	}
	if qualified && id == "" {
		c.Invalid("", "the name must not be empty")
		return
	}
	c.MaxBytes(id, resourcev1.DeviceMaxIDLength)
	c.Problems(id, content.IsCIdentifier(id))
}

func checkBindingConditions(c Check, conditions, failures []string) {
	const most = resourcev1.BindingConditionsMaxSize
	check := func(name, otherName string, list, other []string) {
		c := c.At(name)
		if len(list) == 0 && len(other) > 0 {
			c.Invalid(list, name+" are required to use "+otherName)
		}
		if len(list) <= most {
			checkEach(c, list, func(c Check, condition *string) { c.LabelKey(*condition) })
			checkUnique(c, list, itself)
		}
	}
	check("bindingConditions", "bindingFailureConditions", conditions, failures)
	check("bindingFailureConditions", "bindingConditions", failures, conditions)
	for i, failure := range failures {
		if slices.Contains(conditions, failure) {
			c.At("bindingFailureConditions").Index(i).Invalid(failure, "bindingFailureConditions must not overlap with bindingConditions")
		}
	}
}

func defaultDeviceTaint(t *resourcev1.DeviceTaint) {
	orDefault(&t.TimeAdded, metav1.NewTime(time.Now().Truncate(time.Second)))
}

func checkDeviceTaint(c Check, t *resourcev1.DeviceTaint) {
	c.At("key").LabelKey(t.Key)
	c.At("value").LabelValue(t.Value)
}

func checkDeviceNodes(c Check, s *corev1.NodeSelector) {
	if checkNodeSelector(c, s); len(s.NodeSelectorTerms) != 1 {
		c.At("nodeSelectorTerms").Invalid(s.NodeSelectorTerms, "must have exactly one node selector term")
	}
}

type deviceTaintRule = resourcev1.DeviceTaintRule

func deviceTaintRules() *Kind {
	return Def[*deviceTaintRule]{
		Version: resourcev1.SchemeGroupVersion, Plural: "devicetaintrules",
		NeedsResourceVersion: true,
		Default:              func(r *deviceTaintRule) { defaultDeviceTaint(&r.Spec.Taint) },
		// Tolerations count from the time that the present effect began.
		Prepare: func(r, old *deviceTaintRule) {
			if t := &r.Spec.Taint; old != nil && t.Effect != old.Spec.Taint.Effect && t.TimeAdded.Equal(old.Spec.Taint.TimeAdded) {
				t.TimeAdded = nil
				defaultDeviceTaint(t)
			}
		},
		Generation: specChanged[*deviceTaintRule],
		Validate:   checkDeviceTaintRule,
		Status: guardedStatus(func(c Check, r, _ *deviceTaintRule) {
			if c := c.At("status", "conditions"); c.MaxItems(len(r.Status.Conditions), resourcev1.DeviceTaintRuleStatusMaxConditions) {
				c.Conditions(r.Status.Conditions)
			}
		}),
		Table: Table[*deviceTaintRule]{Columns: []Column[*deviceTaintRule]{
			textColumn("Key", "The taint's key.", func(r *deviceTaintRule) string { return r.Spec.Taint.Key }),
			textColumn("Value", "The taint's value.", func(r *deviceTaintRule) string { return r.Spec.Taint.Value }),
			textColumn("Effect", "The taint's effect.", func(r *deviceTaintRule) string { return string(r.Spec.Taint.Effect) }),
			textColumn("TimeAdded", "The time since that effect began.", func(r *deviceTaintRule) string {
				return table.ConvertToHumanReadableDateType(ptr.Deref(r.Spec.Taint.TimeAdded, metav1.Time{}))
			}),
		}},
	}.Build()
}

func checkDeviceTaintRule(c Check, r, _ *deviceTaintRule) {
	c, s := c.At("spec"), orZero(r.Spec.DeviceSelector)
	declared(c, resourcev1.Validate_DeviceTaintRuleSpec, &r.Spec, nil)
	checkDeviceTaint(c.At("taint"), &r.Spec.Taint)
	if s.Driver != nil {
		checkCSIDriverName(c.At("deviceSelector", "driver"), *s.Driver)
	}
	if s.Pool != nil {
		checkPoolName(c.At("deviceSelector", "pool"), *s.Pool)
	}
	if s.Device != nil {
		c.At("deviceSelector", "device").DNSLabel(*s.Device)
	}
}
