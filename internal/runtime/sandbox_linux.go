package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/jsonfile"
	"github.com/proa-project/proa/internal/runtime/mounts"
)

type sandboxRecord struct {
	Format                               int
	Status                               *runtimeapi.PodSandboxStatus
	Hostname, LogDirectory, CgroupParent string
	Privileged                           bool
}

type sandbox struct {
	sandboxRecord
	id, name, dir string
	pins          *pins
	options       *runtimeapi.NamespaceOption
	// busy is shared by what adds to the sandbox, and held alone by what ends it.
	busy       sync.RWMutex
	containers map[string]*container // guarded by Runtime.mu
}

func (r *Runtime) newSandbox(record sandboxRecord) *sandbox {
	id, about := record.Status.Id, record.Status.Metadata
	return &sandbox{
		sandboxRecord: record, id: id, dir: r.sandboxDir(id), pins: r.pins, containers: map[string]*container{},
		name:    fmt.Sprintf("%s_%s_%s_%d", about.GetName(), about.GetNamespace(), about.GetUid(), about.GetAttempt()),
		options: record.Status.GetLinux().GetNamespaces().GetOptions(),
	}
}

func (s *sandbox) file(name string) string { return filepath.Join(s.dir, name) }
func (s *sandbox) hostNetwork() bool       { return s.options.GetNetwork() == runtimeapi.NamespaceMode_NODE }
func (s *sandbox) hostIPC() bool           { return s.options.GetIpc() == runtimeapi.NamespaceMode_NODE }
func (s *sandbox) sharesPID() bool         { return s.options.GetPid() == runtimeapi.NamespaceMode_POD }

// users returns the pod's user namespace, or nil if it has the host's.
func (s *sandbox) users() *runtimeapi.UserNamespace {
	if users := s.options.GetUsernsOptions(); users != nil && users.Mode == runtimeapi.NamespaceMode_POD {
		return users
	}
	return nil
}

// root returns who the pod's root is on the host.
func (s *sandbox) root() (uid, gid int) {
	if users := s.users(); users != nil {
		return int(users.Uids[0].HostId), int(users.Gids[0].HostId)
	}
	return 0, 0
}

// makePrivateDir makes a folder that only we and the pod's root can enter.
func (s *sandbox) makePrivateDir(path string) error {
	_, gid := s.root()
	return makeDir(path, 0o710, 0, gid)
}

func (r *Runtime) sandbox(id string) (*sandbox, error) { return find(r, r.sandboxes, "sandbox", id) }

func (r *Runtime) sandboxStatus(s *sandbox) *runtimeapi.PodSandboxStatus {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return s.Status
}

func (r *Runtime) handler(name string) (*handler, error) {
	if h := r.handlers[name]; h != nil {
		return h, nil
	}
	return nil, fmt.Errorf("no runtime for %q is configured", name)
}

// RunPodSandbox implements cri.RuntimeService.
func (r *Runtime) RunPodSandbox(ctx context.Context, config *runtimeapi.PodSandboxConfig, runtimeHandler string) (string, error) {
	if config.GetMetadata() == nil {
		return "", errors.New("the sandbox's configuration has no metadata")
	}
	h, err := r.handler(runtimeHandler)
	if err != nil {
		return "", err
	}
	security := config.GetLinux().GetSecurityContext()
	s := r.newSandbox(sandboxRecord{
		Format: recordFormat, Hostname: config.Hostname, LogDirectory: config.LogDirectory, Privileged: security.GetPrivileged(),
		CgroupParent: cmp.Or(config.GetLinux().GetCgroupParent(), r.cgroups.Parent("")),
		Status: proto.CloneOf(&runtimeapi.PodSandboxStatus{
			Id: newID(), Metadata: config.Metadata, State: runtimeapi.PodSandboxState_SANDBOX_NOTREADY, CreatedAt: time.Now().UnixNano(),
			Labels: config.Labels, Annotations: config.Annotations, RuntimeHandler: runtimeHandler,
			Network: &runtimeapi.PodSandboxNetworkStatus{},
			Linux:   &runtimeapi.LinuxPodSandboxStatus{Namespaces: &runtimeapi.Namespace{Options: security.GetNamespaceOptions()}},
		}),
	})
	if err := s.checkUsers(); err != nil {
		return "", err
	}
	if s.hostNetwork() || s.Hostname == "" {
		if s.Hostname, err = os.Hostname(); err != nil {
			return "", err
		}
	}
	if err := r.reserve(s.name, s.id); err != nil {
		return "", err
	}
	if err := r.setUp(ctx, s, config, h); err != nil {
		return "", errors.Join(err, r.tearDown(context.WithoutCancel(ctx), s), r.forget(s))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s.Status.State = runtimeapi.PodSandboxState_SANDBOX_READY
	r.sandboxes[s.id] = s
	r.announce(s, s.id, runtimeapi.ContainerEventType_CONTAINER_CREATED_EVENT)
	r.announce(s, s.id, runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT)
	return s.id, nil
}

func (r *Runtime) setUp(ctx context.Context, s *sandbox, config *runtimeapi.PodSandboxConfig, h *handler) error {
	if err := errors.Join(jsonfile.Save(r.sandboxRecord(s.id), s.sandboxRecord), s.makePrivateDir(s.dir)); err != nil {
		return err
	}
	if err := errors.Join(s.makeNamespaces(), s.makeFiles(config.DnsConfig)); err != nil {
		return err
	}
	if !s.hostNetwork() {
		addresses, err := r.network.Attach(ctx, s.id, s.pinned("net"), config)
		if err != nil {
			return fmt.Errorf("set up the pod's network: %w", err)
		}
		for i, address := range addresses {
			if network := s.Status.Network; i == 0 {
				network.Ip = address.String()
			} else {
				network.AdditionalIps = append(network.AdditionalIps, &runtimeapi.PodIP{Ip: address.String()})
			}
		}
	}
	// Some name the pod's link, so they come after it.
	if err := s.setSysctls(config.GetLinux().GetSysctls()); err != nil {
		return err
	}
	if s.sharesPID() {
		if err := r.startInit(ctx, s, h); err != nil {
			return fmt.Errorf("make the pod's process namespace: %w", err)
		}
	}
	return jsonfile.Save(s.file(readyFile), s.Status.Network)
}

// makeFiles makes what the pod's containers share: hostname, resolv.conf and /dev/shm.
func (s *sandbox) makeFiles(dns *runtimeapi.DNSConfig) error {
	resolver, err := resolvConf(dns)
	if err != nil {
		return err
	}
	uid, gid := s.root()
	for name, text := range map[string]string{"hostname": s.Hostname + "\n", "resolv.conf": resolver} {
		if err := errors.Join(writeReadable(s.file(name), text), os.Chown(s.file(name), uid, gid)); err != nil {
			return err
		}
	}
	if s.hostIPC() {
		return nil
	}
	if err := os.Mkdir(s.file("shm"), 0o700); err != nil {
		return err
	}
	options := fmt.Sprintf("mode=1777,size=65536k,uid=%d,gid=%d", uid, gid)
	return os.NewSyscallError("mount /dev/shm", unix.Mount("shm", s.file("shm"), "tmpfs", unix.MS_NOEXEC|unix.MS_NOSUID|unix.MS_NODEV, options))
}

func resolvConf(dns *runtimeapi.DNSConfig) (string, error) {
	if dns == nil {
		own, err := os.ReadFile("/etc/resolv.conf")
		if errors.Is(err, os.ErrNotExist) {
			return "", nil
		}
		return string(own), err
	}
	var text strings.Builder
	line := func(keyword string, values ...string) {
		if len(values) > 0 {
			text.WriteString(keyword + " " + strings.Join(values, " ") + "\n")
		}
	}
	line("search", dns.Searches...)
	for _, server := range dns.Servers {
		line("nameserver", server)
	}
	line("options", dns.Options...)
	return text.String(), nil
}

// StopPodSandbox kills the pod's containers, and frees its network and namespaces.
func (r *Runtime) StopPodSandbox(ctx context.Context, id string) error {
	s, err := r.sandbox(id)
	if err != nil {
		return ignoreNotFound(err)
	}
	s.busy.Lock()
	defer s.busy.Unlock()
	return r.stopSandbox(ctx, s)
}

func (r *Runtime) stopSandbox(ctx context.Context, s *sandbox) error {
	if err := r.eachContainer(s, func(c *container) error { return r.kill(ctx, c) }); err != nil {
		return err
	}
	defer r.markStopped(s)
	return r.tearDown(ctx, s)
}

func (r *Runtime) eachContainer(s *sandbox, do func(*container) error) error {
	var group errgroup.Group
	r.mu.RLock()
	for _, c := range s.containers {
		group.Go(func() error { return do(c) })
	}
	r.mu.RUnlock()
	return group.Wait()
}

func (r *Runtime) markStopped(s *sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.Status.State == runtimeapi.PodSandboxState_SANDBOX_READY {
		s.Status = proto.CloneOf(s.Status)
		s.Status.State, s.Status.Network = runtimeapi.PodSandboxState_SANDBOX_NOTREADY, &runtimeapi.PodSandboxNetworkStatus{}
		r.announce(s, s.id, runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT)
	}
}

func (r *Runtime) tearDown(ctx context.Context, s *sandbox) error {
	_ = os.Remove(s.file(readyFile))
	if s.sharesPID() {
		if err := r.dismantle(ctx, s.id, s.CgroupParent, r.handlers[r.sandboxStatus(s).RuntimeHandler]); err != nil {
			return err
		}
	}
	if !s.hostNetwork() {
		if err := r.network.Detach(ctx, s.id); err != nil {
			return fmt.Errorf("free the pod's network: %w", err)
		}
	}
	return mounts.RemoveAll(s.dir)
}

// RemovePodSandbox implements cri.RuntimeService.
func (r *Runtime) RemovePodSandbox(ctx context.Context, id string) error {
	s, err := r.sandbox(id)
	if err != nil {
		return ignoreNotFound(err)
	}
	s.busy.Lock()
	defer s.busy.Unlock()
	if err := r.stopSandbox(ctx, s); err != nil {
		return err
	}
	if err := r.eachContainer(s, func(c *container) error { return r.remove(ctx, c) }); err != nil {
		return err
	}
	return r.forget(s)
}

func (r *Runtime) forget(s *sandbox) error {
	if err := mounts.RemoveAll(r.sandboxRecord(s.id)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names[s.name] == s.id {
		delete(r.names, s.name)
	}
	if r.sandboxes[s.id] != nil {
		delete(r.sandboxes, s.id)
		r.announce(s, s.id, runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT)
	}
	return nil
}

// PodSandboxStatus implements cri.RuntimeService.
func (r *Runtime) PodSandboxStatus(_ context.Context, id string, _ bool) (*runtimeapi.PodSandboxStatusResponse, error) {
	s, err := r.sandbox(id)
	if err != nil {
		return nil, err
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return &runtimeapi.PodSandboxStatusResponse{Status: s.Status, ContainersStatuses: s.statuses(), Timestamp: time.Now().UnixNano()}, nil
}

// statuses returns those of the containers, the newest first. The caller holds Runtime.mu.
func (s *sandbox) statuses() []*runtimeapi.ContainerStatus {
	statuses := make([]*runtimeapi.ContainerStatus, 0, len(s.containers))
	for _, c := range s.containers {
		statuses = append(statuses, c.Status)
	}
	slices.SortFunc(statuses, func(a, b *runtimeapi.ContainerStatus) int { return cmp.Compare(b.CreatedAt, a.CreatedAt) })
	return statuses
}

// ListPodSandbox implements cri.RuntimeService.
func (r *Runtime) ListPodSandbox(_ context.Context, filter *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var list []*runtimeapi.PodSandbox
	for id, s := range r.sandboxes {
		st := s.Status
		if strings.HasPrefix(id, filter.GetId()) && (filter.GetState() == nil || filter.State.State == st.State) && hasLabels(st.Labels, filter.GetLabelSelector()) {
			list = append(list, &runtimeapi.PodSandbox{
				Id: id, Metadata: st.Metadata, State: st.State, CreatedAt: st.CreatedAt,
				Labels: st.Labels, Annotations: st.Annotations, RuntimeHandler: st.RuntimeHandler,
			})
		}
	}
	return list, nil
}

// UpdatePodSandboxResources has nothing to change: the pod's cgroup is the caller's.
func (r *Runtime) UpdatePodSandboxResources(_ context.Context, request *runtimeapi.UpdatePodSandboxResourcesRequest) (*runtimeapi.UpdatePodSandboxResourcesResponse, error) {
	_, err := r.sandbox(request.GetPodSandboxId())
	return &runtimeapi.UpdatePodSandboxResourcesResponse{}, err
}
