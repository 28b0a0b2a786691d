package apiserver

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/proa-project/proa/internal/apiserver/openapi"
)

// documents keeps the OpenAPI documents that have been asked for, compressed.
type documents struct {
	mu     sync.Mutex // held while one is written, which takes tens of megabytes
	byName sync.Map   // documentName → *document
}

type documentName struct {
	path     string
	protobuf bool
}

type document struct {
	fingerprint string
	packed      []byte
}

// source is how a document is written.
type source struct {
	path, version, fingerprint string
	json                       func(context.Context) ([]byte, error)
}

func (d *documents) get(ctx context.Context, from source, protobuf bool) ([]byte, error) {
	name := documentName{from.path, protobuf}
	kept := func() []byte {
		if known, ok := d.byName.Load(name); ok && known.(*document).fingerprint == from.fingerprint {
			return known.(*document).packed
		}
		return nil
	}
	if packed := kept(); packed != nil {
		return packed, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if packed := kept(); packed != nil {
		return packed, nil
	}
	data, err := from.json(ctx)
	if err == nil && protobuf {
		if from.version == "v2" {
			data, err = handler.ToProtoBinary(data)
		} else {
			data, err = handler3.ToV3ProtoBinary(data)
		}
	}
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data) // into memory, which cannot fail
	_ = w.Close()
	d.byName.Store(name, &document{from.fingerprint, packed.Bytes()})
	return packed.Bytes(), nil
}

// forget drops the documents of groups that are no longer served.
func (d *documents) forget(c *catalog) {
	for name := range d.byName.Range {
		if path := name.(documentName).path; path != "" && c.at(path) == nil {
			d.byName.Delete(name)
		}
	}
}

// serveOpenAPI serves what lies beneath /openapi.
func (x *exchange) serveOpenAPI(rest string) error {
	c := x.currentCatalog()
	switch rest {
	case "v2":
		return x.serveDocument(x.sourceOfV2(c))
	case "v3":
		index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
		for _, v := range c.versions {
			if from, ok := x.sourceOfV3(v); ok {
				index.Paths[from.path] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: from.url()}
			}
		}
		return x.replyJSON(&index)
	}
	path, ok := strings.CutPrefix(rest, "v3/")
	v := c.at(path)
	if !ok || v == nil {
		return errNoPage
	}
	from, ok := x.sourceOfV3(v)
	switch hash := x.query().Get("hash"); {
	case !ok:
		return errNoPage
	case hash == from.fingerprint:
		x.Header().Set("Cache-Control", "public, immutable, max-age=31536000")
	case hash != "":
		http.Redirect(x, x.r, from.url(), http.StatusFound) // not for good, as the old document may come back
		return nil
	}
	return x.serveDocument(from)
}

func (s source) url() string { return "/openapi/v3/" + s.path + "?hash=" + s.fingerprint }

func (s *Server) sourceOfV2(c *catalog) source {
	var groups []openapi.Group
	var release strings.Builder
	release.WriteString(s.gitVersion())
	for _, v := range c.versions {
		if groups = append(groups, v.Group); v.remote != nil {
			release.WriteString(v.remote.Fingerprint)
		}
	}
	return source{version: "v2", fingerprint: openapi.Fingerprint(release.String(), groups...), json: func(ctx context.Context) ([]byte, error) {
		document, err := openapi.V2(s.gitVersion(), groups)
		if err != nil {
			return nil, err
		}
		for _, v := range c.versions {
			if v.remote == nil {
				continue
			}
			if err := v.remote.AddOpenAPIV2(ctx, document); err != nil {
				s.config.Log.Warn("left an extension out of the OpenAPI document", "api", v.GroupVersion, "error", err)
			}
		}
		return document.MarshalJSON()
	}}
}

func (s *Server) sourceOfV3(v *servedVersion) (source, bool) {
	if v.remote != nil {
		return source{v.Path(), "v3", v.remote.Fingerprint, v.remote.OpenAPIV3}, v.remote.HasOpenAPIV3
	}
	return source{v.Path(), "v3", openapi.Fingerprint(s.gitVersion(), v.Group), func(context.Context) ([]byte, error) {
		document, err := openapi.V3(s.gitVersion(), v.Group)
		if err != nil {
			return nil, err
		}
		return document.MarshalJSON()
	}}, v.Resources != nil
}

// documentType chooses between JSON and protobuf, whose name used to be spelled with an @.
func (x *exchange) documentType(version string) (string, error) {
	protobuf := "application/com.github.proto-openapi.spec." + version + ".v1.0+protobuf"
	accept := strings.ReplaceAll(x.header("Accept"), "@v1.0", ".v1.0")
	if accept == "" {
		return runtime.ContentTypeJSON, nil
	}
	if chosen := goautoneg.Negotiate(accept, []string{runtime.ContentTypeJSON, protobuf}); chosen != "" {
		return chosen, nil
	}
	return "", notAcceptable("only the following media types are accepted: application/json, " + protobuf)
}

func (x *exchange) serveDocument(from source) error {
	contentType, err := x.documentType(from.version)
	if err != nil {
		return err
	}
	protobuf := contentType != runtime.ContentTypeJSON
	if x.unchanged(from.fingerprint + map[bool]string{true: "-protobuf"}[protobuf]) {
		return nil
	}
	data, err := x.documents.get(context.WithoutCancel(x.r.Context()), from, protobuf)
	if err == nil && !x.acceptsGzip() {
		data, err = unpack(data)
	} else if err == nil {
		x.Header().Set("Content-Encoding", "gzip")
	}
	if err != nil {
		x.Header().Del("Etag")
		x.Header().Del("Cache-Control")
		return err
	}
	x.Header().Add("Vary", "Accept-Encoding")
	x.Header().Set("Content-Length", strconv.Itoa(len(data)))
	x.begin(http.StatusOK, contentType)
	return x.send(data, false)
}

func unpack(packed []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}
