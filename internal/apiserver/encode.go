package apiserver

import (
	"bytes"
	"encoding/json"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// A stored object is encoded once for each format and shared. The envelopes around it (of a list, a
// watch event or protobuf) are written here, piece by piece, so that it need not be encoded again.

const protobufMagic = "k8s\x00"

// message is a generated API type.
type message interface {
	runtime.Object
	Marshal() ([]byte, error)
}

func marshalProtobuf(o object.Object) ([]byte, error) { return o.(message).Marshal() }

func marshalJSON(o object.Object) ([]byte, error) {
	if custom, ok := o.(*unstructured.Unstructured); ok {
		return json.Marshal(custom.Object)
	}
	return json.Marshal(o)
}

// encoded is an object as JSON, or as a bare protobuf message that is still to be told its type.
type encoded struct {
	metav1.TypeMeta
	data []byte
}

func typeOf(k *kinds.Kind) metav1.TypeMeta {
	return metav1.TypeMeta{Kind: k.Kind, APIVersion: k.Version.String()}
}

// encodeValue is for what is not stored. v has its apiVersion and kind set.
func (f *format) encodeValue(v message) (e encoded, err error) {
	if f.encoding != asProtobuf {
		e.data, err = json.Marshal(v)
		return e, err
	}
	e.APIVersion, e.Kind = v.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	e.data, err = v.Marshal()
	return e, err
}

// encodeItem encodes an object, its metadata or its row, as the format says.
func (f *format) encodeItem(k *kinds.Kind, item api.Item) ([]byte, error) {
	switch {
	case f.view == viewTable:
		return json.Marshal(f.row(k.Row(item.Object), item.Object))
	case f.view != "":
		e, err := f.encodeValue(f.metadataOf(item.Object))
		return e.data, err
	case f.encoding == asProtobuf:
		return item.Encoded(api.Protobuf, marshalProtobuf)
	}
	return item.Encoded(api.JSON, marshalJSON)
}

// encodeAlone encodes an object that is not in a list. A table of it has the given columns.
func (f *format) encodeAlone(k *kinds.Kind, item api.Item, columns []metav1.TableColumnDefinition) (e encoded, err error) {
	if f.view == viewTable {
		return f.encodeTable(k.Row(item.Object), item.Object, columns)
	}
	if f.view != "" {
		e.TypeMeta = metav1.TypeMeta{Kind: viewMetadata, APIVersion: f.viewVersion}
	} else if f.encoding == asProtobuf {
		e.TypeMeta = typeOf(k)
	}
	e.data, err = f.encodeItem(k, item)
	return e, err
}

func (f *format) encodeTable(row metav1.TableRow, o object.Object, columns []metav1.TableColumnDefinition) (e encoded, err error) {
	e.data, err = json.Marshal(&struct {
		metav1.Table
		Rows []tableRow `json:"rows"`
	}{metav1.Table{
		Kind: viewTable, APIVersion: f.viewVersion,
		ResourceVersion:   o.GetResourceVersion(),
		ColumnDefinitions: columns,
	}, []tableRow{f.row(row, o)}})
	return e, err
}

// tableRow is metav1.TableRow without its RawExtension, which would have the object encoded twice.
type tableRow struct {
	Cells      []any                      `json:"cells"`
	Conditions []metav1.TableRowCondition `json:"conditions,omitempty"`
	Object     object.Object              `json:"object"`
}

func (f *format) row(r metav1.TableRow, o object.Object) tableRow {
	row := tableRow{Cells: r.Cells, Conditions: r.Conditions}
	if f.include == metav1.IncludeObject {
		row.Object = o
	} else if f.include != metav1.IncludeNone {
		row.Object = f.metadataOf(o)
	}
	return row
}

func (f *format) metadataOf(o object.Object) *metav1.PartialObjectMetadata {
	partial := *meta.AsPartialObjectMetadata(o)
	partial.TypeMeta = metav1.TypeMeta{Kind: viewMetadata, APIVersion: f.viewVersion}
	return &partial
}

// fieldSize and addField are for a protobuf field whose number is under 16 and whose value has a length.
func fieldSize(length int) int { return 1 + protowire.SizeBytes(length) }

func (b *body) addField(number protowire.Number, length int) {
	b.data = protowire.AppendVarint(protowire.AppendTag(b.data, number, protowire.BytesType), uint64(length))
}

func (b *body) addTextField(number protowire.Number, text string) {
	b.addField(number, len(text))
	b.add(text)
}

func typeSize(t metav1.TypeMeta) int { return fieldSize(len(t.APIVersion)) + fieldSize(len(t.Kind)) }

func envelopeSize(t metav1.TypeMeta, length int) int {
	return len(protobufMagic) + fieldSize(typeSize(t)) + fieldSize(length)
}

// addEnvelope writes a runtime.Unknown up to the message that it holds.
func (b *body) addEnvelope(t metav1.TypeMeta, length int) {
	b.add(protobufMagic)
	b.addField(1, typeSize(t))
	b.addTextField(1, t.APIVersion)
	b.addTextField(2, t.Kind)
	b.addField(2, length)
}

func (b *body) addEncoded(as encoding, e encoded) {
	if as == asProtobuf {
		b.addEnvelope(e.TypeMeta, len(e.data))
		b.data = append(b.data, e.data...)
	} else {
		b.data = append(append(b.data, e.data...), '\n')
	}
}

func (x *exchange) reply(code int, e encoded) error {
	b := x.newFormattedBody(code)
	b.addEncoded(x.format.encoding, e)
	return b.close(nil)
}

func (x *exchange) replyValue(code int, v message) error {
	x.audit.Answered(v)
	e, err := x.format.encodeValue(v)
	if err != nil {
		return err
	}
	return x.reply(code, e)
}

func (x *exchange) replyItem(code int, k *kinds.Kind, item api.Item) error {
	x.audit.Answered(item.Object)
	e, err := x.format.encodeAlone(k, item, k.Columns)
	if err != nil {
		return err
	}
	return x.reply(code, e)
}

func (x *exchange) replyList(k *kinds.Kind, list *api.List) error {
	x.auditList(k, list)
	t := metav1.TypeMeta{Kind: k.ListKind, APIVersion: k.Version.String()}
	if x.format.view != "" {
		t = metav1.TypeMeta{Kind: x.format.view, APIVersion: x.format.viewVersion}
	}
	b := x.newFormattedBody(http.StatusOK)
	if x.format.encoding == asProtobuf {
		return b.close(b.addProtobufList(&x.format, k, t, list))
	}
	return b.close(b.addJSONList(&x.format, k, t, list))
}

func (b *body) addJSONList(f *format, k *kinds.Kind, t metav1.TypeMeta, list *api.List) error {
	head := struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta                `json:"metadata"`
		Columns  []metav1.TableColumnDefinition `json:"columnDefinitions,omitempty"`
	}{TypeMeta: t, Metadata: list.Meta}
	opening := `,"items":[`
	if f.view == viewTable {
		head.Columns, opening = k.Columns, `,"rows":[`
	}
	if err := b.addJSON(&head); err != nil {
		return err
	}
	b.data = b.data[:len(b.data)-len("}")]
	b.add(opening)

	// In a list, a built-in object does not repeat its type. A custom one does, with its keys in order.
	ownType := []byte(`{"kind":"` + k.Kind + `","apiVersion":"` + k.Version.String() + `",`)
	for i, item := range list.Items {
		data, err := f.encodeItem(k, item)
		if err != nil {
			return err
		}
		if i > 0 {
			b.add(",")
		}
		if rest, ok := bytes.CutPrefix(data, ownType); ok {
			b.add("{")
			data = rest
		}
		b.data = append(b.data, data...)
		if err := b.spill(); err != nil {
			return err
		}
	}
	b.add("]}\n")
	return nil
}

// addProtobufList relies on every list having its metadata in field 1 and its items in field 2.
func (b *body) addProtobufList(f *format, k *kinds.Kind, t metav1.TypeMeta, list *api.List) error {
	metadata, err := list.Meta.Marshal()
	if err != nil {
		return err
	}
	items, size := make([][]byte, len(list.Items)), fieldSize(len(metadata))
	for i, item := range list.Items {
		if items[i], err = f.encodeItem(k, item); err != nil {
			return err
		}
		size += fieldSize(len(items[i]))
	}
	b.addEnvelope(t, size)
	b.addTextField(1, string(metadata))
	for _, data := range items {
		b.addField(2, len(data))
		b.data = append(b.data, data...)
		if err := b.spill(); err != nil {
			return err
		}
	}
	return nil
}
