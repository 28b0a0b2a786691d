package workload

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	// An owner may create twice its size, and spareCreations more, before it has to wait.
	spareCreations = 8
	// FirstPause is the first wait. Each further wave of replacements doubles it, up to LongestPause,
	// which is also the time in which an owner earns the right to replace all of its pods once.
	FirstPause   = 100 * time.Millisecond
	LongestPause = time.Minute
)

// Throttle slows an owner whose pods are rejected or evicted as soon as they are made. Every write
// in such a cycle succeeds, so the loop's own back-off never sees it. The zero value is ready.
type Throttle struct {
	mu     sync.Mutex
	owners map[object.Key]*spending
}

type spending struct {
	uid           types.UID
	generation    int64
	spent         float64
	at, notBefore time.Time
	waves         int
}

// NotBefore returns when owner may next create pods. A change to its spec ends any wait.
func (t *Throttle) NotBefore(owner object.Object) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.current(owner); s != nil {
		return s.notBefore
	}
	return time.Time{}
}

func (t *Throttle) current(owner object.Object) *spending {
	if s := t.owners[object.KeyOf(owner)]; s != nil && s.uid == owner.GetUID() && s.generation == owner.GetGeneration() {
		return s
	}
	return nil
}

// Created records that an owner which wants size pods has just created some.
func (t *Throttle) Created(owner object.Object, created, size int) {
	if created == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	s := t.current(owner)
	if s == nil {
		if t.owners == nil {
			t.owners = map[object.Key]*spending{}
		}
		s = &spending{uid: owner.GetUID(), generation: owner.GetGeneration(), at: now}
		t.owners[object.KeyOf(owner)] = s
	}
	if s.spent -= float64(size) * float64(now.Sub(s.at)) / float64(LongestPause); s.spent <= 0 {
		s.spent, s.waves = 0, 0
	}
	s.spent, s.at = s.spent+float64(created), now
	if allowed := float64(2*size + spareCreations); s.spent > allowed {
		s.spent = allowed
		s.waves++
		s.notBefore = now.Add(controller.Backoff(FirstPause, LongestPause, s.waves))
	}
}

// Forget is for an owner that is gone, or whose pods are all ready.
func (t *Throttle) Forget(key object.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.owners, key)
}

// DiedYoung reports whether a pod has failed, although it was created only a moment ago.
func DiedYoung(pod *corev1.Pod, now time.Time) bool {
	return pod.Status.Phase == corev1.PodFailed && now.Sub(pod.CreationTimestamp.Time) < LongestPause
}
