package lifecycle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/object"
)

// sandbox is a pod's namespaces and network.
type sandbox struct {
	step
	id      string
	attempt uint32
	ready   bool
	ips     []string
}

func (w *worker) cgroup() string { return cgroupPrefix + string(w.uid) }

func (w *worker) hostsPath() string { return filepath.Join(w.Volumes.PodDir(w.uid), "etc-hosts") }

func (w *worker) listSandboxes() ([]*runtimeapi.PodSandbox, error) {
	return w.Runtime.ListPodSandbox(w.ctx, &runtimeapi.PodSandboxFilter{LabelSelector: map[string]string{podUIDLabel: string(w.uid)}})
}

func (w *worker) adoptSandbox() error {
	found, err := w.listSandboxes()
	for _, s := range found {
		if attempt := s.GetMetadata().GetAttempt(); attempt >= w.sandbox.attempt {
			w.sandbox = sandbox{id: s.Id, attempt: attempt, ready: s.State == runtimeapi.PodSandboxState_SANDBOX_READY}
		}
	}
	if err == nil && w.sandbox.ready {
		w.sandbox.ips, err = w.addresses(w.pod, w.sandbox.id)
	}
	return err
}

func (w *worker) addresses(pod *corev1.Pod, sandboxID string) ([]string, error) {
	if pod.Spec.HostNetwork {
		return w.HostIPs, nil
	}
	answer, err := w.Runtime.PodSandboxStatus(w.ctx, sandboxID, false)
	network := answer.GetStatus().GetNetwork()
	if network.GetIp() == "" {
		return nil, err
	}
	ips := []string{network.Ip}
	for _, more := range network.AdditionalIps {
		ips = append(ips, more.Ip)
	}
	return ips, nil
}

// replaceSandbox makes the pod's first sandbox, or a new one in which all begins again.
func (w *worker) replaceSandbox() {
	for c := range w.all() {
		if r := c.current; r.running() && r.stopBy.IsZero() {
			r.unhealthy = true
		}
	}
	if !w.stopAll(time.Now().Add(w.grace()), true) || !w.volumes.Complete || !w.due(&w.sandbox.step) {
		return
	}
	pod, attempt := w.pod, w.sandbox.attempt
	if w.sandbox.id != "" {
		attempt++
		w.event(pod, "", corev1.EventTypeNormal, "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.")
	}
	if w.sandbox.busy = true; w.sandbox.delay == 0 {
		w.hold(Hold)
	}
	clean := w.sandbox.id == "" && w.sandbox.delay == 0
	w.task(func() func() {
		id, err := w.runSandbox(pod, attempt, clean)
		var ips []string
		if err == nil {
			ips, err = w.addresses(pod, id)
		}
		if err != nil {
			w.warn(pod, "FailedCreatePodSandBox", fmt.Errorf("Failed to create pod sandbox: %w", err))
		}
		return func() {
			if w.sandbox.finish(err, 250*time.Millisecond, 15*time.Second); id != "" {
				w.sandbox.id, w.sandbox.attempt = id, attempt
			}
			if err != nil {
				return
			}
			w.sandbox.ready, w.sandbox.ips, w.initDone = true, ips, 0
			for c := range w.all() {
				if c.isInit() && c.current != nil {
					c.current.again = true
				}
			}
		}
	})
}

// runSandbox first stops any earlier sandboxes, unless the pod is known to have had none.
func (w *worker) runSandbox(pod *corev1.Pod, attempt uint32, clean bool) (string, error) {
	if !pod.Spec.HostNetwork && w.NetworkReady != nil {
		select {
		case <-w.NetworkReady:
		case <-w.starts.Done():
			return "", w.starts.Err()
		}
	}
	if !clean {
		if err := w.stopSandboxes(); err != nil {
			return "", err
		}
	}
	if err := os.Remove(w.hostsPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	var handler string
	if name := ptr.Deref(pod.Spec.RuntimeClassName, ""); name != "" {
		class, err := client.RuntimeClasses(w.Client).Get(w.starts, object.Key{Name: name})
		if err != nil {
			return "", err
		}
		handler = class.Handler
	}
	config, _, warnings, err := w.sandboxConfig(pod, attempt)
	if err != nil {
		return "", err
	}
	for _, warning := range warnings {
		w.event(pod, "", corev1.EventTypeWarning, "DNSConfigForming", "%s", warning)
	}
	defer w.sandboxTurns.take()()
	// The pod's folder comes first: it is what tells a later process that there is anything to remove.
	if err := errors.Join(os.MkdirAll(w.Volumes.PodDir(w.uid), 0o750), os.MkdirAll(w.logDir, 0o755)); err != nil {
		return "", err
	}
	if err := w.Cgroups.Apply(w.cgroup(), config.GetLinux().GetResources(), w.PodPidsLimit); err != nil {
		return "", err
	}
	return w.Runtime.RunPodSandbox(w.ctx, config, handler)
}

func (w *worker) sandboxConfig(pod *corev1.Pod, attempt uint32) (config *runtimeapi.PodSandboxConfig, isolation translate.Isolation, warnings []string, err error) {
	isolation.SeccompDir = filepath.Join(w.RootDir, "seccomp")
	if !ptr.Deref(pod.Spec.HostUsers, true) {
		if isolation.IDs, err = w.userIDs.allocate(w.Volumes, w.uid); err != nil {
			return nil, isolation, nil, fmt.Errorf("allocate the IDs of a user namespace: %w", err)
		}
	}
	if config, err = isolation.Sandbox(pod, attempt, w.ClusterDomain); err != nil {
		return nil, isolation, nil, err
	}
	resolvConf, err := os.ReadFile(w.ResolvConf)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, isolation, nil, err
	}
	config.DnsConfig, warnings = translate.DNS(pod, translate.ParseResolvConf(string(resolvConf)), w.ClusterDNS, w.ClusterDomain)
	config.LogDirectory = w.logDir
	if host.Windows {
		config.Linux, config.Windows = nil, translate.WindowsSandbox(pod)
		return config, isolation, warnings, nil
	}
	config.Linux.CgroupParent = w.Cgroups.Parent(w.cgroup())
	config.Linux.Resources = translate.PodResources(pod, w.Node().Status.Capacity)
	return config, isolation, warnings, nil
}

func (w *worker) stopSandboxes() error {
	found, err := w.listSandboxes()
	for _, s := range found {
		err = errors.Join(err, w.Runtime.StopPodSandbox(w.ctx, s.Id))
	}
	return err
}
