package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// report counts the answers, and groups their differences by cause.
type report struct {
	words   bool
	tallies []*tally
	causes  map[string]*cause
}

type tally struct {
	resource                string
	total, agreed, accepted int
}

type cause struct {
	difference
	count     int
	resources []string
	example   exchange // the shortest
}

// add records one comparison, and reports whether the answers agree.
func (r *report) add(resource string, found []difference, x exchange) bool {
	if len(r.tallies) == 0 || r.tallies[len(r.tallies)-1].resource != resource {
		r.tallies = append(r.tallies, &tally{resource: resource})
	}
	t, agreed := r.tallies[len(r.tallies)-1], true
	for _, d := range found {
		if agreed = agreed && d.severity == wording; d.severity == wording && !r.words {
			continue
		}
		key := d.severity.String() + d.cause
		if d.severity == stores && strings.HasPrefix(d.cause, "metadata.") {
			key += resource // every kind has these fields, and its own reasons
		}
		c := r.causes[key]
		if c == nil {
			c = &cause{difference: d, example: x}
			r.causes[key] = c
		}
		if c.count++; len(x.Request.Body)+len(x.Stored) < len(c.example.Request.Body)+len(c.example.Stored) {
			c.difference, c.example = d, x
		}
		if !slices.Contains(c.resources, resource) {
			c.resources = append(c.resources, resource)
		}
	}
	if t.total++; agreed {
		t.agreed++
	}
	if x.Upstream.ok() {
		t.accepted++
	}
	return agreed
}

func (r *report) print(w io.Writer, o options) error {
	causes := slices.SortedFunc(maps.Values(r.causes), func(a, b *cause) int {
		return cmp.Or(cmp.Compare(a.severity, b.severity), cmp.Compare(b.count, a.count), cmp.Compare(a.cause, b.cause))
	})
	var text strings.Builder
	for i, c := range causes[:min(len(causes), o.show)] {
		x := c.example
		path, _, _ := strings.Cut(x.Request.Path, "?")
		fmt.Fprintf(&text, "%d. %s ×%d %s (%s)\n   %.600s\n", i+1, c.severity, c.count, c.cause,
			strings.Join(c.resources[:min(len(c.resources), 3)], " "), strings.ReplaceAll(c.detail, "\n", " "))
		if path != "" {
			fmt.Fprintf(&text, "   %s %.30s: %.200s\n", x.Request.Method, filepath.Base(path), x.Edit)
		}
	}
	var all tally
	for _, t := range r.tallies {
		all.total, all.agreed, all.accepted = all.total+t.total, all.agreed+t.agreed, all.accepted+t.accepted
		if t.agreed < t.total || t.accepted < t.total/10 && t.resource != "discovery" {
			fmt.Fprintf(&text, "%s: %d of %d differ (%d accepted); ", t.resource, t.total-t.agreed, t.total, t.accepted)
		}
	}
	fmt.Fprintf(&text, "\nseed %d: %d of %d answers agree (%.2f%%), upstream accepted %d; %d causes\n",
		o.seed, all.agreed, all.total, 100*float64(all.agreed)/float64(all.total), all.accepted, len(causes))
	if _, err := io.WriteString(w, text.String()); err != nil || o.out == "" {
		return err
	}
	return writeExamples(o.out, causes)
}

// writeExamples numbers the files as the causes are printed.
func writeExamples(folder string, causes []*cause) error {
	if err := os.MkdirAll(folder, 0o750); err != nil {
		return err
	}
	for i, c := range causes {
		x := c.example
		side := func(a answer) tree { return tree{"code": a.Code, "warnings": a.Warnings, "body": decode(a.Body)} }
		text, err := json.MarshalIndent(tree{
			"cause": c.cause, "edit": x.Edit, "stored": decode(x.Stored), "upstream": side(x.Upstream), "proa": side(x.Proa),
			"request": tree{"method": x.Request.Method, "path": x.Request.Path, "type": x.Request.ContentType, "body": decode(x.Request.Body)},
		}, "", " ")
		if err == nil {
			err = os.WriteFile(filepath.Join(folder, fmt.Sprintf("%d.json", i+1)), text, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
