package ownership

import (
	"bytes"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/proa-project/proa/internal/object"
)

// Apply returns old, which is nil for a new object, with a configuration merged into it and no defaults added.
func (t *Tracker) Apply(applied *unstructured.Unstructured, old object.Object, manager string, force bool) (object.Object, error) {
	if old == nil {
		old = t.empty
	}
	part, restore := object.Narrow(old, t.affected(applied, old, manager))
	merged, err := t.library.Apply(part, applied.DeepCopy(), manager, force)
	if err != nil {
		return nil, err
	}
	restore(merged.(object.Object))
	return merged.(object.Object), nil
}

// affected selects the fields that an apply may change: those that it names, and those that its manager
// applied before and may now be giving up.
func (t *Tracker) affected(applied *unstructured.Unstructured, old object.Object, manager string) object.Selection {
	if _, custom := old.(*unstructured.Unstructured); custom {
		return nil
	}
	// The library reads the whole object when it has no owners yet, when it converts it, and when
	// kubectl takes over from a client-side apply.
	entries := old.GetManagedFields()
	_, clientSide := old.GetAnnotations()[corev1.LastAppliedConfigAnnotation]
	if len(entries) == 0 || clientSide || slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.APIVersion != t.apiVersion }) {
		return nil
	}
	// A name that appears anywhere among the manager's fields counts, which errs on the safe side.
	appliedBefore := func(name string) bool {
		return slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
			return e.Manager == manager && e.Operation == metav1.ManagedFieldsOperationApply && bytes.Contains(e.FieldsV1.GetRawBytes(), []byte(`"f:`+name+`"`))
		})
	}
	var within func(config map[string]any, ref schema.TypeRef) object.Selection
	within = func(config map[string]any, ref schema.TypeRef) object.Selection {
		atom, _ := t.schema.Resolve(ref)
		if len(config) == 0 || atom.Map == nil || atom.Map.ElementRelationship == schema.Atomic {
			return nil
		}
		return func(name string) (bool, object.Selection) {
			if name == "metadata" {
				return true, nil // the library reads it for its own ends
			}
			value, named := config[name]
			field, _ := atom.FindField(name)
			inner, _ := value.(map[string]any)
			return named || appliedBefore(name), within(inner, field.Type)
		}
	}
	return within(applied.Object, t.root)
}

// ownerless keeps managedFields out of merges and comparisons. They are half of an object, and the
// library discards whatever it works out about them.
type ownerless struct{ managedfields.TypeConverter }

func (c ownerless) ObjectToTyped(o runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	bare := object.Shallow(o.(object.Object))
	bare.SetManagedFields(nil)
	return c.TypeConverter.ObjectToTyped(bare, options...)
}

// noDefaults is given to the library, which would work defaults out from a part of the object.
type noDefaults struct{}

func (noDefaults) Default(runtime.Object) {}
