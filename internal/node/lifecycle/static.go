package lifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// statics is the pods that come from files. Each has a hash of its file for a UID, and is shown in
// the API by a mirror, which names that hash.
type statics struct {
	wanted  []*corev1.Pod
	running map[object.Key]*worker
	mirrors map[object.Key]*corev1.Pod
}

func mirrored(mirror *corev1.Pod) types.UID {
	return types.UID(mirror.Annotations[corev1.MirrorPodAnnotationKey])
}

// SetStatic makes these the static pods. One that has changed starts when its old self has gone.
// It may be called only while the manager runs.
func (m *Manager) SetStatic(wanted []*corev1.Pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.statics.wanted = wanted
	for _, w := range m.statics.running {
		if !slices.ContainsFunc(wanted, func(pod *corev1.Pod) bool { return pod.UID == w.uid }) {
			w.post(func() { w.gone = true })
		}
	}
	m.startStatics()
}

// startStatics is called with mu held.
func (m *Manager) startStatics() {
	s := &m.statics
	if s.running == nil {
		s.running, s.mirrors = map[object.Key]*worker{}, map[object.Key]*corev1.Pod{}
	}
	for key, w := range s.running {
		if m.workers[w.uid] != w {
			delete(s.running, key)
		}
	}
	for _, pod := range s.wanted {
		if key := object.KeyOf(pod); s.running[key] == nil && m.workers[pod.UID] == nil {
			s.running[key] = m.takeOn(pod, true)
		}
	}
	for _, mirror := range s.mirrors {
		m.mirrorChanged(mirror, true)
	}
}

// mirrorChanged is called with mu held. A mirror that is deleted or shows no pod is removed.
func (m *Manager) mirrorChanged(mirror *corev1.Pod, exists bool) {
	key := object.KeyOf(mirror)
	w := m.statics.running[key]
	switch {
	case !exists:
		if delete(m.statics.mirrors, key); w != nil {
			w.post(func() {
				if w.writing.retryAt = (time.Time{}); w.object != nil && w.object.UID == mirror.UID {
					w.object = nil
				}
			})
		}
		return
	case w != nil && w.uid == mirrored(mirror) && mirror.DeletionTimestamp == nil:
		w.post(func() { w.see(mirror) })
	default:
		m.spawn(func() {
			for client.Pods(m.Client).Delete(m.ctx, mirror, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}) != nil && m.ctx.Err() == nil {
				select {
				case <-time.After(firstBackOff):
				case <-m.ctx.Done():
				}
			}
		})
	}
	m.statics.mirrors[key] = mirror
}

// createMirror shows a static pod in the API. The watch of pods then delivers the mirror.
func (w *worker) createMirror() {
	if !w.due(&w.writing) {
		return
	}
	w.writing.busy = true
	mirror, node := w.wanted.DeepCopy(), w.Node()
	mirror.UID, mirror.Status = "", corev1.PodStatus{}
	metav1.SetMetaDataAnnotation(&mirror.ObjectMeta, corev1.MirrorPodAnnotationKey, string(w.uid))
	mirror.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}}
	key := object.KeyOf(mirror)
	w.task(func() func() {
		_, err := client.Pods(w.Client).Create(w.ctx, mirror)
		return func() {
			if err != nil && !apierrors.IsAlreadyExists(err) {
				w.Log.Warn("cannot show a static pod in the API", "pod", key, "error", err)
			}
			if w.writing.finish(err, 100*time.Millisecond, time.Minute); err == nil && w.object == nil {
				w.writing.retryAt = time.Now().Add(time.Second)
			}
		}
	})
}
