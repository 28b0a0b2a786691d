package main

import (
	"net/http"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/types"
)

const asTable = "application/json;as=Table;v=v1;g=meta.k8s.io"

// life follows one object that both servers have stored, for as long as they agree about it.
type life struct {
	*game
	name, path string
	manifest   tree
	// stored is upstream's copy, and forProa turns the values that upstream chose in it into Proa's.
	stored  string
	forProa *strings.Replacer
}

func (g *game) live(o tree, steps int) {
	name := nameOf(o)
	if name == "" || !slices.Contains(g.resource.Verbs, "update") {
		return
	}
	l := &life{game: g, name: name, manifest: clone(o), forProa: strings.NewReplacer()}
	path := g.place(l.manifest)
	l.path = path + "/" + name
	create := request{Method: http.MethodPost, Path: path, Body: encode(l.manifest)}
	if g.chance(0.25) {
		create = request{Method: http.MethodPatch, Path: l.path + "?fieldManager=applier", ContentType: string(types.ApplyYAMLPatchType), Body: create.Body}
	}
	if get := (request{Method: http.MethodGet, Path: l.path}); g.both.upstream.do(get).ok() {
		return // one of upstream's own, or a fixture
	}
	defer l.remove()
	if x, alive := l.send(create, "create"); !alive || !x.Upstream.ok() {
		return
	}
	for range steps {
		if !l.step() {
			return
		}
	}
	if !l.table() {
		return
	}
	options := pick(g.Rand, []string{`{}`, `{}`, `{"gracePeriodSeconds":0}`, `{"gracePeriodSeconds":5}`, `{"propagationPolicy":"Orphan"}`, `{"propagationPolicy":"Foreground"}`})
	if _, alive := l.send(request{Method: http.MethodDelete, Path: l.path, Body: options}, "delete "+options); alive && l.step() && l.step() {
		l.table()
	}
}

// send compares a write, and reports whether the object is still there and the same on both sides.
func (l *life) send(r request, edit string) (x exchange, alive bool) {
	translated := r
	translated.Body = l.forProa.Replace(r.Body)
	x, agreed := l.exchange(exchange{Edit: edit, Stored: l.stored, Request: r}, translated)
	if !agreed || !x.Upstream.ok() {
		return x, agreed && x.Upstream.Code != http.StatusNotFound
	}
	now := x
	now.Request = request{Method: http.MethodGet, Path: l.path}
	if l.resource.reconciled() {
		now.Upstream, now.Proa = l.both.settle(l.path)
	} else if r.Method == http.MethodDelete || decode(x.Upstream.Body)["kind"] != l.resource.Kind {
		now.Upstream, now.Proa = l.both.do(now.Request, now.Request)
	}
	if now.Upstream.Body != x.Upstream.Body || now.Proa.Body != x.Proa.Body {
		if now.Edit = "after " + edit; !l.report.add(l.resource.id(), compare(now), now) || !now.Upstream.ok() {
			return x, false
		}
	}
	l.stored, l.forProa = now.Upstream.Body, translation(now.Upstream.Body, now.Proa.Body)
	return x, true
}

func (l *life) table() bool {
	get := request{Method: http.MethodGet, Path: l.path + "?includeObject=None", Accept: asTable}
	_, agreed := l.exchange(exchange{Edit: "table", Stored: l.stored, Request: get}, get)
	return agreed
}

// step makes one edit through one of the object's endpoints.
func (l *life) step() bool {
	endpoint, path := l.resource, l.path
	if len(l.resource.subresources) > 0 && l.chance(0.55) {
		endpoint = pick(l.Rand, l.resource.subresources)
		if status := slices.IndexFunc(l.resource.subresources, func(r *resource) bool { return r.Name == "status" }); status >= 0 && l.chance(0.4) {
			endpoint = l.resource.subresources[status]
		}
		path += "/" + endpoint.Name
	}
	o, bodies := decode(l.stored), l.bodies[endpoint.Name]
	r := request{Method: http.MethodPut, Path: path + pick(l.Rand, []string{"", "?fieldManager=other"})}
	switch {
	case endpoint.Kind != l.resource.Kind:
		if o = blank(endpoint, l.name); !slices.Contains(endpoint.Verbs, "update") {
			r.Method = http.MethodPost
		}
	case !slices.Contains(endpoint.Verbs, "patch"):
	case l.chance(0.1):
		o, r.Method, r.ContentType = clone(l.manifest), http.MethodPatch, string(types.ApplyYAMLPatchType)
		r.Path = path + "?fieldManager=applier" + pick(l.Rand, []string{"", "&force=true"})
	case l.chance(0.1):
		r.Method, r.ContentType = http.MethodPatch, string(pick(l.Rand, []types.PatchType{types.MergePatchType, types.StrategicMergePatchType}))
	case endpoint == l.resource && l.chance(0.1):
		o = clone(l.manifest) // as `kubectl replace` sends it
	}
	var edit string
	mends := mostMends - 1
	if l.chance(0.35) {
		edit, mends = bodies.spoil(o, l.focus(endpoint.Name)), 0
	} else {
		edit = bodies.grow(o, l.focus(endpoint.Name))
	}
	for ; ; mends-- {
		if r.Body = encode(o); strings.Contains(r.ContentType, "merge") {
			patch, _ := jsonpatch.CreateMergePatch([]byte(l.stored), []byte(r.Body)) // both are objects
			r.Body = string(patch)
		}
		x, alive := l.send(r, edit)
		if !alive || mends == 0 || !bodies.mend(o, causesOf(x.Upstream)) {
			return alive
		}
		edit += "; mended"
	}
}

func (l *life) remove() {
	l.both.upstream.remove(l.path, l.bodies["finalize"] != nil)
	l.both.proa.remove(l.path, l.bodies["finalize"] != nil)
	if l.resource.reconciled() {
		l.both.settle(l.path)
	}
}

// remove gets rid of an object, whatever state it is in. A path that names none is left alone.
func (s server) remove(path string, finalize bool) {
	name := path[strings.LastIndexByte(path, '/')+1:]
	steps := []request{
		{Method: http.MethodPatch, Path: path, ContentType: string(types.MergePatchType), Body: `{"metadata":{"finalizers":null}}`},
		{Method: http.MethodDelete, Path: path, Body: `{"gracePeriodSeconds":0,"propagationPolicy":"Background"}`},
	}
	if finalize {
		steps = append(steps, request{Method: http.MethodPut, Path: path + "/finalize", Body: encode(tree{"metadata": tree{"name": name}})}, steps[1])
	}
	for _, r := range steps {
		if name == "" || s.do(r).Code == http.StatusNotFound {
			return
		}
	}
}
