package kinds

import (
	"bytes"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func configMaps() *Kind {
	type configMap = corev1.ConfigMap
	return Def[*configMap]{
		Version: corev1.SchemeGroupVersion, Plural: "configmaps", Short: []string{"cm"}, Namespaced: true,
		Validate: checkConfigMap,
		Table: Table[*configMap]{Columns: []Column[*configMap]{
			column("Data", "string", "The number of keys.", func(m *configMap) any { return int64(len(m.Data) + len(m.BinaryData)) }),
		}},
	}.Build()
}

func checkConfigMap(c Check, m, old *corev1.ConfigMap) {
	if old != nil && isTrue(old.Immutable) {
		checkSealed(c.At("immutable"), isTrue(m.Immutable))
		checkSealed(c.At("data"), maps.Equal(m.Data, old.Data))
		checkSealed(c.At("binaryData"), maps.EqualFunc(m.BinaryData, old.BinaryData, bytes.Equal))
	}
	size := 0
	for key, value := range m.Data {
		checkDataKey(c.At("data").Key(key), key)
		if _, both := m.BinaryData[key]; both {
			c.At("data").Key(key).Invalid(key, "duplicate of key present in binaryData")
		}
		size += len(value)
	}
	for key, value := range m.BinaryData {
		checkDataKey(c.At("binaryData").Key(key), key)
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		c.At("").TooLong(corev1.MaxSecretSize)
	}
}

// checkSealed refuses an edit of a ConfigMap or Secret that is marked immutable.
func checkSealed(c Check, unchanged bool) {
	if !unchanged {
		c.Forbidden("field is immutable when `immutable` is set")
	}
}

func checkDataKey(c Check, key string) { c.Problems(key, validation.IsConfigMapKey(key)) }
