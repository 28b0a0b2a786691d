package main

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
)

// exchange is one request as upstream got it, and both answers.
type exchange struct {
	Edit, Stored   string
	Request        request
	Upstream, Proa answer
}

// severity orders differences, worst first.
type severity int

const (
	accepts severity = iota
	stores
	refuses
	other
	wording // this alone counts as agreeing
)

func (s severity) String() string {
	return [...]string{"ACCEPTS", "STORES", "REFUSES", "other", "wording"}[s]
}

type difference struct {
	severity severity
	// cause is the same for all differences that one fix would end.
	cause, detail string
}

func encode(value any) string {
	text, _ := json.Marshal(value) // it came from JSON
	return string(text)
}

func decode(text string) (o tree) {
	_ = json.Unmarshal([]byte(text), &o) // nil for what is not an object
	return o
}

// canonical sorts keys, and the owners of fields, whose order depends on the clock.
func canonical(body []byte) string {
	o := decode(string(body))
	if o == nil {
		return string(body)
	}
	metadata, _ := o["metadata"].(tree)
	owners, _ := metadata["managedFields"].([]any)
	name := func(owner any) string {
		entry, _ := owner.(tree)
		return fmt.Sprint(entry["manager"], entry["operation"], entry["subresource"], entry["apiVersion"])
	}
	slices.SortFunc(owners, func(a, b any) int { return cmp.Compare(name(a), name(b)) })
	status, _ := o["status"].(tree)
	for _, name := range []string{"resourceRules", "nonResourceRules"} { // a user's rights come in no order
		rules, _ := status[name].([]any)
		slices.SortFunc(rules, func(a, b any) int { return cmp.Compare(encode(a), encode(b)) })
	}
	columns, _ := o["columnDefinitions"].([]any)
	for _, column := range columns {
		delete(column.(tree), "description")
	}
	rows, _ := o["rows"].([]any)
	for _, row := range rows { // clients ignore a cell that has no column
		cells, _ := row.(tree)["cells"].([]any)
		row.(tree)["cells"] = cells[:min(len(cells), len(columns))]
	}
	return encode(o)
}

// chosen matches the values that each server picks for itself. Samples keep clear of them.
var chosen = regexp.MustCompile(strings.Join([]string{
	`[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
	`(?:kube-api-access|gen)-[a-z0-9]{5}\b`,
	strconv.Itoa(time.Now().UTC().Year()) + `-\d\d-\d\dT[\d:.]+Z`,
	`10\.(?:96\.[1-9]\d*|(?:9[7-9]|10\d|11[01])\.\d+)\.\d+`,
	`\b3(?:008[6-9]|009\d|0[1-9]\d\d|[12]\d{3})\b`,
	`"resourceVersion":"\d+"`,
	`"token":"ey[^"]+"`,
	`X509SHA256=\w+`,
}, "|"))

var seconds = regexp.MustCompile(`\b\d+s\b`)

func mask(text string) string {
	if strings.Contains(text, `"kind":"Table"`) {
		text = seconds.ReplaceAllString(text, "0s")
	}
	return chosen.ReplaceAllStringFunc(text, func(value string) string {
		if key, _, isMember := strings.Cut(value, `":"`); isMember {
			return key + `":"0"`
		}
		return "32767" // fits where a number was, and within a text
	})
}

// translation turns upstream's choices into Proa's, given two texts that are the same once masked.
func translation(upstream, proa string) *strings.Replacer {
	theirs, ours := chosen.FindAllString(upstream, -1), chosen.FindAllString(proa, -1)
	var pairs []string
	for i := range min(len(theirs), len(ours)) {
		pairs = append(pairs, theirs[i], ours[i])
	}
	return strings.NewReplacer(pairs...)
}

func statusOf(a answer) (status metav1.Status) {
	if json.Unmarshal([]byte(mask(a.Body)), &status) != nil {
		status.Message = a.Body
	}
	return status
}

func causesOf(a answer) []metav1.StatusCause {
	if a.ok() {
		return nil
	}
	return cmp.Or(statusOf(a).Details, &metav1.StatusDetails{}).Causes
}

var (
	particulars = regexp.MustCompile(`\[[^\]]*\]|"(?:[^"\\]|\\.)*"|\d+`)
	podSpec     = regexp.MustCompile(`^(spec\.jobTemplate\.)?(spec\.)?template\.`)
	containers  = regexp.MustCompile(`(init|ephemeral)Containers`)
)

// general drops what is particular to one object from a path or a message.
func general(text string) string {
	text = containers.ReplaceAllString(podSpec.ReplaceAllString(text, ""), "containers")
	return fmt.Sprintf("%.110s", particulars.ReplaceAllString(text, "_"))
}

func compare(x exchange) (found []difference) {
	theirs, ours := x.Upstream, x.Proa
	if theirs.ok() && ours.ok() {
		if theirs.Code != ours.Code {
			found = append(found, difference{other, fmt.Sprintf("%s: code %d, not %d", x.Request.Method, ours.Code, theirs.Code), ""})
		}
		if want, got := mask(theirs.Body), mask(ours.Body); want != got {
			found = compareValues(found, "", decode(want), decode(got))
		}
	} else {
		found = compareRefusals(theirs, ours)
	}
	if theirs.ok() != ours.ok() {
		return found
	}
	warnings := func(what string, of, lacking []string) {
		for _, text := range of {
			if !slices.ContainsFunc(lacking, func(other string) bool { return mask(other) == mask(text) }) {
				found = append(found, difference{other, what + " warning " + general(text), text})
			}
		}
	}
	warnings("lacks", theirs.Warnings, ours.Warnings)
	warnings("adds", ours.Warnings, theirs.Warnings)
	return found
}

// reasons maps each field and reason of a refusal to what is said about it.
func reasons(a answer) map[[2]string][]string {
	all := map[[2]string][]string{}
	for _, c := range causesOf(a) {
		key := [2]string{c.Field, strings.TrimPrefix(string(c.Type), "FieldValue")}
		all[key] = append(all[key], c.Message)
	}
	if status := statusOf(a); !a.ok() && (len(all) == 0 || a.Code != 422) {
		all[[2]string{fmt.Sprint("code ", a.Code), string(status.Reason)}] = []string{status.Message}
	}
	return all
}

func compareRefusals(upstream, proa answer) (found []difference) {
	theirs, ours := reasons(upstream), reasons(proa)
	lacking, adding := other, other
	if proa.ok() {
		lacking = accepts
	} else if upstream.ok() {
		adding = refuses
	}
	name := func(key [2]string, message string) string {
		if strings.HasPrefix(key[0], "code ") {
			return key[0] + " " + general(message)
		}
		return general(key[0]) + " " + key[1]
	}
	for key, want := range theirs {
		got, ok := ours[key]
		if !ok {
			found = append(found, difference{lacking, "lacks " + name(key, want[0]), key[0] + ": " + want[0]})
			continue
		}
		for _, text := range want {
			first, _, _ := strings.Cut(text, "\n") // a diff follows
			if !slices.ContainsFunc(got, func(other string) bool { return strings.HasPrefix(other, first) }) {
				found = append(found, difference{wording, name(key, text), fmt.Sprintf("%.300s | %.300s", text, got[0])})
			}
		}
	}
	for key, got := range ours {
		if theirs[key] == nil {
			found = append(found, difference{adding, "adds " + name(key, got[0]), key[0] + ": " + got[0]})
		}
	}
	return found
}

func compareValues(found []difference, path string, want, got any) []difference {
	wantObject, isObject := want.(tree)
	gotObject, bothObjects := got.(tree)
	wantList, isList := want.([]any)
	gotList, bothLists := got.([]any)
	switch {
	case reflect.DeepEqual(want, got):
	case isObject && bothObjects && (path != "" || wantObject["kind"] == gotObject["kind"]):
		either := tree{}
		maps.Copy(either, wantObject)
		maps.Copy(either, gotObject)
		for key := range either {
			found = compareValues(found, strings.TrimPrefix(path+"."+key, "."), wantObject[key], gotObject[key])
		}
	case isList && bothLists && len(wantList) == len(gotList):
		for i := range wantList {
			found = compareValues(found, fmt.Sprintf("%s[%d]", path, i), wantList[i], gotList[i])
		}
	default:
		found = append(found, difference{stores, general(path), fmt.Sprintf("upstream %.250s | proa %.250s", encode(want), encode(got))})
	}
	return found
}
