package crd

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// fieldsOf splits a path such as .spec.replicas.
func fieldsOf(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }

func (v *version) scale() *extensionsv1.CustomResourceSubresourceScale {
	if v.Subresources == nil {
		return nil
	}
	return v.Subresources.Scale
}

func (v *version) scaler() *kinds.Scaler[object.Object] {
	paths := v.scale()
	if paths == nil {
		return nil
	}
	wanted := fieldsOf(paths.SpecReplicasPath)
	return &kinds.Scaler[object.Object]{
		Path: wanted,
		Set: func(o object.Object, replicas int32) error {
			return unstructured.SetNestedField(contentOf(o), int64(replicas), wanted...)
		},
		Get: func(o object.Object) (spec autoscalingv1.ScaleSpec, status autoscalingv1.ScaleStatus, err error) {
			want, found, wantErr := unstructured.NestedInt64(contentOf(o), wanted...)
			have, _, haveErr := unstructured.NestedInt64(contentOf(o), fieldsOf(paths.StatusReplicasPath)...)
			spec.Replicas, status.Replicas = int32(want), int32(have) //nolint:gosec // validation bounds both
			if paths.LabelSelectorPath != nil {
				status.Selector, _, err = unstructured.NestedString(contentOf(o), fieldsOf(*paths.LabelSelectorPath)...)
			}
			if err = errors.Join(err, wantErr, haveErr); err == nil && !found {
				err = fmt.Errorf("the spec replicas field %q %w", paths.SpecReplicasPath, kinds.ErrNoReplicas)
			}
			return spec, status, err
		},
	}
}

// finder returns what reads the first value at a JSONPath, or nil.
func finder(path string) func(object.Object) any {
	// A parsed path keeps state while it runs.
	parsed := sync.Pool{New: func() any {
		p := jsonpath.New(path).AllowMissingKeys(true)
		if p.Parse("{"+path+"}") != nil {
			return nil
		}
		return p
	}}
	return func(o object.Object) any {
		p, ok := parsed.Get().(*jsonpath.JSONPath)
		if !ok {
			return nil
		}
		defer parsed.Put(p)
		results, err := p.FindResults(contentOf(o))
		if err != nil || len(results) == 0 || len(results[0]) == 0 {
			return nil
		}
		return results[0][0].Interface()
	}
}

func (v *version) table() ([]metav1.TableColumnDefinition, func(object.Object) metav1.TableRow) {
	declared := v.AdditionalPrinterColumns
	if len(declared) == 0 {
		declared = []extensionsv1.CustomResourceColumnDefinition{
			{Name: "Age", Type: "date", Description: "The time since the object was created.", JSONPath: ".metadata.creationTimestamp"},
		}
	}
	columns := []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name", Description: "The object's name."}}
	var finders []func(object.Object) any
	for _, c := range declared {
		description := cmp.Or(c.Description, "Custom resource definition column (in JSONPath format): "+c.JSONPath)
		columns = append(columns, metav1.TableColumnDefinition{Name: c.Name, Type: c.Type, Format: c.Format, Description: description, Priority: c.Priority})
		finders = append(finders, finder(c.JSONPath))
	}
	return columns, func(o object.Object) metav1.TableRow {
		cells := append(make([]any, 0, len(columns)), o.GetName())
		for i, find := range finders {
			cells = append(cells, cell(declared[i].Type, find(o)))
		}
		return metav1.TableRow{Cells: cells}
	}
}

// cell gives a value the type of its column, or is nil if it has another.
func cell(columnType string, value any) any {
	switch value := value.(type) {
	case nil:
		return nil
	case string:
		if columnType == "date" {
			var at metav1.Time
			if at.UnmarshalQueryParameter(value) != nil {
				return "<invalid>"
			}
			return table.ConvertToHumanReadableDateType(at)
		}
	case bool:
		if columnType == "boolean" {
			return value
		}
	case int64:
		if columnType == "integer" || columnType == "number" {
			return value
		}
	case float64:
		switch columnType {
		case "integer":
			return int64(value)
		case "number":
			return value
		}
	}
	var text strings.Builder
	if columnType != "string" || jsonpath.New("").PrintResults(&text, []reflect.Value{reflect.ValueOf(value)}) != nil {
		return nil
	}
	return text.String()
}
