package runtime

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/cgroup"
	"github.com/proa-project/proa/internal/runtime/jsonfile"
	"github.com/proa-project/proa/internal/runtime/mounts"
	"github.com/proa-project/proa/internal/runtime/supervisor"
)

// hooksFile marks a bundle whose OCI runtime has hooks to run at the end.
const hooksFile = "has-hooks"

func (r *Runtime) cgroup(parent, id string) cgroup.Group {
	return r.cgroups.Group(path.Join(parent, id))
}

// writeBundle adds the limits to spec, or enforces them itself, and saves it.
func (r *Runtime) writeBundle(id string, spec *specs.Spec, h *handler, limits *runtimeapi.LinuxContainerResources) error {
	devices := spec.Linux.Resources.Devices
	if h.ownCgroups {
		group := r.cgroups.Group(spec.Linux.CgroupsPath)
		if err := group.Create(); err != nil {
			return err
		}
		if err := errors.Join(group.Set(limits, 0), group.AllowDevices(devices)); err != nil {
			return err
		}
		spec.Linux.Resources, spec.Linux.CgroupsPath = nil, ""
	} else {
		resources, err := r.cgroups.ForContainer(limits)
		if err != nil {
			return err
		}
		resources.Devices = devices
		spec.Linux.Resources = resources
	}
	if spec.Hooks != nil {
		if err := writeReadable(filepath.Join(r.bundle(id), hooksFile), ""); err != nil {
			return err
		}
	}
	return jsonfile.Save(filepath.Join(r.bundle(id), specFile), spec)
}

func (r *Runtime) newLaunch(id, parent string, h *handler, scratch, verb string, args ...string) supervisor.Launch {
	launch := supervisor.Launch{Command: h.command(), Verb: verb, Args: append(args, id), Scratch: filepath.Join(r.bundle(id), scratch)}
	if h.ownCgroups {
		launch.Enter = r.cgroup(parent, id).Entrances()
	}
	return launch
}

// launch has the supervisor start a bundle. It outlasts ctx, so that the outcome is known.
func (r *Runtime) launch(ctx context.Context, id, parent string, h *handler, task supervisor.Task) (supervisor.Progress, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	task.Launch = r.newLaunch(id, parent, h, "run", "run", "--bundle", r.bundle(id))
	err := r.supervisor.Start(ctx, id, task)
	if err != nil { // the supervisor has died, and its successor knows how far it got
		err = r.supervisor.Start(ctx, id, task)
	}
	if err != nil {
		return supervisor.Progress{}, err
	}
	progress, err := supervisor.ReadProgress(r.bundle(id))
	if err == nil && progress.StartedAt == 0 {
		err = errors.New(progress.Message)
	}
	return progress, err
}

// plain reports whether we know all that a bundle's OCI runtime does once it has started it: nothing
// with its root folder, and in "delete" nothing that we cannot do without a process.
func (r *Runtime) plain(id string, h *handler) bool {
	return (h.name() == "crun" || h.name() == "runc") && !exists(filepath.Join(r.bundle(id), hooksFile))
}

// dismantle kills what is left of a bundle, and removes its cgroup, its mounts and the bundle.
func (r *Runtime) dismantle(ctx context.Context, id, parent string, h *handler) error {
	if h != nil && !r.plain(id, h) && exists(r.bundle(id)) {
		_ = h.delete(ctx, id)
	}
	if err := r.cgroup(parent, id).Destroy(ctx, r.supervisor.Pid()); err != nil {
		return err
	}
	if h != nil {
		if err := mounts.RemoveAll(filepath.Join(h.stateDir, id)); err != nil {
			return err
		}
	}
	return mounts.RemoveAll(r.bundle(id))
}
