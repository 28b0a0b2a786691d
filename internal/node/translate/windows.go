package translate

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"
)

// wholeMachine is the CPU maximum of a container that may use all processors.
const wholeMachine = 10_000

// WindowsPath returns a path as Windows takes it. One with no drive is on C:, and a pipe stays a pipe.
func WindowsPath(path string) string {
	path = strings.ReplaceAll(path, "/", `\`)
	if strings.HasPrefix(path, `\\`) || len(path) > 1 && path[1] == ':' {
		return path
	}
	return `c:\` + strings.TrimPrefix(path, `\`)
}

// windowsOptions puts a container's options over its pod's. c may be nil.
func windowsOptions(pod *corev1.Pod, c *corev1.Container) (user, credentials string, hostProcess bool) {
	shared, own := ptr.Deref(podSecurity(pod).WindowsOptions, corev1.WindowsSecurityContextOptions{}), corev1.WindowsSecurityContextOptions{}
	if c != nil && c.SecurityContext != nil {
		own = ptr.Deref(c.SecurityContext.WindowsOptions, own)
	}
	return ptr.Deref(cmp.Or(own.RunAsUserName, shared.RunAsUserName), ""), ptr.Deref(cmp.Or(own.GMSACredentialSpec, shared.GMSACredentialSpec), ""),
		ptr.Deref(cmp.Or(own.HostProcess, shared.HostProcess), false)
}

// WindowsSandbox returns what takes the place of a sandbox's Linux part.
func WindowsSandbox(pod *corev1.Pod) *runtimeapi.WindowsPodSandboxConfig {
	user, credentials, _ := windowsOptions(pod, nil)
	_, _, hostProcess := windowsOptions(pod, &pod.Spec.Containers[0]) // the API has all containers agree
	return &runtimeapi.WindowsPodSandboxConfig{SecurityContext: &runtimeapi.WindowsSandboxSecurityContext{
		RunAsUsername: user, CredentialSpec: credentials, HostProcess: hostProcess,
	}}
}

// WindowsContainer returns a container's limits and user on a node of the given capacity, or why it may not run.
func WindowsContainer(pod *corev1.Pod, c *corev1.Container, image *runtimeapi.Image, capacity corev1.ResourceList) (*runtimeapi.WindowsContainerConfig, error) {
	user, credentials, hostProcess := windowsOptions(pod, c)
	user = cmp.Or(user, image.GetUsername())
	own := cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
	if ptr.Deref(cmp.Or(own.RunAsNonRoot, podSecurity(pod).RunAsNonRoot), false) && strings.EqualFold(user, "ContainerAdministrator") {
		return nil, fmt.Errorf("container's runAsUserName (%s) which will be regarded as root identity and will break non-root policy (pod: %q, container: %s)",
			user, Describe(pod), c.Name)
	}
	return &runtimeapi.WindowsContainerConfig{
		Resources:       WindowsResources(c, capacity),
		SecurityContext: &runtimeapi.WindowsContainerSecurityContext{RunAsUsername: user, CredentialSpec: credentials, HostProcess: hostProcess},
	}, nil
}

// WindowsResources returns a container's limits. Windows has nothing that a request could set.
func WindowsResources(c *corev1.Container, capacity corev1.ResourceList) *runtimeapi.WindowsContainerResources {
	r := &runtimeapi.WindowsContainerResources{MemoryLimitInBytes: c.Resources.Limits.Memory().Value()}
	if limit := c.Resources.Limits.Cpu().MilliValue(); limit > 0 {
		r.CpuMaximum = min(max(limit*wholeMachine/capacity.Cpu().MilliValue(), 1), wholeMachine)
	}
	return r
}
