package kinds

import (
	"k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/object"
)

// Table declares what `kubectl get` shows. Name comes first by itself. Age comes after the last
// column that is not wide, unless Age says otherwise.
type Table[T object.Object] struct {
	Columns []Column[T]
	// NoAge is for a table that places [ageColumn] itself, or has none. NoName is its twin.
	NoAge, NoName bool
	Conditions    func(T) []metav1.TableRowCondition
}

// Column is one column of a table. A cell is a string, an int64 or a bool.
type Column[T object.Object] struct {
	metav1.TableColumnDefinition
	Cell func(T) any
}

func column[T object.Object](name, typ, description string, cell func(T) any) Column[T] {
	return Column[T]{metav1.TableColumnDefinition{Name: name, Type: typ, Description: description}, cell}
}

func textColumn[T object.Object, S ~string](name, description string, cell func(T) S) Column[T] {
	return column(name, "string", description, func(o T) any { return string(cell(o)) })
}

func intColumn[T object.Object, N ~int | ~int32 | ~int64](name, description string, cell func(T) N) Column[T] {
	return column(name, "integer", description, func(o T) any { return int64(cell(o)) })
}

// wide marks a column that only `-o wide` shows.
func (c Column[T]) wide() Column[T] {
	c.Priority = 1
	return c
}

func nameColumn[T object.Object]() Column[T] {
	c := textColumn("Name", "The object's name.", func(o T) string { return o.GetName() })
	c.Format = "name"
	return c
}

func ageColumn[T object.Object]() Column[T] {
	return textColumn("Age", "The time since the object was created.", func(o T) string {
		return table.ConvertToHumanReadableDateType(o.GetCreationTimestamp())
	})
}

func (t Table[T]) build() ([]metav1.TableColumnDefinition, func(object.Object) metav1.TableRow) {
	var columns []Column[T]
	if !t.NoName {
		columns = append(columns, nameColumn[T]())
	}
	narrow := len(t.Columns)
	for narrow > 0 && t.Columns[narrow-1].Priority > 0 {
		narrow--
	}
	columns = append(columns, t.Columns[:narrow]...)
	if !t.NoAge {
		columns = append(columns, ageColumn[T]())
	}
	columns = append(columns, t.Columns[narrow:]...)

	definitions := make([]metav1.TableColumnDefinition, len(columns))
	for i, c := range columns {
		definitions[i] = c.TableColumnDefinition
	}
	return definitions, func(o object.Object) metav1.TableRow {
		row := metav1.TableRow{Cells: make([]any, len(columns))}
		for i, c := range columns {
			row.Cells[i] = c.Cell(o.(T))
		}
		if t.Conditions != nil {
			row.Conditions = t.Conditions(o.(T))
		}
		return row
	}
}
