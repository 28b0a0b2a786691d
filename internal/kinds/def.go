package kinds

import (
	"context"
	"reflect"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/object"
)

// Def declares a built-in kind whose objects have type T. Only Names is required. A field that is
// not explained here is the typed form of the one in [Kind]. old is nil on a create.
type Def[T object.Object] struct {
	Names
	Traits

	// ValidName checks metadata.name, which is a DNS subdomain if it is nil.
	ValidName apivalidation.ValidateNameFunc
	// AnyFinalizer allows finalizers whose names have no domain.
	AnyFinalizer bool
	Default      func(T)
	Malformed    func(T) error
	// Prepare runs once status has been emptied (on a create) or put back (on an update).
	Prepare func(o, old T)
	// Validate need not check metadata.
	Validate func(c Check, o, old T)
	// Resets replaces the usual [Rules.Resets], which is the status if there is one.
	Resets [][]string
	Stamp  func(o T, by user.Info)
	// Generation reports whether an update raises metadata.generation. Without it there is none.
	Generation func(o, old T) bool

	// Status serves /status, and keeps other writes from changing the Status field.
	// Its Prepare runs once every field but metadata and status has been put back.
	Status *Sub[T]
	// CreatesWithStatus keeps the status that a new object comes with.
	CreatesWithStatus bool
	Subresources      map[string]Sub[T]
	Scale             *Scaler[T]

	GracePeriod   func(o T, requested *int64) int64
	BeginDeletion func(T)
	Held          func(T) bool

	Fields Fields[T]
	Table  Table[T]

	Storage *Storage
}

// Sub is the typed form of a subresource's [Rules]. Validate need not check metadata.
type Sub[T object.Object] struct {
	Prepare  func(o, old T)
	Validate func(c Check, o, old T)
	Resets   [][]string
}

// Fields maps field selectors to their values.
type Fields[T object.Object] map[string]func(T) string

// Build returns the untyped form, which the API serves.
func (d Def[T]) Build() *Kind {
	goType := reflect.TypeFor[T]().Elem()
	k := &Kind{Names: d.Names, Traits: d.Traits, Storage: d.Storage, Subresources: map[string]*Rules{}}
	k.Kind = goType.Name()
	k.Singular, k.ListKind = strings.ToLower(k.Kind), k.Kind+"List"
	k.New = func() object.Object { return reflect.New(goType).Interface().(T) }
	k.Default = func(o object.Object) {
		if d.Default != nil {
			d.Default(o.(T))
		}
	}

	main := Sub[T]{Prepare: d.prepare, Validate: d.Validate}
	if d.Status != nil {
		main.Resets = [][]string{{"status"}}
		k.Subresources["status"] = d.rules(d.statusRules())
	}
	if d.Resets != nil {
		main.Resets = d.Resets
	}
	k.Rules = *d.rules(main)
	for name, sub := range d.Subresources {
		k.Subresources[name] = d.rules(sub)
	}
	if d.Scale != nil {
		k.Scale = &Scaler[object.Object]{
			Get: func(o object.Object) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus, error) {
				return d.Scale.Get(o.(T))
			},
			Set:  func(o object.Object, replicas int32) error { return d.Scale.Set(o.(T), replicas) },
			Path: d.Scale.Path,
		}
	}

	if d.Stamp != nil {
		k.Stamp = func(o object.Object, by user.Info) { d.Stamp(o.(T), by) }
	}
	if d.GracePeriod != nil {
		k.GracePeriod = func(o object.Object, requested *int64) int64 { return d.GracePeriod(o.(T), requested) }
	}
	if d.BeginDeletion != nil {
		k.BeginDeletion = func(o object.Object) { d.BeginDeletion(o.(T)) }
	}
	k.Held, k.Malformed = untyped(d.Held), untyped(d.Malformed)
	k.Fields = make(map[string]func(object.Object) string, len(d.Fields))
	for name, value := range d.Fields {
		k.Fields[name] = untyped(value)
	}
	k.Columns, k.Row = d.Table.build()
	return k
}

func untyped[T object.Object, R any](f func(T) R) func(object.Object) R {
	if f == nil {
		return nil
	}
	return func(o object.Object) R { return f(o.(T)) }
}

func (d *Def[T]) rules(sub Sub[T]) *Rules {
	validName := d.ValidName
	if validName == nil {
		validName = apivalidation.NameIsDNSSubdomain
	}
	return &Rules{
		Resets: sub.Resets,
		Prepare: func(o, old object.Object) {
			if sub.Prepare != nil {
				typedOld, _ := old.(T)
				sub.Prepare(o.(T), typedOld)
			}
		},
		Validate: func(c Check, o, old object.Object) {
			if d.Verbs == nil {
				CheckMetadata(c, o, old, d.Namespaced, validName)
			}
			if d.Verbs == nil && !d.AnyFinalizer {
				for i, name := range o.GetFinalizers() {
					checkFinalizerIsQualified(c.At("metadata", "finalizers").Index(i), name)
				}
			}
			c.sameGeneration = old != nil && d.Generation != nil && o.GetGeneration() == old.GetGeneration()
			if sub.Validate != nil {
				typedOld, _ := old.(T)
				sub.Validate(c, o.(T), typedOld)
			}
		},
	}
}

func (d *Def[T]) prepare(o, old T) {
	creating := reflect.ValueOf(old).IsNil()
	switch {
	case d.Status == nil:
	case !creating:
		fieldOf(o, "Status").Set(fieldOf(old, "Status"))
	case !d.CreatesWithStatus:
		fieldOf(o, "Status").SetZero()
	}
	if creating && d.Generation != nil {
		o.SetGeneration(1)
	}
	if d.Prepare != nil {
		d.Prepare(o, old)
	}
	if !creating && d.Generation != nil && d.Generation(o, old) {
		o.SetGeneration(old.GetGeneration() + 1)
	}
}

func (d *Def[T]) statusRules() Sub[T] {
	sub := *d.Status
	if sub.Resets == nil {
		sub.Resets = [][]string{{"spec"}}
	}
	sub.Prepare = func(o, old T) {
		to, from := reflect.ValueOf(o).Elem(), reflect.ValueOf(old).Elem()
		for i := range to.NumField() {
			if f := to.Type().Field(i); !f.Anonymous && f.Name != "Status" {
				to.Field(i).Set(from.Field(i))
			}
		}
		if d.Status.Prepare != nil {
			d.Status.Prepare(o, old)
		}
	}
	return sub
}

func fieldOf(o object.Object, name string) reflect.Value {
	return reflect.ValueOf(o).Elem().FieldByName(name)
}

// specChanged is the usual [Def.Generation].
func specChanged[T object.Object](o, old T) bool {
	return !same(fieldOf(o, "Spec").Addr().Interface(), fieldOf(old, "Spec").Addr().Interface())
}

// keepMetadata undoes what a write to a status may not change, in the kinds that guard it.
func keepMetadata[T object.Object](o, old T) { metav1.ResetObjectMetaForStatus(o, old) }

// guardedStatus is a status whose writers cannot touch labels, annotations, finalizers or owners.
func guardedStatus[T object.Object](validate func(c Check, o, old T)) *Sub[T] {
	return &Sub[T]{Prepare: keepMetadata[T], Validate: validate, Resets: [][]string{{"metadata"}, {"spec"}}}
}

// converted declares a version whose objects, of type T, are kept as those of another, of type S.
func converted[T, S object.Object](served, stored Names, to func(T) S, from func(S) T) *Storage {
	kind := reflect.TypeFor[T]().Elem().Name()
	return &Storage{
		Resource: stored.Resource().GroupResource(),
		To: func(_ context.Context, o object.Object) (object.Object, error) {
			result := to(o.(T))
			result.GetObjectKind().SetGroupVersionKind(stored.Version.WithKind(kind))
			return result, nil
		},
		From: func(_ context.Context, o object.Object) (object.Object, error) {
			result := from(o.(S))
			result.GetObjectKind().SetGroupVersionKind(served.Version.WithKind(kind))
			return result, nil
		},
	}
}

func extensionCategories() []string { return []string{"api-extensions"} }
