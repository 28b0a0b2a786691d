package kinds

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

type storageClass = storagev1.StorageClass

func storageClasses() *Kind {
	return Def[*storageClass]{
		Version: storagev1.SchemeGroupVersion, Plural: "storageclasses", Short: []string{"sc"},
		ReturnDeleted: true,
		Default: func(s *storageClass) {
			orDefault(&s.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
			orDefault(&s.VolumeBindingMode, storagev1.VolumeBindingImmediate)
		},
		Validate: checkStorageClass,
		Table: Table[*storageClass]{NoName: true, Columns: []Column[*storageClass]{
			markedNameColumn(func(s *storageClass) bool {
				return s.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
					s.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
			}),
			textColumn("Provisioner", "The driver that makes the volumes.", func(s *storageClass) string { return s.Provisioner }),
			textColumn("ReclaimPolicy", "What becomes of a released volume.", func(s *storageClass) string { return string(*s.ReclaimPolicy) }),
			textColumn("VolumeBindingMode", "When a claim is bound.", func(s *storageClass) string { return string(*s.VolumeBindingMode) }),
			column("AllowVolumeExpansion", "string", "Whether claims may grow.", func(s *storageClass) any { return isTrue(s.AllowVolumeExpansion) }),
		}},
	}.Build()
}

func checkStorageClass(c Check, s, old *storageClass) {
	if c := c.At("provisioner"); c.NotEmpty(s.Provisioner) {
		c.LabelKey(strings.ToLower(s.Provisioner))
	}
	checkDriverParameters(c.At("parameters"), s.Parameters, false)
	if *s.ReclaimPolicy != "" {
		oneOf(c.At("reclaimPolicy"), *s.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
	}
	oneOf(c.At("volumeBindingMode"), *s.VolumeBindingMode, storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer)
	var terms seen[string]
	for i, term := range s.AllowedTopologies {
		if c := c.At("allowedTopologies").Index(i).At("matchLabelExpressions"); terms.again(checkTopologyTerm(c, term)) || len(term.MatchLabelExpressions) == 0 {
			c.Duplicate("")
		}
	}
	if old != nil {
		c.At("parameters").immutable(s.Parameters, old.Parameters)
		c.At("provisioner").immutable(s.Provisioner, old.Provisioner)
		c.At("reclaimPolicy").immutable(s.ReclaimPolicy, old.ReclaimPolicy)
		c.At("volumeBindingMode").immutable(s.VolumeBindingMode, old.VolumeBindingMode)
	}
}

// checkTopologyTerm returns a text that is the same for terms that mean the same.
func checkTopologyTerm(c Check, term corev1.TopologySelectorTerm) string {
	meaning := map[string][]string{}
	for i, e := range term.MatchLabelExpressions {
		c := c.Index(i)
		if len(e.Values) == 0 {
			c.At("values").Required("")
		}
		checkUnique(c.At("values"), e.Values, itself)
		c.At("key").LabelKey(e.Key)
		adviseOnNodeLabel(c.At("key"), e.Key)
		if _, repeated := meaning[e.Key]; repeated {
			c.At("key").Duplicate(e.Key)
		}
		meaning[e.Key] = slices.Compact(slices.Sorted(slices.Values(e.Values)))
	}
	return fmt.Sprintf("%q", meaning)
}

func checkDriverParameters(c Check, parameters map[string]string, needValues bool) {
	const mostEntries, mostBytes = 512, 256 << 10
	if len(parameters) > mostEntries {
		c.TooLong(mostEntries)
		return
	}
	size := 0
	for key, value := range parameters {
		if key == "" {
			c.Invalid(key, "field can not be empty.")
		}
		if value == "" && needValues {
			c.Key(key).Invalid(value, "field can not be empty.")
		}
		size += len(key) + len(value)
	}
	if size > mostBytes {
		c.TooLong(mostBytes)
	}
}

func volumeAttributesClasses() *Kind {
	type class = storagev1.VolumeAttributesClass
	return Def[*class]{
		Version: storagev1.SchemeGroupVersion, Plural: "volumeattributesclasses", Short: []string{"vac"},
		ReturnDeleted: true,
		Validate: func(c Check, v, old *class) {
			if c := c.At("driverName"); c.NotEmpty(v.DriverName) {
				c.LabelKey(strings.ToLower(v.DriverName))
			}
			if len(v.Parameters) == 0 {
				c.At("parameters").Required("must contain at least one key/value pair")
			}
			checkDriverParameters(c.At("parameters"), v.Parameters, false)
			if old != nil && v.DriverName != old.DriverName {
				c.At("driverName").Forbidden("updates to driverName are forbidden.")
			}
			if old != nil && !same(v.Parameters, old.Parameters) {
				c.At("parameters").Forbidden("updates to parameters are forbidden.")
			}
		},
		Table: Table[*class]{Columns: []Column[*class]{
			textColumn("DriverName", "The driver that applies the attributes.", func(v *class) string { return v.DriverName }),
		}},
	}.Build()
}
