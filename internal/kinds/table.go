package kinds

import (
	"fmt"
	"strings"
	"time"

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

// orNone is what a table shows for an empty text.
func orNone[S ~string](s S) string {
	if s == "" {
		return "<none>"
	}
	return string(s)
}

// createdAtTable is the table of a kind that has no columns of its own.
func createdAtTable[T object.Object]() Table[T] {
	return Table[T]{NoAge: true, Columns: []Column[T]{
		column("Created At", "date", "When the object was created.", func(o T) any {
			return o.GetCreationTimestamp().UTC().Format(time.RFC3339)
		}),
	}}
}

func boolColumn[T object.Object](name, description string, cell func(T) bool) Column[T] {
	return column(name, "boolean", description, func(o T) any { return cell(o) })
}

// countColumn is an [intColumn] that clients are told holds text.
func countColumn[T object.Object, N integer](name, description string, cell func(T) N) Column[T] {
	c := intColumn(name, description, cell)
	c.Type = "string"
	return c
}

// firstFew joins up to three texts, and counts the rest.
func firstFew(texts []string) string {
	const most = 3
	if len(texts) > most {
		return fmt.Sprintf("%s + %d more...", strings.Join(texts[:most], ","), len(texts)-most)
	}
	return strings.Join(texts, ",")
}

// markedNameColumn is the name of a class, with a mark if it is the default one.
func markedNameColumn[T object.Object](isDefault func(T) bool) Column[T] {
	c := nameColumn[T]()
	c.Cell = func(o T) any {
		if isDefault(o) {
			return o.GetName() + " (default)"
		}
		return o.GetName()
	}
	return c
}

// viewedAs is the table of another version of the same objects.
func viewedAs[T, S object.Object](t Table[S], to func(T) S) Table[T] {
	return Table[T]{NoAge: t.NoAge, NoName: t.NoName, Columns: mapped(t.Columns, func(c Column[S]) Column[T] {
		return Column[T]{c.TableColumnDefinition, func(o T) any { return c.Cell(to(o)) }}
	})}
}
