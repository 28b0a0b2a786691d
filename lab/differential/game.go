package main

import (
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// mostMends bounds the attempts to make a refused object valid.
	mostMends = 3
	// mostBytes keeps objects from growing until each request is slow.
	mostBytes = 3000
)

// game is the comparison of one resource.
type game struct {
	*generator
	both     pair
	report   *report
	resource *resource
	// bodies generate those of the subresources that have a type of their own.
	bodies map[string]*generator
	// valid are objects that upstream accepts.
	valid []tree
	sent  int
}

func newGame(both pair, r *report, types *schemas, known *samples, res *resource, seed uint64) (*game, error) {
	name := fnv.New64()
	name.Write([]byte(res.prefix + res.Name))
	random := rand.New(rand.NewPCG(seed, name.Sum64()))
	g := &game{both: both, report: r, resource: res, bodies: map[string]*generator{}}
	res.subresources = slices.DeleteFunc(res.subresources, func(sub *resource) bool {
		return strings.HasSuffix(sub.Kind, "Options") || !slices.Contains(sub.Verbs, "create") && !slices.Contains(sub.Verbs, "update")
	})
	for _, part := range append([]*resource{res}, res.subresources...) {
		root, err := types.of(part)
		if err != nil {
			return nil, err
		}
		g.bodies[part.Name] = &generator{Rand: random, known: known, root: root, tried: map[string]int{}}
	}
	g.generator = g.bodies[res.Name]
	return g, nil
}

func (g *game) play(requests int) {
	for _, o := range slices.Concat(g.known.Seeds, g.known.manifests) {
		if o.GroupVersionKind() == g.resource.kind() {
			if o := clone(o.Object); g.tryCreate(o, "as written").ok() {
				g.valid = append(g.valid, o)
				g.live(o, 1)
			}
		}
	}
	for g.sent = 0; g.sent < requests; {
		o := g.next()
		if o == nil {
			continue
		}
		for range 3 {
			spoiled := clone(o)
			g.tryCreate(spoiled, g.spoil(spoiled, g.focus("")))
		}
		if g.chance(0.3) {
			g.live(o, 12)
		}
	}
}

// next grows a new object that upstream accepts, or returns nil.
func (g *game) next() tree {
	var o tree
	var edits []string
	if len(g.valid) == 0 || g.chance(0.03) {
		o = blank(g.resource, "a")
		for _, name := range g.root.fields() {
			if o[name] == nil && g.chance(0.6) {
				o[name] = g.plausible(g.root.field(name), 0)
			}
		}
	} else {
		// Recent objects are the deeper ones.
		o = clone(pick(g.Rand, g.valid[pick(g.Rand, []int{0, max(len(g.valid)-10, 0)}):]))
		for range 1 + g.IntN(3) {
			edits = append(edits, g.grow(o, g.focus("")))
		}
	}
	for range 1 + mostMends {
		a := g.tryCreate(o, strings.Join(edits, "; "))
		if a.ok() {
			if len(encode(o)) < mostBytes {
				g.valid = append(g.valid, o)
			}
			return o
		}
		if edits = append(edits, "mended"); !g.mend(o, causesOf(a)) {
			break
		}
	}
	return nil
}

func nameOf(o tree) string { return (&unstructured.Unstructured{Object: o}).GetName() }

func blank(r *resource, name string) tree {
	return tree{"apiVersion": r.kind().GroupVersion().String(), "kind": r.Kind, "metadata": tree{"name": name}}
}

// editable are the paths that an endpoint lets a client change, where those are few.
var editable = map[string]*regexp.Regexp{
	"status":              regexp.MustCompile(`^status`),
	"approval":            regexp.MustCompile(`^status`),
	"finalize":            regexp.MustCompile(`finalizers`),
	"scale":               regexp.MustCompile(`^spec`),
	"resize":              regexp.MustCompile(`^spec.*\.(resources|resizePolicy)`),
	"ephemeralcontainers": regexp.MustCompile(`^spec\.ephemeralContainers`),
	"pods":                regexp.MustCompile(`^metadata\.(labels|annotations)|image$|^spec\.(tolerations|activeDeadline|schedulingGates|nodeSelector|affinity|termination)`),
}

// focus usually keeps edits to where they matter to an endpoint, which for a create is "".
func (g *game) focus(endpoint string) func(slot) bool {
	if g.chance(0.1) {
		return func(slot) bool { return true }
	}
	if pattern := editable[endpoint]; pattern != nil && g.chance(0.9) {
		return func(s slot) bool { return pattern.MatchString(s.path) }
	}
	return func(s slot) bool {
		common := strings.HasPrefix(s.id, "ObjectMeta.") && !strings.Contains(s.id, "annotations") && !strings.Contains(s.id, "labels")
		return !strings.HasPrefix(s.path, "status") && !common && !strings.Contains(s.path, "ownerReferences")
	}
}

// place puts an object in a namespace, and returns the path of its collection.
func (g *game) place(o tree) string {
	u := unstructured.Unstructured{Object: o}
	switch name := g.resource.Name; {
	case !g.resource.Namespaced:
		return collection(g.resource.prefix, "", name)
	case name == "limitranges" || name == "resourcequotas" || name == "serviceaccounts":
		u.SetNamespace("apart") // they would act on the other resources
	case g.chance(0.15):
		u.SetNamespace("limited")
	default:
		u.SetNamespace("plain")
	}
	return collection(g.resource.prefix, u.GetNamespace(), g.resource.Name)
}

func (g *game) tryCreate(o tree, edit string) answer {
	path := g.place(o)
	create := request{Method: http.MethodPost, Path: path + "?dryRun=All", Body: encode(o)}
	if g.resource.Name == "services" {
		// Upstream's dry run gives addresses and ports that are not real, and does not check their range.
		create.Path = path
	}
	x, _ := g.exchange(exchange{Edit: edit, Request: create}, create)
	if create.Path == path {
		g.both.upstream.remove(path+"/"+nameOf(decode(x.Upstream.Body)), false)
		g.both.proa.remove(path+"/"+nameOf(decode(x.Proa.Body)), false)
	}
	return x.Upstream
}

// exchange compares the answers to one request, and reports whether they agree.
func (g *game) exchange(x exchange, toProa request) (exchange, bool) {
	x.Upstream, x.Proa = g.both.do(x.Request, toProa)
	g.sent++
	return x, g.report.add(g.resource.id(), compare(x), x)
}
