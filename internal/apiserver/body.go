package apiserver

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"sync"

	"github.com/klauspost/compress/gzip"
	"sigs.k8s.io/yaml"
)

// chunkSize is how much of an answer is gathered before it is sent. An answer of several chunks is
// compressed if the client allows that, which is Kubernetes' threshold too.
const chunkSize = 128 << 10

// body writes an answer, holding no more of it in memory than about a chunk.
type body struct {
	data []byte

	x           *exchange
	code        int
	contentType string
	// rewrite turns the JSON into what was asked for, and so needs all of it at once.
	rewrite func([]byte) ([]byte, error)
	gzip    *gzip.Writer
	packed  bytes.Buffer
}

var (
	bodies  = sync.Pool{New: func() any { return &body{} }}
	zippers = sync.Pool{New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
		return w
	}}
)

func (x *exchange) newBody(code int, contentType string) *body {
	b := bodies.Get().(*body)
	*b = body{data: b.data[:0], x: x, code: code, contentType: contentType}
	return b
}

// newFormattedBody takes protobuf if that was negotiated, and otherwise JSON.
func (x *exchange) newFormattedBody(code int) *body {
	b := x.newBody(code, x.format.contentType())
	if x.format.encoding == asYAML {
		b.rewrite = yaml.JSONToYAML
	} else if x.format.encoding == asJSON && x.pretty() {
		b.rewrite = indent
	}
	return b
}

func indent(data []byte) ([]byte, error) {
	var indented bytes.Buffer
	err := json.Indent(&indented, data, "", "  ")
	return indented.Bytes(), err
}

func (b *body) add(text string) { b.data = append(b.data, text...) }

func (b *body) addJSON(v any) error {
	data, err := json.Marshal(v)
	b.data = append(b.data, data...)
	return err
}

// spill sends what has been gathered, if that is a chunk or more.
func (b *body) spill() error {
	if len(b.data) < chunkSize || b.rewrite != nil {
		return nil
	}
	return b.sendChunk(false)
}

func (b *body) sendChunk(last bool) error {
	x, chunk := b.x, b.data
	b.data = b.data[:0]
	if x.code == 0 {
		if len(chunk) >= chunkSize && x.acceptsGzip() {
			x.Header().Set("Content-Encoding", "gzip")
			x.Header().Add("Vary", "Accept-Encoding")
			b.gzip = zippers.Get().(*gzip.Writer)
			b.gzip.Reset(&b.packed)
		} else if last {
			x.Header()["Content-Length"] = []string{strconv.Itoa(len(chunk))}
		}
		x.begin(b.code, b.contentType)
	}
	if b.gzip == nil {
		return x.send(chunk, false)
	}
	_, _ = b.gzip.Write(chunk) // into memory, which cannot fail
	if last {
		_ = b.gzip.Close()
	} else if b.packed.Len() < chunkSize/4 {
		return nil
	}
	return x.send(b.packed.Next(b.packed.Len()), false)
}

// close sends the rest, unless there has been an error, and releases b.
func (b *body) close(err error) error {
	defer b.release()
	if err == nil && b.rewrite != nil {
		b.data, err = b.rewrite(b.data)
	}
	if err != nil {
		return err
	}
	return b.sendChunk(true)
}

func (b *body) release() {
	if b.gzip != nil {
		zippers.Put(b.gzip)
	}
	if *b = (body{data: b.data}); cap(b.data) <= 2*chunkSize {
		bodies.Put(b)
	}
}

// replyJSON answers with something that is not an API object, and so has no other encoding.
func (x *exchange) replyJSON(v any) error {
	x.format = format{}
	b := x.newFormattedBody(http.StatusOK)
	return b.close(b.addJSON(v))
}

func (x *exchange) replyText(code int, text string) error {
	x.Header().Set("X-Content-Type-Options", "nosniff")
	b := x.newBody(code, "text/plain; charset=utf-8")
	b.add(text)
	return b.close(nil)
}
