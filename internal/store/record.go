package store

import (
	"hash/maphash"
	"strconv"
	"sync/atomic"
	"weak"

	"github.com/proa-project/proa/internal/object"
)

// Record is one revision of one object. It never changes once it has been published.
type Record struct {
	Object   object.Object
	Key      object.Key
	Revision int64

	terms   []term
	size    int    // of the stored encoding
	sum     uint64 // of the stored encoding
	encoded [formats]atomic.Pointer[weak.Pointer[[]byte]]
}

// Format is an encoding that objects are sent to clients in.
type Format int

// The formats whose encodings a record remembers.
const (
	JSON Format = iota
	Protobuf
	formats
)

func (s *Store) newRecord(o object.Object, data []byte) *Record {
	return &Record{Object: o, Key: object.KeyOf(o), terms: s.termsOf(o), size: len(data), sum: maphash.Bytes(s.seed, data)}
}

func (r *Record) stamp(revision int64) {
	r.Revision = revision
	r.Object.SetResourceVersion(strconv.FormatInt(revision, 10))
}

// Encoded returns the object in a format. The bytes are shared, and remembered until the next
// garbage collection: long enough for all the watchers of a change, at no lasting cost in memory.
func (r *Record) Encoded(f Format, encode func(object.Object) ([]byte, error)) ([]byte, error) {
	if remembered := r.encoded[f].Load(); remembered != nil {
		if data := remembered.Value(); data != nil {
			return *data, nil
		}
	}
	data, err := encode(r.Object)
	if err == nil {
		r.encoded[f].Store(new(weak.Make(&data)))
	}
	return data, err
}
