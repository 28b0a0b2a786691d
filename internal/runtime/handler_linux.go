package runtime

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/proa-project/proa/internal/runtime/cgroup"
)

// handler is an OCI runtime.
type handler struct {
	program, stateDir string
	// ownCgroups says that we set up cgroups in its place. See cgroup.Group.Entrances.
	ownCgroups bool
}

// DefaultProgram returns the path of the OCI runtime that runs pods without a RuntimeClass.
func DefaultProgram(cgroups *cgroup.Machine) (string, error) {
	crun, noCrun := exec.LookPath("crun")
	if noCrun == nil && !cgroups.Hybrid() {
		return crun, nil
	}
	if runc, err := exec.LookPath("runc"); err == nil {
		return runc, nil
	}
	if cgroups.Hybrid() {
		return "", errors.New("runc is not installed, and crun cannot run on this machine's hybrid cgroups; run: apt-get install runc")
	}
	return "", errors.New("neither crun nor runc is installed; run: apt-get install crun")
}

func findHandlers(configured map[string]string, cgroups *cgroup.Machine, runDir string) (map[string]*handler, error) {
	programs := map[string]string{}
	for name, program := range configured {
		path, err := exec.LookPath(program)
		if err != nil {
			return nil, fmt.Errorf("runtime handler %q: %w", name, err)
		}
		if programs[name], err = filepath.Abs(path); err != nil {
			return nil, err
		}
	}
	if programs[""] == "" {
		var err error
		if programs[""], err = DefaultProgram(cgroups); err != nil {
			return nil, err
		}
	}
	// Every containerd has this handler, so manifests count on it.
	if programs["runc"] == "" {
		programs["runc"] = programs[""]
	}
	handlers, byProgram := map[string]*handler{}, map[string]*handler{}
	for name, program := range programs {
		if byProgram[program] == nil {
			byProgram[program] = newHandler(program, cgroups, runDir)
		}
		handlers[name] = byProgram[program]
	}
	return handlers, nil
}

func newHandler(program string, cgroups *cgroup.Machine, runDir string) *handler {
	h := &handler{program: program, stateDir: filepath.Join(runDir, "oci", filepath.Base(program))}
	h.ownCgroups = h.name() == "crun" && cgroups.Group("/").Entrances() != nil
	return h
}

func (h *handler) name() string { return filepath.Base(h.program) }

func (h *handler) command() []string {
	command := []string{h.program, "--root", h.stateDir}
	if h.ownCgroups {
		return append(command, "--cgroup-manager", "disabled")
	}
	return command
}

// delete fails for a container that never ran.
func (h *handler) delete(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return exec.CommandContext(ctx, h.program, append(h.command()[1:], "delete", "--force", id)...).Run()
}
