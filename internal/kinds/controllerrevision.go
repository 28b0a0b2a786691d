package kinds

import (
	"encoding/json"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func controllerRevisions() *Kind {
	type revision = appsv1.ControllerRevision
	return Def[*revision]{
		Version: appsv1.SchemeGroupVersion, Plural: "controllerrevisions", Namespaced: true,
		Validate: func(c Check, r, old *revision) {
			notNegative(c.At("revision"), r.Revision)
			switch {
			case old != nil:
				c.At("data").Unchanged(r.Data, old.Data)
			case len(r.Data.Raw) == 0:
				c.At("data").Required("data is mandatory")
			case r.Data.Raw[0] != '{' && json.Valid(r.Data.Raw):
				c.At("data").Required("data must be a valid JSON object")
			default:
				checkJSONObject(c.At("data"), r.Data.Raw, "data")
			}
		},
		Table: Table[*revision]{Columns: []Column[*revision]{
			textColumn("Controller", "The object whose history this is.", func(r *revision) string {
				owner := metav1.GetControllerOfNoCopy(r)
				if owner == nil {
					return "<none>"
				}
				kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
				return strings.ToLower(kind.String()) + "/" + owner.Name
			}),
			countColumn("Revision", "Its place in that history.", func(r *revision) int64 { return r.Revision }),
		}},
	}.Build()
}

// checkJSONObject requires embedded JSON to be an object.
func checkJSONObject(c Check, raw []byte, noun string) {
	var value any
	if err := json.Unmarshal(raw, &value); err != nil {
		c.Invalidf("<value omitted>", "error parsing %s as JSON: %v", noun, err)
	} else if value == nil {
		c.Required("")
	} else if _, ok := value.(map[string]any); !ok {
		c.Invalid("<value omitted>", "must be a valid JSON object")
	}
}
