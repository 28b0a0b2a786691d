package api

import (
	"encoding/json"
	"math/rand"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/randfill"

	"github.com/proa-project/proa/internal/object"
)

// filler makes objects that are not valid, but can be encoded. Lists and maps are often empty.
func filler(seed int64) *randfill.Filler {
	return randfill.New().RandSource(rand.NewSource(seed)).NilChance(0.3).NumElements(0, 2).MaxDepth(12).Funcs(
		func(*metav1.TypeMeta, randfill.Continue) {},
		func(*runtime.RawExtension, randfill.Continue) {},
		func(*[]metav1.ManagedFieldsEntry, randfill.Continue) {},
		func(t *metav1.Time, c randfill.Continue) { t.Time = time.Unix(1+c.Int63n(3), c.Int63n(1e9)) },
		func(t *metav1.MicroTime, c randfill.Continue) { t.Time = time.Unix(1+c.Int63n(3), c.Int63n(1e9)) },
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewQuantity(c.Int63n(3), resource.DecimalSI)
		},
		func(v *intstr.IntOrString, c randfill.Continue) { *v = intstr.FromInt32(c.Int31n(3)) },
		func(s *string, c randfill.Continue) { *s = []string{"", "a", "b", "c"}[c.Intn(4)] },
		func(n *int32, c randfill.Continue) { *n = c.Int31n(3) },
	)
}

func TestAPublishedObjectIsWhatARestartWouldDecode(t *testing.T) {
	fill := filler(1)
	for r, k := range storedKinds() {
		if !k.Stored() || k.Kind == "CustomResourceDefinition" { // whose schemas encode themselves
			continue
		}
		for range 10 {
			o := newObject(k)
			fill.Fill(o)
			o.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind())
			normalize(o)
			data, err := Codec{}.Encode(o)
			if err != nil {
				t.Fatal(err)
			}
			decoded, err := Codec{}.Decode(r, data)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(asJSON(t, o), asJSON(t, decoded)); diff != "" {
				t.Fatalf("%s: %s", r, diff)
			}
		}
	}
}

func asJSON(t *testing.T, o object.Object) string {
	t.Helper()
	data, err := json.MarshalIndent(o, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
