package runtime_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/imagetest"
)

type security = cri.LinuxContainerSecurityContext

func secured(edit func(*security)) containerEdit {
	return func(_ *cri.ContainerConfig, s *security) { edit(s) }
}

func mounting(mounts ...*cri.Mount) containerEdit {
	return func(c *cri.ContainerConfig, _ *security) { c.Mounts = mounts }
}

func TestTheSecurityContextIsEnforcedOrRefused(t *testing.T) {
	n := newNode(t)
	pod := n.pod(func(p *cri.PodSandboxConfig, _ *cri.NamespaceOption) { p.Linux.SecurityContext.Privileged = true })
	profile := filepath.Join(t.TempDir(), "profile.json")
	n.check(os.WriteFile(profile, []byte("\ufeff"+`{"defaultAction":"SCMP_ACT_ALLOW","syscalls":[{"names":["mknodat"],"action":"SCMP_ACT_ERRNO"}]}`), 0o600))
	local := func(path string) *cri.SecurityProfile {
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: path}
	}
	id := func(n int64) *cri.Int64Value { return &cri.Int64Value{Value: n} }
	const status = "cat /proc/self/status"
	for _, c := range []struct {
		name, steps, want string
		edit              func(*security)
	}{
		{"default capabilities", status, "CapEff:\t00000000a80425fb", func(*security) {}},
		{"default devices", "mknod /tmp/null 1 3 , echo ok", "ok", func(*security) {}},
		{"other devices", "mknod /tmp/kmsg 1 11", "operation not permitted", func(*security) {}},
		{"read-only sysctls", "write /proc/sys/net/ipv4/ip_forward 1", "read-only", func(*security) {}},
		{"masked path", "cat /etc/group , echo end", "end\n", func(s *security) { s.MaskedPaths = []string{"/etc/group"} }},
		{"one capability", status, "CapBnd:\t0000000000001000", func(s *security) {
			s.Capabilities = &cri.Capability{DropCapabilities: []string{"ALL"}, AddCapabilities: []string{"NET_ADMIN"}}
		}},
		{"unknown capability", status, "CAP_FLY is unknown", func(s *security) { s.Capabilities = &cri.Capability{AddCapabilities: []string{"fly"}} }},
		{"no capabilities for a user", status, "CapEff:\t0000000000000000", func(s *security) { s.RunAsUser = id(1000) }},
		{"user", "id", "1000 2000 [5 2000 3000]", func(s *security) { s.RunAsUser, s.SupplementalGroups = id(1000), []int64{5} }},
		{"user and group", "id", "1000 7 [7 3000]", func(s *security) { s.RunAsUser, s.RunAsGroup = id(1000), id(7) }},
		{"strict groups", "id", "1000 2000 [2000]", func(s *security) {
			s.RunAsUsername, s.SupplementalGroupsPolicy = "app", cri.SupplementalGroupsPolicy_Strict
		}},
		{"user without a name", "id , write /dev/stdout ok", "42 0 [0]\nok", func(s *security) { s.RunAsUser = id(42) }},
		{"unknown user", "id", "unable to find user nobody", func(s *security) { s.RunAsUsername = "nobody" }},
		{"no new privileges", status, "NoNewPrivs:\t1", func(s *security) { s.NoNewPrivs = true }},
		{"read-only root", "write /x y", "read-only", func(s *security) { s.ReadonlyRootfs = true }},
		{"default seccomp", "unshare", "operation not permitted", func(s *security) { s.Seccomp = &cri.SecurityProfile{} }},
		{"local seccomp", "unshare , mknod /tmp/null 1 3", "operation not permitted", func(s *security) { s.Seccomp = local(profile) }},
		{"missing seccomp", "id", "cannot load seccomp profile", func(s *security) { s.Seccomp = local("/missing") }},
		{"missing AppArmor", "id", "AppArmor profile", func(s *security) { s.Apparmor = local("missing") }},
		{"privileged", "write /proc/sys/net/ipv4/ip_forward 1 , stat /dev/kmsg , echo ok", "ok", func(s *security) { s.Privileged = true }},
	} {
		if got := n.run(pod, c.steps, secured(c.edit)); !strings.Contains(got, c.want) || c.name == "masked path" && got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
	n.wantText(n.run(n.pod(), "id", secured(func(s *security) { s.Privileged = true })), "needs a privileged sandbox")
}

func TestAnImagesUserFilesAreReadWithinIt(t *testing.T) {
	n := newNode(t)
	n.addImage("linked", v1.Config{User: "inner"}, imagetest.Layer(imagetest.File("real", "inner:x:77:88::/:\n"), imagetest.Symlink("etc/passwd", "/../real")))
	n.wantText(n.run(n.pod(), "id", withImage("linked")), "77 88")
	pipe := imagetest.File("etc/passwd", "")
	pipe.Typeflag = '6'
	n.addImage("pipe", v1.Config{}, imagetest.Layer(pipe))
	n.wantText(n.run(n.pod(), "id", withImage("pipe")), "not a regular file")
}

func TestNamespacesAreSharedAsAsked(t *testing.T) {
	n := newNode(t)
	sharing := func(a, b string) (shared []string) {
		for _, kind := range []string{"ipc", "net", "pid", "uts"} {
			if must(os.Readlink(a+"/ns/"+kind)) == must(os.Readlink(b+"/ns/"+kind)) {
				shared = append(shared, kind)
			}
		}
		return shared
	}
	process := func(id string) string { return fmt.Sprint("/proc/", n.pid(id)) }
	check := func(a, b, want string) {
		t.Helper()
		if got := strings.Join(sharing(a, b), " "); got != want {
			t.Errorf("they share %q, want %q", got, want)
		}
	}
	plain := n.pod()
	first := n.start(plain, "wait")
	check(process(first), "/proc/self", "")
	check(process(first), process(n.start(plain, "wait")), "ipc net uts")
	check(process(first), process(n.start(plain, "wait", secured(func(s *security) {
		s.NamespaceOptions = &cri.NamespaceOption{Pid: cri.NamespaceMode_TARGET, TargetId: first}
	}))), "ipc net pid uts")
	n.wantText(n.run(plain, "write /dev/shm/note hi")+n.run(plain, "cat /dev/shm/note , cat /proc/sys/kernel/hostname , cat /etc/hostname"), "hi\npod\npod\n")

	host := n.pod(func(_ *cri.PodSandboxConfig, o *cri.NamespaceOption) {
		o.Network, o.Pid, o.Ipc = cri.NamespaceMode_NODE, cri.NamespaceMode_NODE, cri.NamespaceMode_NODE
	})
	check(process(n.start(host, "wait")), "/proc/self", "ipc net pid uts")

	shared := n.pod(func(_ *cri.PodSandboxConfig, o *cri.NamespaceOption) { o.Pid = cri.NamespaceMode_POD })
	check(process(n.start(shared, "wait")), process(n.start(shared, "wait")), "ipc net pid uts")
	n.wantText(n.run(shared, "cat /proc/1/status"), "CapBnd:\t0000000000000000")
	n.check(unix.Kill(processes("pod-init")[0], unix.SIGKILL))
	n.eventually("the sandbox is not ready", func() bool {
		return must(n.PodSandboxStatus(n.ctx, shared, false)).Status.State == cri.PodSandboxState_SANDBOX_NOTREADY
	})
}

func withSysctls(sysctls map[string]string) podEdit {
	return func(p *cri.PodSandboxConfig, _ *cri.NamespaceOption) { p.Linux.Sysctls = sysctls }
}

func TestSysctlsChangeOnlyThePod(t *testing.T) {
	n := newNode(t)
	pod := n.pod(withSysctls(map[string]string{"kernel.shm_rmid_forced": "1", "net/core/somaxconn": "77"}))
	n.wantText(n.run(pod, "cat /proc/sys/kernel/shm_rmid_forced , cat /proc/sys/net/core/somaxconn"), "1\n77\n")
	for _, name := range []string{"kernel.hostname", "net/../kernel/hostname"} {
		_, err := n.tryPod(withSysctls(map[string]string{name: "x"}))
		n.wantText(fmt.Sprint(err), "would change the host")
	}
}

func TestAUserNamespaceMapsTheRootAndTheVolumes(t *testing.T) {
	if !runtime.KernelAtLeast(6, 3) {
		t.Skip("this kernel cannot map the owners of a tmpfs")
	}
	n := newNode(t)
	mapping := []*cri.IDMapping{{HostId: 131072, Length: 65536}}
	pod := n.pod(withSysctls(map[string]string{"kernel.shm_rmid_forced": "1", "net.core.somaxconn": "77"}), func(_ *cri.PodSandboxConfig, o *cri.NamespaceOption) {
		o.Pid, o.UsernsOptions = cri.NamespaceMode_POD, &cri.UserNamespace{Mode: cri.NamespaceMode_POD, Uids: mapping, Gids: mapping}
	})
	volume := filepath.Join(n.config.DataDir, "volume")
	id, err := n.tryStart(pod, "write /new x , write /volume/new x , stat /bin/tool , stat /new , cat /proc/sys/net/core/somaxconn , wait",
		mounting(&cri.Mount{HostPath: volume, ContainerPath: "/volume", UidMappings: mapping, GidMappings: mapping}))
	n.check(err)
	n.awaitOutput(id, "0:0 755\n0:0 644\n77\n")
	n.wantText(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", n.pid(id))))), "Uid:\t131072")
	var stat unix.Stat_t
	if n.check(unix.Stat(volume+"/new", &stat)); stat.Uid != 0 {
		t.Errorf("on the host the volume's file belongs to %d", stat.Uid)
	}
	out, _, err := n.ExecSync(n.ctx, id, []string{"tool", "write", "/dev/stdout", "hi"}, 0)
	n.check(errors.Join(err, n.RemovePodSandbox(n.ctx, pod)))
	n.wantText(string(out), "hi")
}

func TestVolumes(t *testing.T) {
	n := newNode(t)
	pod, dir := n.pod(), filepath.Join(n.config.DataDir, "volume")
	n.wantText(n.run(pod, "write /v/inner/a x , write /v/b x", mounting(
		&cri.Mount{HostPath: dir + "/inner", ContainerPath: "/v/inner"}, &cri.Mount{HostPath: dir, ContainerPath: "/v", Readonly: true})), "/v/b: read-only")

	follower := n.start(pod, "wait", mounting(&cri.Mount{HostPath: dir, ContainerPath: "/v", Propagation: cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER}))
	n.check(errors.Join(unix.Mount("late", dir+"/inner", "tmpfs", 0, ""), os.WriteFile(dir+"/inner/late", nil, 0o600)))
	defer func() { n.check(unix.Unmount(dir+"/inner", unix.MNT_DETACH)) }()
	out, _, err := n.ExecSync(n.ctx, follower, []string{"tool", "ls", "/v/inner"}, 0)
	n.check(err)
	n.wantText(string(out), "late")

	n.wantText(n.run(pod, "write /v/inner/a x", mounting(&cri.Mount{HostPath: dir, ContainerPath: "/v", Readonly: true, RecursiveReadOnly: true})), "read-only file system")

	image := &cri.ImageSpec{Image: "tool"}
	n.wantText(n.run(pod, "ls /v , write /v/a x", mounting(&cri.Mount{Image: image, ImageSubPath: "../../etc", ContainerPath: "/v", Readonly: true})), "group passwd\n")
	n.wantText(n.run(pod, "write /v/a x", mounting(&cri.Mount{Image: image, ContainerPath: "/v", Readonly: true})), "read-only file system")
	n.wantText(n.run(pod, "id", mounting(&cri.Mount{Image: image, ContainerPath: "/v"})), "must be mounted read-only")
	n.wantText(n.run(pod, "id", mounting(&cri.Mount{Image: image, ImageSubPath: "missing", ContainerPath: "/v", Readonly: true})), `the image has no "missing"`)
}

func TestDevicesAreAddedByPathAndByCDI(t *testing.T) {
	n := newNode(t)
	n.check(errors.Join(os.MkdirAll("/run/cdi", 0o755), os.WriteFile("/run/cdi/test.json", []byte(`{"cdiVersion":"0.6.0","kind":"example.com/gpu",
		"devices":[{"name":"0","containerEdits":{"env":["GPU=0"],"deviceNodes":[{"path":"/dev/gpu","hostPath":"/dev/null"}]}}]}`), 0o600)))
	n.wantText(n.run(n.pod(), "cat /dev/mine , cat /dev/gpu , env GPU", func(c *cri.ContainerConfig, _ *security) {
		c.Devices = []*cri.Device{{HostPath: "/dev/null", ContainerPath: "/dev/mine", Permissions: "r"}}
		c.CDIDevices = []*cri.CDIDevice{{Name: "example.com/gpu=0"}}
	}), "0\n")
}
