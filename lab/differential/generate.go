package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// tree is a decoded JSON object.
type tree = map[string]any

func clone(o tree) tree { return runtime.DeepCopyJSON(o) }

// slot is somewhere in one object that a value is, or could be put.
type slot struct {
	place
	// path has dots between all its steps, as in spec.containers.0.image.
	path   string
	value  any
	set    func(any)
	remove func() // nil if the slot is empty
}

// generator makes and edits objects of one type.
type generator struct {
	*rand.Rand
	known *samples
	root  place
	tried map[string]int
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func (g *generator) chance(p float64) bool { return g.Float64() < p }

// untouched are the fields that say where a request goes, and those too costly to get wrong often.
var untouched = regexp.MustCompile(`^(apiVersion|kind|metadata\.(namespace|managedFields|resourceVersion))$|\.managedFields$`)

func (g *generator) slots(o tree) (all []slot) {
	var walk func(s slot)
	member := func(of slot, m tree, key string, p place) {
		s := slot{place: p, path: strings.TrimPrefix(of.path+"."+key, "."), value: m[key], set: func(v any) { m[key] = v }}
		if s.value != nil {
			s.remove = func() { delete(m, key) }
		}
		if !untouched.MatchString(s.path) {
			walk(s)
		}
	}
	walk = func(s slot) {
		all = append(all, s)
		m, isObject := s.value.(tree)
		list, isList := s.value.([]any)
		switch form := s.form(); {
		case form == "struct" && isObject:
			for _, name := range s.fields() {
				member(s, m, name, s.field(name))
			}
		case form == "map" && isObject:
			for _, key := range append(slices.Sorted(maps.Keys(m)), g.key(s.place)) {
				member(s, m, key, s.entry(key))
			}
		case form == "list" && isList:
			for i, value := range list {
				walk(slot{s.item(), s.path + "." + strconv.Itoa(i), value, func(v any) { list[i] = v }, func() { s.set(slices.Delete(slices.Clone(list), i, i+1)) }})
			}
			walk(slot{place: s.item(), path: s.path + "." + strconv.Itoa(len(list)), set: func(v any) { s.set(append(slices.Clip(list), v)) }})
		}
	}
	walk(slot{place: g.root, value: o})
	return all[1:]
}

// choose favours the places that have seldom been edited for a purpose, among those that are wanted.
func (g *generator) choose(o tree, purpose string, wanted func(slot) bool) slot {
	all := g.slots(o)
	if some := slices.DeleteFunc(slices.Clone(all), func(s slot) bool { return !wanted(s) }); len(some) > 0 {
		all = some
	}
	best := pick(g.Rand, all)
	for range 3 {
		if s := pick(g.Rand, all); g.tried[purpose+s.id] < g.tried[purpose+best.id] {
			best = s
		}
	}
	g.tried[purpose+best.id]++
	return best
}

func (g *generator) key(p place) string {
	_, keys := g.known.at(p)
	if keys == nil {
		keys = g.known.Forms["key"]
	}
	return pick(g.Rand, keys).(string)
}

var repetition = regexp.MustCompile(`<(.+?)\*(\d+)>`)

// sample picks a value. In a text, <a*64> stands for 64 of a.
func (g *generator) sample(values []any) any {
	value := runtime.DeepCopyJSONValue(pick(g.Rand, values))
	if text, ok := value.(string); ok {
		return repetition.ReplaceAllStringFunc(text, func(match string) string {
			parts := repetition.FindStringSubmatch(match)
			n, _ := strconv.Atoi(parts[2])
			return strings.Repeat(parts[1], n)
		})
	}
	return value
}

// plausible makes a value that has a fair chance of being valid.
func (g *generator) plausible(p place, depth int) any {
	values, _ := g.known.at(p)
	switch form := p.form(); {
	case form == "list":
		list := []any{g.plausible(p.item(), depth)}
		for g.chance(0.25) {
			list = append(list, g.plausible(p.item(), depth+1))
		}
		return list
	case values != nil && (form != "struct" && form != "map" || g.chance(0.7)):
		return g.sample(values)
	case form == "struct":
		o := tree{}
		for _, name := range p.fields() {
			if slices.Contains(p.Required, name) || !untouched.MatchString("."+name) && depth < 6 && g.chance(min(0.45, 2/float64(len(p.Properties)))) {
				o[name] = g.plausible(p.field(name), depth+1)
			}
		}
		return o
	case form == "map":
		o := tree{}
		for more := true; more; more = g.chance(0.4) {
			key := g.key(p)
			o[key] = g.plausible(p.entry(key), depth+1)
		}
		return o
	case len(p.Enum) > 0:
		return g.sample(p.Enum)
	default:
		return g.sample(g.known.Forms[form])
	}
}

// grow gives a field a plausible value, and says what it did.
func (g *generator) grow(o tree, wanted func(slot) bool) string {
	s := g.choose(o, "grow", func(s slot) bool {
		_, isScalar := g.known.Forms[s.form()]
		return wanted(s) && (s.remove == nil || isScalar)
	})
	return put(s, g.plausible(s.place, 0))
}

func put(s slot, value any) string {
	s.set(value)
	return fmt.Sprintf("%s=%.150s", s.path, encode(value))
}

// spoil makes one field doubtful, and says what it did.
func (g *generator) spoil(o tree, wanted func(slot) bool) string {
	anywhere := g.chance(0.15)
	s := g.choose(o, "spoil", func(s slot) bool { return wanted(s) && (anywhere || s.remove != nil) })
	list, _ := s.value.([]any)
	switch form := s.form(); {
	case s.remove != nil && g.chance(0.2):
		s.remove()
		return s.path + " removed"
	case g.chance(0.01):
		return put(s, g.sample(g.known.Spoilers["any"]))
	case form == "list" && len(list) > 0 && g.chance(0.7):
		return put(s, append(list, g.sample(list)))
	case form == "list":
		return put(s, []any{})
	case form == "map" && g.chance(0.7):
		key := g.sample(g.known.Spoilers["string"]).(string)
		return put(s, tree{key: g.plausible(s.entry(key), 0)})
	case g.known.Spoilers[form] == nil:
		return put(s, tree{})
	default:
		return put(s, g.sample(g.known.Spoilers[form]))
	}
}

var quoted = regexp.MustCompile(`"([^"]*)"`)

// mend edits the fields that a refusal blames, and reports whether it found any.
func (g *generator) mend(o tree, causes []metav1.StatusCause) (mended bool) {
	byPath := map[string]slot{}
	for _, s := range g.slots(o) {
		byPath[s.path] = s
	}
	for _, c := range causes {
		path := strings.NewReplacer("[", ".", "]", "").Replace(c.Field)
		s, exact := byPath[path]
		for found := exact; !found && strings.Contains(path, "."); s, found = byPath[path] {
			path = path[:strings.LastIndexByte(path, '.')]
		}
		if s.set == nil || !exact && strings.Count(path, ".") < 1 {
			continue
		}
		_, listed, _ := strings.Cut(c.Message, "supported values:")
		switch supported := quoted.FindAllStringSubmatch(listed, -1); {
		case supported != nil && s.form() == "string":
			s.set(pick(g.Rand, supported)[1])
		case s.remove != nil && c.Type != metav1.CauseTypeFieldValueRequired && (c.Type == metav1.CauseTypeForbidden || g.chance(0.3)):
			s.remove()
		default:
			s.set(g.plausible(s.place, 0))
		}
		mended = true
	}
	return mended
}
