package kinds_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

type tree = map[string]any

// session carries out the lines of one file of cases, in a namespace of its own.
type session struct {
	t         *testing.T
	client    rest.Interface
	mapper    meta.ResettableRESTMapper
	namespace string

	manifest tree
	usual    []string // the answer to the unedited manifest
	under    string
	actor    []string // a user and their groups
	path     string   // of what the last create stored
}

func newSession(t *testing.T, namespace string) *session {
	s := &session{t: t, namespace: namespace}
	config, err := s.connect()
	s.must(err)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	s.must(err)
	s.client, s.mapper = client.RESTClient(), restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(client))
	s.do("given {apiVersion: v1, kind: Namespace, metadata: {name: " + namespace + "}}")
	s.do("given {apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	t.Cleanup(s.forget)
	return s
}

func (s *session) connect() (*rest.Config, error) {
	if *record {
		if os.Getenv("LAB_HOST") == "" {
			return nil, errors.New("-record writes to the cluster, so it runs only under lab/upstream")
		}
		return clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	}
	server, err := cluster.Start(s.t.Context(), cluster.Options{
		Listen: "127.0.0.1:0", Network: network.Settings{Ranges: network.DefaultRanges()}, NoControllers: true,
		Log:     slog.New(slog.NewTextHandler(s.t.Output(), nil)),
		Mutated: func(r store.Resource, key object.Key) { s.t.Errorf("somebody edited the shared copy of %s %s", r, key) },
	})
	if err != nil {
		return nil, err
	}
	s.t.Cleanup(func() { s.must(server.Close()) })
	return server.Config("admin", user.SystemPrivilegedGroup)
}

func (s *session) must(err error) {
	if s.t.Helper(); err != nil {
		s.t.Fatal(err)
	}
}

// do returns the lines of the answer.
func (s *session) do(line string) []string {
	verb, argument, _ := strings.Cut(line, " ")
	switch verb {
	case "under":
		s.under = argument
		return nil
	case "as":
		s.actor = strings.Fields(argument)
		return nil
	case "given":
		o := s.parse(argument)
		if err := s.create(o).Do(s.t.Context()).Error(); !apierrors.IsAlreadyExists(err) {
			s.must(err)
		}
		if *record {
			time.Sleep(200 * time.Millisecond) // upstream's admission reads caches, which cannot be asked
		}
		return nil
	case "object", "create":
		s.forget()
		if verb == "object" {
			s.manifest, s.usual, s.under, argument = s.parse(argument), nil, "", ""
		}
		o := s.edited(runtime.DeepCopyJSON(s.manifest), argument)
		create := s.create(o)
		answer, body, accepted := s.exchange(create)
		if accepted {
			answer = s.changes(answer, "", o, body)
			if name := (&unstructured.Unstructured{Object: body}).GetName(); name != "" {
				s.path = create.URL().Path + "/" + name
			}
		}
		if verb == "object" {
			s.usual = slices.DeleteFunc(slices.Clone(answer), func(line string) bool { return line[0] == '!' })
			return answer
		}
		return slices.DeleteFunc(answer, func(line string) bool { return slices.Contains(s.usual, line) })
	}
	if s.path == "" {
		s.t.Fatalf("%s: the create before it stored nothing", line)
	}
	stored, err := s.read()
	s.must(err)
	switch verb {
	case "post":
		name, body, _ := strings.Cut(argument, " ")
		return s.sendThenRead(s.client.Post().AbsPath(s.path, name).Body(s.encode(s.parse(body))), stored)
	case "delete":
		return s.sendThenRead(s.client.Delete().AbsPath(s.path).Body(s.encode(s.parse(cmp.Or(argument, "{}")))), stored)
	case "update":
		verb = ""
	}
	o := s.edited(stored, argument)
	answer, body, accepted := s.exchange(s.client.Put().AbsPath(s.path, verb).Body(s.encode(o)))
	if !accepted {
		return answer
	}
	return s.changes(answer, "", o, body)
}

var repetition = regexp.MustCompile(`<(.+?)\*(\d+)>`)

// parse reads YAML, in which <a*64> stands for 64 of a.
func (s *session) parse(text string) (o tree) {
	text = repetition.ReplaceAllStringFunc(text, func(match string) string {
		parts := repetition.FindStringSubmatch(match)
		n, _ := strconv.Atoi(parts[2])
		return strings.Repeat(parts[1], n)
	})
	if err := yaml.UnmarshalStrict([]byte("# YAML, though it starts as JSON does\n"+text), &o); err != nil {
		s.t.Fatalf("%.200s: %v", text, err)
	}
	return o
}

func (s *session) encode(value any) []byte {
	text, err := json.Marshal(value)
	s.must(err)
	return text
}

func (s *session) edited(o tree, edits string) tree {
	values := s.parse("{" + edits + "}")
	for _, path := range slices.Sorted(maps.Keys(values)) {
		full, absolute := strings.CutPrefix(path, "/")
		if !absolute && s.under != "" {
			full = s.under + "." + path
		}
		full, key, hasKey := strings.Cut(full, "/")
		steps := strings.Split(full, ".")
		if hasKey {
			steps = append(steps, key)
		}
		with(o, steps, values[path])
	}
	return o
}

func with(in any, steps []string, value any) any {
	if len(steps) == 0 {
		return value
	}
	if i, err := strconv.Atoi(steps[0]); err == nil {
		list, _ := in.([]any)
		list = append(list, make([]any, max(i+1-len(list), 0))...)
		list[i] = with(list[i], steps[1:], value)
		return slices.DeleteFunc(list, func(item any) bool { return item == nil })
	}
	o, ok := in.(tree)
	if !ok {
		o = tree{}
	}
	if o[steps[0]] = with(o[steps[0]], steps[1:], value); o[steps[0]] == nil {
		delete(o, steps[0])
	}
	return o
}

func (s *session) create(o tree) *rest.Request {
	u := unstructured.Unstructured{Object: o}
	kind := u.GroupVersionKind()
	var mapping *meta.RESTMapping
	s.must(wait.PollUntilContextTimeout(s.t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (known bool, _ error) {
		if mapping, _ = s.mapper.RESTMapping(kind.GroupKind(), kind.Version); mapping == nil {
			s.mapper.Reset() // its definition may be about to be established
		}
		return mapping != nil, nil
	}))
	root := "/apis"
	if kind.Group == "" {
		root = "/api"
	}
	return s.client.Post().AbsPath(root, kind.Group, kind.Version).Resource(mapping.Resource.Resource).Body(s.encode(o)).
		NamespaceIfScoped(cmp.Or(u.GetNamespace(), s.namespace), mapping.Scope == meta.RESTScopeNamespace)
}

func (s *session) read() (o tree, err error) {
	text, err := s.client.Get().AbsPath(s.path).DoRaw(s.t.Context())
	if err == nil {
		err = json.Unmarshal(text, &o)
	}
	return o, err
}

// forget removes the stored object. Steps that do not apply to it fail, harmlessly.
func (s *session) forget() {
	if s.path == "" {
		return
	}
	name := s.path[strings.LastIndexByte(s.path, '/')+1:]
	remove := func() *rest.Request {
		return s.client.Delete().AbsPath(s.path).Body([]byte(`{"gracePeriodSeconds":0,"propagationPolicy":"Background"}`))
	}
	for _, step := range []*rest.Request{
		s.client.Patch(types.MergePatchType).AbsPath(s.path).Body([]byte(`{"metadata":{"finalizers":null}}`)),
		remove(),
		s.client.Put().AbsPath(s.path, "finalize").Body(s.encode(tree{"metadata": tree{"name": name}})),
		remove(),
	} {
		step.Do(context.WithoutCancel(s.t.Context()))
	}
	s.path = ""
}

// sendThenRead is for a request whose effect is not in its answer.
func (s *session) sendThenRead(r *rest.Request, before tree) []string {
	answer, _, accepted := s.exchange(r)
	if !accepted {
		return answer
	}
	after, err := s.read()
	if apierrors.IsNotFound(err) {
		return append(answer, "+ gone")
	}
	s.must(err)
	return s.changes(answer, "", before, after)
}

func (s *session) exchange(r *rest.Request) (answer []string, body tree, accepted bool) {
	if len(s.actor) > 0 {
		r.SetHeader("Impersonate-User", s.actor[0]).SetHeader("Impersonate-Group", s.actor[1:]...)
	}
	result := r.MaxRetries(0).Do(s.t.Context())
	for _, w := range result.Warnings() {
		answer = append(answer, "~ "+w.Text)
	}
	text, _ := result.Raw()
	s.must(json.Unmarshal(text, &body))
	if result.Error() != nil {
		var status metav1.Status
		s.must(json.Unmarshal(text, &status))
		causes := cmp.Or(status.Details, &metav1.StatusDetails{}).Causes
		if status.Code != http.StatusUnprocessableEntity || len(causes) == 0 {
			causes = []metav1.StatusCause{{Field: strconv.Itoa(int(status.Code)), Message: status.Message}}
		}
		for _, c := range causes {
			answer = append(answer, chosen.ReplaceAllString("! "+c.Field+": "+c.Message, "*"))
		}
	}
	slices.Sort(answer)
	return slices.Compact(answer), body, result.Error() == nil
}

var (
	// chosen matches the values that a server picks for itself. Cases have times before 2026, cluster IPs
	// in 10.96.0.0/24 and node ports below 30086.
	chosen = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|kube-api-access-\w{5}|20(2[6-9]|[3-8]\d)-[\d-]+T[\d:.]+Z|` +
		`10\.(96\.[1-9]\d*|(9[7-9]|10\d|11[01])\.\d+)\.\d+|\b3(008[6-9]|009\d|0[1-9]\d\d|[12]\d{3})\b`)
	routine = regexp.MustCompile(`^metadata\.(uid|creationTimestamp|resourceVersion|managedFields|namespace)$`)
)

func (s *session) changes(lines []string, path string, sent, got any) []string {
	sentObject, _ := sent.(tree)
	sentList, _ := sent.([]any)
	gotObject, _ := got.(tree)
	gotList, _ := got.([]any)
	switch {
	case routine.MatchString(path):
	case sentObject != nil && gotObject != nil:
		either := maps.Clone(gotObject)
		maps.Copy(either, sentObject)
		for _, key := range slices.Sorted(maps.Keys(either)) {
			lines = s.changes(lines, strings.TrimPrefix(path+"."+key, "."), sentObject[key], gotObject[key])
		}
	case len(sentList) > 0 && len(gotList) >= len(sentList):
		for i, item := range slices.Concat(sentList, make([]any, len(gotList)-len(sentList))) {
			lines = s.changes(lines, path+"."+strconv.Itoa(i), item, gotList[i])
		}
	case !bytes.Equal(chosen.ReplaceAll(s.encode(sent), nil), chosen.ReplaceAll(s.encode(got), nil)):
		lines = append(lines, chosen.ReplaceAllString(fmt.Sprintf("+ %s: %s", path, s.encode(got)), "*"))
	}
	return lines
}
