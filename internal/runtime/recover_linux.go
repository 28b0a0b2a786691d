package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/cgroup"
	"github.com/proa-project/proa/internal/runtime/jsonfile"
	"github.com/proa-project/proa/internal/runtime/mounts"
	"github.com/proa-project/proa/internal/runtime/supervisor"
)

// each calls do with the name of everything in dir, which need not exist.
func each(dir string, do func(id string) error) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, do(entry.Name()))
	}
	return err
}

// recover reads the records, and removes whatever has none.
func (r *Runtime) recover() error {
	if err := each(r.sandboxRecord(""), r.recoverSandbox); err != nil {
		return err
	}
	if err := each(r.containerDir(""), r.recoverContainer); err != nil {
		return err
	}
	r.warn("remove a stray container", each(r.bundle(""), func(id string) error {
		if r.containers[id] != nil || r.sandboxes[id] != nil {
			return nil
		}
		r.killBundle(id)
		return errors.Join(mounts.RemoveAll(filepath.Join(r.handlers[""].stateDir, id)), mounts.RemoveAll(r.bundle(id)))
	}))
	return each(r.sandboxDir(""), func(id string) error {
		if r.sandboxes[id] == nil {
			r.spawn(func() { // the network may not run yet
				r.warn("remove a stray sandbox", errors.Join(r.network.Detach(r.life, id), mounts.RemoveAll(r.sandboxDir(id))))
			})
		}
		return nil
	})
}

func (l layout) killBundle(id string) {
	progress, _ := supervisor.ReadProgress(l.bundle(id))
	_ = progress.Process.Signal(unix.SIGKILL) // it may have ended
}

func errLater(path string) error { return fmt.Errorf("%s is from a later release of Proa", path) }

func (r *Runtime) recoverSandbox(id string) error {
	var record sandboxRecord
	err := jsonfile.Load(r.sandboxRecord(id), &record)
	if record.Format > recordFormat {
		return errLater(r.sandboxRecord(id))
	}
	if err != nil || record.Status.GetId() != id {
		return mounts.RemoveAll(r.sandboxRecord(id))
	}
	s := r.newSandbox(record)
	lost := slices.ContainsFunc(s.namespaces(), func(ns namespace) bool { return !isNamespace(s.pinned(ns.file)) })
	if !lost && jsonfile.Load(s.file(readyFile), &s.Status.Network) == nil {
		s.Status.State = runtimeapi.PodSandboxState_SANDBOX_READY
	}
	r.sandboxes[id], r.names[s.name] = s, id
	r.refreshInit(s)
	return nil
}

func (r *Runtime) recoverContainer(id string) error {
	var record containerRecord
	dir := r.containerDir(id)
	err := jsonfile.Load(filepath.Join(dir, recordFile), &record)
	if record.Format > recordFormat {
		return errLater(dir)
	}
	s := r.sandboxes[record.SandboxID]
	if err != nil || s == nil || record.Status.GetId() != id {
		return mounts.RemoveAll(dir)
	}
	c := r.newContainer(s, record)
	c.Status.State = runtimeapi.ContainerState_CONTAINER_CREATED // a resize saves a later one
	r.mu.Lock()
	r.containers[id], s.containers[id], r.names[c.name] = c, c, id
	r.mu.Unlock()
	for _, image := range c.Images {
		r.images.Resume(image)
	}
	var progress supervisor.Progress
	switch {
	case jsonfile.Load(filepath.Join(dir, exitFile), &progress) == nil:
	case exists(filepath.Join(r.bundle(id), specFile)):
		if progress, err = supervisor.ReadProgress(r.bundle(id)); err != nil {
			return err
		}
	default:
		progress = supervisor.Progress{StartedAt: c.Status.CreatedAt}
		progress.Lose(time.Now().UnixNano(), "The machine was restarted while the container ran")
	}
	r.advance(c, progress)
	return nil
}

// Reset kills every container, and removes their cgroups and mounts and what the runtime keeps in
// runDir. It returns ErrRunning, having changed nothing, while the runtime is open.
func Reset(ctx context.Context, runDir string) error {
	l := layout{run: filepath.Join(runDir, ownName)}
	if exists(l.run) {
		lock, err := l.lock()
		if err != nil {
			return err
		}
		defer func() { _ = lock.Close() }()
	}
	_ = each(l.bundle(""), func(id string) error { l.killBundle(id); return nil })
	if err := errors.Join(cgroup.Release(ctx, runDir), supervisor.Stop(ctx, l.run)); err != nil {
		return err
	}
	return mounts.RemoveAll(l.run)
}

// RemoveData removes the images and the containers' files in dataDir, if it has any.
func RemoveData(dataDir string) error {
	l := layout{data: filepath.Join(dataDir, ownName)}
	images := filepath.Join(l.data, imagesName)
	if !exists(filepath.Join(images, "layers")) {
		return nil
	}
	if err := errors.Join(mounts.RemoveAll(l.containerDir("")), mounts.RemoveAll(l.sandboxRecord(""))); err != nil {
		return err
	}
	return errors.Join(mounts.RemoveAll(images), mounts.RemoveIfEmpty(l.data))
}
