package crd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubeversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/utils/lru"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// family is the versions of one custom kind, as one generation of its definition declares them.
type family struct {
	definition *definition
	// since is the definition's revision. Objects written after it already fit its schemas.
	since    int64
	versions map[string]*version // by apiVersion, served or not
	storage  *version
	served   []*kinds.Kind // the storage version first

	// webhook and converted are nil unless a webhook converts between the versions.
	webhook   func() (runtime.ObjectConvertor, error)
	converted *lru.Cache // conversionKey → *unstructured.Unstructured
}

// version is one version of a custom kind.
type version struct {
	*extensionsv1.CustomResourceDefinitionVersion
	family     *family
	apiVersion string
	kind       *kinds.Kind
	shape      func() (*shape, error)
	checks     func() (*checks, error)
}

func newFamily(d *definition, webhooks func() (*conversion.CRConverterFactory, error)) *family {
	f := &family{definition: d, since: revisionOf(d), versions: map[string]*version{}}
	if d.Spec.Conversion.Strategy == extensionsv1.WebhookConverter {
		f.converted = lru.New(rememberedConversions)
		f.webhook = sync.OnceValues(func() (runtime.ObjectConvertor, error) {
			factory, err := webhooks()
			if err != nil {
				return nil, err
			}
			copying, _, err := factory.NewConverter(d)
			return copying, err
		})
	}
	types := sync.OnceValues(f.ownershipTypes)
	for i := range d.Spec.Versions {
		v := &version{CustomResourceDefinitionVersion: &d.Spec.Versions[i], family: f}
		v.apiVersion = d.Spec.Group + "/" + v.Name
		v.shape, v.checks = sync.OnceValues(v.compileShape), sync.OnceValues(v.compileChecks)
		v.kind = v.declare()
		v.kind.Custom = &kinds.Custom{Definition: d, Prune: v.prune, Types: types, Convert: f.convertOne}
		f.versions[v.apiVersion] = v
		if v.Storage {
			f.storage = v
		}
		if v.Served && v.Storage {
			f.served = slices.Insert(f.served, 0, v.kind)
		} else if v.Served {
			f.served = append(f.served, v.kind)
		}
	}
	return f
}

func revisionOf(o object.Object) int64 {
	revision, _ := strconv.ParseInt(o.GetResourceVersion(), 10, 64) // 0 for an object that is not stored
	return revision
}

func (v *version) declare() *kinds.Kind {
	d := v.family.definition
	names := &d.Status.AcceptedNames
	k := &kinds.Kind{
		Version: schema.GroupVersion{Group: d.Spec.Group, Version: v.Name},
		Kind:    names.Kind, ListKind: names.ListKind, Plural: d.Spec.Names.Plural, Singular: names.Singular,
		Short: names.ShortNames, Categories: names.Categories,
		Namespaced:           d.Spec.Scope == extensionsv1.NamespaceScoped,
		NeedsResourceVersion: true, Deprecation: v.deprecation(),
		Prepare: v.prepare, Validate: v.validate,
		New:     func() object.Object { return &unstructured.Unstructured{Object: map[string]any{}} },
		Default: v.applyDefaults,
		Scale:   v.scaler(),
		Fields:  map[string]func(object.Object) string{},
		Storage: &kinds.Storage{Resource: resourceOf(d), To: v.toStored, From: v.fromStored, FromAll: v.allFromStored},
	}
	k.Columns, k.Row = v.table()
	if v.hasStatus() {
		k.Resets = [][]string{{"status"}}
		k.Subresources = map[string]*kinds.Rules{
			"status": {Prepare: prepareStatus, Validate: v.validateStatus, Resets: [][]string{{"metadata"}, {"spec"}}},
		}
	}
	for _, selectable := range v.SelectableFields {
		find := finder(selectable.JSONPath)
		k.Fields[strings.TrimPrefix(selectable.JSONPath, ".")] = func(o object.Object) string {
			return fmt.Sprint(cmp.Or(find(o), ""))
		}
	}
	return k
}

func resourceOf(d *definition) schema.GroupResource {
	return schema.GroupResource{Group: d.Spec.Group, Resource: d.Spec.Names.Plural}
}

func (v *version) hasStatus() bool { return v.Subresources != nil && v.Subresources.Status != nil }

// deprecation is the warning that a version is served with, which points to the newest better one.
func (v *version) deprecation() string {
	if !v.Deprecated {
		return ""
	}
	if v.DeprecationWarning != nil {
		return *v.DeprecationWarning
	}
	spec, best := &v.family.definition.Spec, v.Name
	for _, other := range spec.Versions {
		if other.Served && !other.Deprecated && kubeversion.CompareKubeAwareVersionStrings(other.Name, best) > 0 {
			best = other.Name
		}
	}
	text := fmt.Sprintf("%s %s is deprecated", v.apiVersion, spec.Names.Kind)
	if best != v.Name {
		text += fmt.Sprintf("; use %s/%s %s", spec.Group, best, spec.Names.Kind)
	}
	return text
}

func contentOf(o object.Object) map[string]any { return o.(*unstructured.Unstructured).Object }
