package runtime

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/jsonfile"
	"github.com/proa-project/proa/internal/runtime/supervisor"
)

// followSupervisor keeps a supervisor running, and the statuses in step with it.
func (r *Runtime) followSupervisor() {
	for pause := time.Duration(0); r.life.Err() == nil; pause = min(2*pause+10*time.Millisecond, 5*time.Second) {
		began := time.Now()
		err := r.supervisor.Watch(r.life, r.refreshAll, r.refresh)
		r.warn("follow the supervisor, so starting another", err)
		if time.Since(began) > 10*time.Second {
			pause = 0
		}
		select {
		case <-time.After(pause):
		case <-r.life.Done():
		}
	}
}

func (r *Runtime) refreshAll() {
	r.mu.RLock()
	ids := slices.AppendSeq(slices.Collect(maps.Keys(r.containers)), maps.Keys(r.sandboxes))
	r.mu.RUnlock()
	for _, id := range ids {
		r.refresh(id)
	}
}

func (r *Runtime) refresh(id string) {
	r.mu.RLock()
	c, s := r.containers[id], r.sandboxes[id]
	r.mu.RUnlock()
	if s != nil {
		r.refreshInit(s)
	}
	if c != nil {
		progress, err := supervisor.ReadProgress(r.bundle(id))
		r.warn("read what became of a container", err)
		r.advance(c, progress)
	}
}

// advance brings a container's status up to progress. It never goes back.
func (r *Runtime) advance(c *container, progress supervisor.Progress) {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	change := func(kind runtimeapi.ContainerEventType, edit func(*runtimeapi.ContainerStatus)) {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.Status, c.process = proto.CloneOf(c.Status), progress.Process
		edit(c.Status)
		r.announce(c.sandbox, c.id, kind)
	}
	if progress.StartedAt != 0 && r.state(c) == runtimeapi.ContainerState_CONTAINER_CREATED {
		change(runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT, func(s *runtimeapi.ContainerStatus) {
			s.State, s.StartedAt = runtimeapi.ContainerState_CONTAINER_RUNNING, progress.StartedAt
		})
	}
	if progress.FinishedAt == 0 || r.state(c) == runtimeapi.ContainerState_CONTAINER_EXITED {
		return
	}
	switch {
	case progress.Reason != "":
	case progress.ExitCode == 0:
		progress.Reason = "Completed"
	case r.cgroup(c.sandbox.CgroupParent, c.id).OOMKilled():
		progress.Reason = "OOMKilled"
	default:
		progress.Reason = "Error"
	}
	r.warn("record a container's exit", jsonfile.Save(filepath.Join(r.containerDir(c.id), exitFile), progress))
	change(runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT, func(s *runtimeapi.ContainerStatus) {
		s.State, s.FinishedAt, s.ExitCode = runtimeapi.ContainerState_CONTAINER_EXITED, progress.FinishedAt, progress.ExitCode
		s.Reason, s.Message = progress.Reason, progress.Message
	})
	close(c.exited)
	r.spawn(func() { r.warn("clean up after a container", r.kill(r.life, c)) })
}

type broadcaster struct {
	mu     sync.Mutex
	queues map[chan struct{}][]*runtimeapi.ContainerEventResponse // by the channel that wakes each subscriber
}

// announce queues an event for every subscriber. The caller holds r.mu, which orders events.
func (r *Runtime) announce(s *sandbox, id string, kind runtimeapi.ContainerEventType) {
	b := &r.events
	b.mu.Lock()
	defer b.mu.Unlock()
	event := &runtimeapi.ContainerEventResponse{
		ContainerId: id, ContainerEventType: kind, CreatedAt: time.Now().UnixNano(), PodSandboxStatus: s.Status, ContainersStatuses: s.statuses(),
	}
	const backlog = 1 << 16
	for wake, queue := range b.queues {
		if len(queue) == backlog {
			delete(b.queues, wake)
			continue
		}
		b.queues[wake] = append(queue, event)
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// GetContainerEvents sends every change of a container or sandbox, in order, until ctx ends. It
// calls subscribed, with nil, once no change can be missed.
func (r *Runtime) GetContainerEvents(ctx context.Context, events chan *runtimeapi.ContainerEventResponse, subscribed func(runtimeapi.RuntimeService_GetContainerEventsClient)) error {
	b, wake := &r.events, make(chan struct{}, 1)
	b.mu.Lock()
	if b.queues == nil {
		b.queues = map[chan struct{}][]*runtimeapi.ContainerEventResponse{}
	}
	b.queues[wake] = nil
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.queues, wake)
	}()
	if subscribed != nil {
		subscribed(nil)
	}
	for {
		select {
		case <-wake:
		case <-ctx.Done():
			return ctx.Err()
		case <-r.life.Done():
			return errors.New("the runtime is closed")
		}
		b.mu.Lock()
		queue, keptUp := b.queues[wake]
		b.queues[wake] = nil
		b.mu.Unlock()
		if !keptUp {
			return errors.New("container events were not read in time")
		}
		for _, event := range queue {
			select {
			case events <- event:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}
