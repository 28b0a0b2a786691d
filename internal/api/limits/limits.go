// Package limits refuses input that is small as it arrives, and would be huge or bottomless once read.
package limits

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// MaxDepth is that of Go's JSON, and so of every client's.
	MaxDepth = 10000
	// MaxExpandedBytes is twice what an object may take.
	MaxExpandedBytes = 6 << 20
)

var (
	// ErrTooDeep refuses more nesting than MaxDepth.
	ErrTooDeep  = fmt.Errorf("exceeded max depth of %d", MaxDepth)
	errExpanded = fmt.Errorf("yaml: document contains excessive aliasing: it would take more than %d bytes", MaxExpandedBytes)
)

// CheckYAML bounds what aliases expand to. The parser's own check counts them, however large each is.
func CheckYAML(text []byte) error {
	if !bytes.ContainsRune(text, '&') || !bytes.ContainsRune(text, '*') || json.Valid(text) {
		return nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return err
	}
	_, err := anchors{}.measure(&document)
	return err
}

type extent struct{ bytes, depth int }

// anchors holds those that have been measured, which an alias always follows.
type anchors map[*yaml.Node]extent

func (known anchors) measure(node *yaml.Node) (extent, error) {
	if node.Alias != nil {
		return known[node.Alias], nil // the parser refuses one within its own anchor
	}
	whole := extent{bytes: len(node.Value) + 1}
	for _, child := range node.Content {
		part, err := known.measure(child)
		whole = extent{whole.bytes + part.bytes, max(whole.depth, part.depth+1)}
		switch {
		case err != nil:
			return whole, err
		case whole.bytes > MaxExpandedBytes:
			return whole, errExpanded
		case whole.depth > MaxDepth:
			return whole, ErrTooDeep
		}
	}
	if node.Anchor != "" {
		known[node] = whole
	}
	return whole, nil
}

// CheckProtobuf bounds the nesting of a message whose type contains itself. With no schema at hand,
// it takes for a message whatever reads as one.
func CheckProtobuf(message []byte) error { return descend(message, MaxDepth) }

func descend(message []byte, room int) error {
	if room == 0 {
		return ErrTooDeep
	}
	for len(message) >= 2*room { // each level takes two bytes
		_, kind, n := protowire.ConsumeField(message)
		if n < 0 {
			break
		}
		if kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			inner, _ := protowire.ConsumeBytes(message[tag:])
			if err := descend(inner, room-1); err != nil {
				return err
			}
		}
		message = message[n:]
	}
	return nil
}

// CheckStoredJSON refuses an object that could be written and not read back, alone or in a list.
// The server's own additions, such as managedFields, can take one past the depth that it came with.
func CheckStoredJSON(object []byte) error {
	const listing = 8
	if bytes.Count(object, []byte("{"))+bytes.Count(object, []byte("[")) <= MaxDepth-listing {
		return nil
	}
	if !json.Valid(slices.Concat(bytes.Repeat([]byte("["), listing), object, bytes.Repeat([]byte("]"), listing))) {
		return ErrTooDeep
	}
	return nil
}
