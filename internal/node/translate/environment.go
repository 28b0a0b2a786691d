package translate

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/downward"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/object"
)

// Surroundings is what a container's variables are made from.
type Surroundings struct {
	Pod         *corev1.Pod
	Sources     *source.Follower
	Addresses   downward.Addresses
	Allocatable corev1.ResourceList
	Volumes     map[string]volume.Mounted
}

// Environment is a container's variables.
type Environment map[string]string

// Environment returns a container's variables: those of Services, then envFrom, then env.
func (s *Surroundings) Environment(ctx context.Context, c *corev1.Container) (Environment, error) {
	env := Environment{}
	if err := s.addServices(ctx, env); err != nil {
		return nil, err
	}
	for _, from := range c.EnvFrom {
		var data map[string]string
		var err error
		if ref := from.ConfigMapRef; ref != nil {
			data, err = s.configMap(ctx, ref.Name, ref.Optional)
		} else if ref := from.SecretRef; ref != nil {
			data, err = s.secret(ctx, ref.Name, ref.Optional)
		}
		if err != nil {
			return nil, err
		}
		for key, value := range data {
			env[from.Prefix+key] = value
		}
	}
	for _, v := range c.Env {
		if v.ValueFrom == nil {
			env[v.Name] = env.Expand(v.Value)
			continue
		}
		value, found, err := s.value(ctx, c, v.ValueFrom)
		if err != nil {
			return nil, err
		}
		if found {
			env[v.Name] = value
		}
	}
	return env, nil
}

func (s *Surroundings) value(ctx context.Context, c *corev1.Container, from *corev1.EnvVarSource) (value string, found bool, err error) {
	var data map[string]string
	var key, where string
	var optional *bool
	switch {
	case from.FieldRef != nil:
		value, err = downward.Field(s.Pod, from.FieldRef.FieldPath, s.Addresses)
		return value, true, err
	case from.ResourceFieldRef != nil:
		value, err = downward.Resource(s.Pod, c, from.ResourceFieldRef, s.Allocatable)
		return value, true, err
	case from.FileKeyRef != nil:
		return fileValue(s.Volumes[from.FileKeyRef.VolumeName].Path, from.FileKeyRef)
	case from.ConfigMapKeyRef != nil:
		ref := from.ConfigMapKeyRef
		key, optional, where = ref.Key, ref.Optional, "ConfigMap "+s.Pod.Namespace+"/"+ref.Name
		data, err = s.configMap(ctx, ref.Name, optional)
	case from.SecretKeyRef != nil:
		ref := from.SecretKeyRef
		key, optional, where = ref.Key, ref.Optional, "Secret "+s.Pod.Namespace+"/"+ref.Name
		data, err = s.secret(ctx, ref.Name, optional)
	}
	if value, found = data[key]; err == nil && !found && !ptr.Deref(optional, false) {
		err = fmt.Errorf("couldn't find key %s in %s", key, where)
	}
	return value, found, err
}

func (s *Surroundings) configMap(ctx context.Context, name string, optional *bool) (map[string]string, error) {
	found, err := source.Get(ctx, s.Sources, client.ConfigMaps, object.Key{Namespace: s.Pod.Namespace, Name: name})
	if err != nil {
		return nil, source.Missing(err, "configmap", name, ptr.Deref(optional, false))
	}
	return found.Data, nil
}

func (s *Surroundings) secret(ctx context.Context, name string, optional *bool) (map[string]string, error) {
	found, err := source.Get(ctx, s.Sources, client.Secrets, object.Key{Namespace: s.Pod.Namespace, Name: name})
	if err != nil {
		return nil, source.Missing(err, "secret", name, ptr.Deref(optional, false))
	}
	data := make(map[string]string, len(found.Data))
	for key, value := range found.Data {
		data[key] = string(value)
	}
	return data, nil
}

func (s *Surroundings) addServices(ctx context.Context, env Environment) error {
	services := client.Services(s.Sources.Client())
	all, err := services.List(ctx, object.Query{Namespace: metav1.NamespaceDefault, Name: "kubernetes"})
	if err == nil && ptr.Deref(s.Pod.Spec.EnableServiceLinks, true) {
		var neighbours []*corev1.Service
		neighbours, err = services.List(ctx, object.Query{Namespace: s.Pod.Namespace})
		all = append(all, neighbours...)
	}
	for _, service := range all {
		if ip := service.Spec.ClusterIP; ip != "" && ip != corev1.ClusterIPNone {
			env.addService(service)
		}
	}
	return err
}

func (env Environment) addService(service *corev1.Service) {
	upper := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	name, ip := upper(service.Name), service.Spec.ClusterIP
	env[name+"_SERVICE_HOST"] = ip
	for i, port := range service.Spec.Ports {
		number, protocol := strconv.Itoa(int(port.Port)), strings.ToLower(string(port.Protocol))
		link, url := name+"_PORT_"+number+"_"+string(port.Protocol), protocol+"://"+net.JoinHostPort(ip, number)
		if i == 0 {
			env[name+"_SERVICE_PORT"], env[name+"_PORT"] = number, url
		}
		if port.Name != "" {
			env[name+"_SERVICE_PORT_"+upper(port.Name)] = number
		}
		env[link], env[link+"_PROTO"], env[link+"_PORT"], env[link+"_ADDR"] = url, protocol, number, ip
	}
}

// Literals returns the variables that a container states outright, which its probes may refer to.
func Literals(c *corev1.Container) Environment {
	env := Environment{}
	for _, v := range c.Env {
		env[v.Name] = v.Value
	}
	return env
}

// List returns the variables, ordered by name.
func (env Environment) List() []*runtimeapi.KeyValue {
	list := make([]*runtimeapi.KeyValue, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, &runtimeapi.KeyValue{Key: name, Value: []byte(env[name])})
	}
	return list
}

// Expand replaces each $(NAME) that is set, and $$ with $.
func (env Environment) Expand(text string) string {
	return expand(text, func(name string) (string, bool) {
		value, set := env[name]
		return value, set
	})
}

// ExpandAll expands each word of a command.
func (env Environment) ExpandAll(words []string) []string {
	words = slices.Clone(words)
	for i, word := range words {
		words[i] = env.Expand(word)
	}
	return words
}

// ExpandPath is Expand for a subPathExpr, in which every variable must have a value.
func (env Environment) ExpandPath(text string) (string, error) {
	var missing []string
	path := expand(text, func(name string) (string, bool) {
		if env[name] == "" {
			missing = append(missing, name)
		}
		return env[name], true
	})
	if slices.Sort(missing); missing != nil {
		return "", fmt.Errorf("missing value for %s", strings.Join(slices.Compact(missing), ", "))
	}
	return path, nil
}

func expand(text string, lookup func(string) (string, bool)) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "$")
		if out.WriteString(before); !found {
			return out.String()
		}
		reference, after, closed := strings.Cut(rest, ")")
		name, opened := strings.CutPrefix(reference, "(")
		if !opened || !closed {
			out.WriteByte('$')
			text = strings.TrimPrefix(rest, "$")
			continue
		}
		value, set := lookup(name)
		if !set {
			value = "$(" + name + ")"
		}
		out.WriteString(value)
		text = after
	}
}
