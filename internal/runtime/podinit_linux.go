package runtime

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/supervisor"
)

// startInit starts the first process of a shared process namespace, under the sandbox's ID. The
// pod can see and perhaps trace it, so it is a container too, with nothing but our program in it.
func (r *Runtime) startInit(ctx context.Context, s *sandbox, h *handler) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	bundle := r.bundle(s.id)
	uid, gid := s.root()
	if err := errors.Join(s.makePrivateDir(bundle), makeDir(r.rootfs(s.id), 0o755, uid, gid)); err != nil {
		return err
	}
	if s.users() != nil { // the pod's root may not be able to reach it
		staged := filepath.Join(bundle, "program")
		if err := (staging{}).mount(program, staged); err != nil {
			return err
		}
		program = staged
	}
	spec := r.baseSpec(s, s.id)
	spec.Root.Readonly = true
	spec.Process = &specs.Process{
		Args: []string{"/pause", supervisor.PodInit}, Env: []string{"GOMAXPROCS=1", "HOME=/"}, Cwd: "/", User: specs.User{UID: 65535, GID: 65535},
		NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{}, OOMScoreAdj: new(max(-998, r.host.lowestOOMScore)),
	}
	spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace})
	spec.Linux.MaskedPaths, spec.Linux.ReadonlyPaths = defaultMaskedPaths(), defaultReadonlyPaths()
	spec.Mounts = append(systemMounts("ro")[:3], bind(program, "/pause", "ro"))
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}) {
		for _, libraries := range []string{"/lib", "/lib64"} {
			if exists(libraries) {
				spec.Mounts = append(spec.Mounts, bind(libraries, libraries, "ro"))
			}
		}
	}
	if spec.Linux.Seccomp, err = seccomp.GetDefaultProfile(spec); err != nil {
		return err
	}
	if err := r.writeBundle(s.id, spec, h, &runtimeapi.LinuxContainerResources{CpuShares: 2}); err != nil {
		return err
	}
	progress, err := r.launch(ctx, s.id, s.CgroupParent, h, supervisor.Task{})
	if err != nil {
		return err
	}
	return s.pin(progress.Process.Pid, "", "pid")
}

// refreshInit marks a sandbox whose first process has ended, as no container can join it any more.
func (r *Runtime) refreshInit(s *sandbox) {
	if !s.sharesPID() {
		return
	}
	if progress, err := supervisor.ReadProgress(r.bundle(s.id)); err == nil && progress.FinishedAt != 0 {
		r.markStopped(s)
	}
}
