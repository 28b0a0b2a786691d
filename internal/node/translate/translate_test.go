package translate

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestWindowsPathsGetADriveAndBackslashes(t *testing.T) {
	for path, want := range map[string]string{
		"/var/data": `c:\var\data`, "data": `c:\data`, `c:\data`: `c:\data`, "D:/logs": `D:\logs`, "F:": "F:", `\\.\pipe\engine`: `\\.\pipe\engine`,
	} {
		if got := WindowsPath(path); got != want {
			t.Errorf("%s became %s, not %s", path, got, want)
		}
	}
}

func TestAWindowsContainerGetsItsShareOfTheMachineAndItsUser(t *testing.T) {
	capacity := corev1.ResourceList{"cpu": resource.MustParse("4")}
	c := &corev1.Container{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("500m"), "memory": resource.MustParse("1Mi")}}}
	pod := &corev1.Pod{Spec: corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{RunAsNonRoot: new(true)}}}
	administrator := &runtimeapi.Image{Username: "containeradministrator"}
	if _, err := WindowsContainer(pod, c, administrator, capacity); err == nil {
		t.Error("runAsNonRoot let the administrator run")
	}
	pod.Spec.SecurityContext.WindowsOptions = &corev1.WindowsSecurityContextOptions{RunAsUserName: new("ContainerUser")}
	got, err := WindowsContainer(pod, c, administrator, capacity)
	if err != nil || got.SecurityContext.RunAsUsername != "ContainerUser" || got.Resources.CpuMaximum != 1250 || got.Resources.MemoryLimitInBytes != 1<<20 {
		t.Errorf("got %v, %v", got, err)
	}
}

// Whatever a machine's file says, a pod's is within what resolvers accept.
func FuzzResolvConf(f *testing.F) {
	f.Add("\ufeffnameserver 192.0.2.1\r\nsearch a.example. . # b\noptions ndots:2 ndots:3 edns0\n")
	f.Add(strings.Repeat("nameserver 1\nnameserver 2\nnameserver 3\nnameserver 4\n", 2))
	f.Fuzz(func(t *testing.T, text string) {
		config, _ := DNS(&corev1.Pod{Spec: corev1.PodSpec{DNSPolicy: corev1.DNSDefault}}, ParseResolvConf(text), nil, "")
		words := slices.Concat(config.Servers, config.Searches, config.Options)
		if len(config.Servers) > mostServers || len(config.Searches) > mostSearches || strings.ContainsAny(strings.Join(words, ""), " \t\r\n#") {
			t.Errorf("got %v", config)
		}
	})
}

func FuzzEnvFile(f *testing.F) {
	f.Add("# note\r\nOTHER='a\nb' # more\n", "one two")
	f.Add("BROKEN='", "")
	f.Fuzz(func(t *testing.T, before, value string) {
		_, found, err := lookUp(before, "KEY")
		if err != nil || found || strings.ContainsAny(value, "'\r") {
			return
		}
		if got, found, err := lookUp(before+"\nKEY='"+value+"'", "KEY"); got != value || !found || err != nil {
			t.Errorf("got %q, %v, %v", got, found, err)
		}
	})
}

func FuzzExpand(f *testing.F) {
	f.Add("$(A) $$(A) $(B) $( $ $$$(A))")
	f.Fuzz(func(t *testing.T, text string) {
		env := Environment{"A": "$(A)"}
		if got := env.Expand(text); len(got) > len(text) {
			t.Errorf("a value was expanded again: %q", got)
		}
		if got := env.Expand(strings.ReplaceAll(text, "$", "$$")); got != text {
			t.Errorf("escaped, it became %q", got)
		}
	})
}
