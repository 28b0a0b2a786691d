// Package static reads the pods that a folder of files asks for.
//
// A file that cannot be read or is not valid is reported, and leaves its pods as they were, so that
// a slip in an edit stops nothing.
package static

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/manifest"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// settle lets whoever is saving a file finish.
const settle = 100 * time.Millisecond

// Folder is the source of a node's static pods.
type Folder struct {
	// Dir is empty if there is none.
	Dir      string
	NodeName string
	// Check gives a pod the API's defaults, and says what the API would refuse.
	Check func(*corev1.Pod) error
	Log   *slog.Logger

	byFile map[string][]*corev1.Pod
}

// Read returns the pods of the files that end in .yaml, .yml or .json.
func (f *Folder) Read() []*corev1.Pod {
	entries, _ := os.ReadDir(f.Dir) // Watch makes a missing one, and reports what else is wrong
	byFile := map[string][]*corev1.Pod{}
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() || strings.HasPrefix(name, ".") || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
			continue
		}
		var err error
		if byFile[name], err = f.readFile(filepath.Join(f.Dir, name)); err != nil {
			f.Log.Warn("cannot use a static pod's file", "file", name, "error", err)
			byFile[name] = f.byFile[name]
		}
	}
	f.byFile = byFile
	var all []*corev1.Pod
	for _, name := range slices.Sorted(maps.Keys(byFile)) {
		for _, pod := range byFile[name] {
			if slices.ContainsFunc(all, func(other *corev1.Pod) bool { return object.KeyOf(other) == object.KeyOf(pod) }) {
				f.Log.Warn("a static pod is ignored, as an earlier file has one of its name", "file", name, "pod", object.KeyOf(pod))
			} else {
				all = append(all, pod)
			}
		}
	}
	return all
}

func (f *Folder) readFile(path string) ([]*corev1.Pod, error) {
	manifests, err := manifest.Read(path)
	if err != nil {
		return nil, err
	}
	var found []*corev1.Pod
	for _, m := range manifests {
		if m.GetAPIVersion() != "v1" || m.GetKind() != "Pod" {
			return nil, fmt.Errorf("%s is a %s, and only a Pod can be static", m.GetName(), m.GetKind())
		}
		pod := &corev1.Pod{}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(m.Object, pod, true); err != nil {
			return nil, err
		}
		// The hash is of what was written, so that a release with other defaults restarts nothing.
		written, err := json.Marshal(m.Object)
		if err != nil {
			return nil, err
		}
		hash := sha256.Sum256(append(written, f.NodeName...))
		pod.ObjectMeta = metav1.ObjectMeta{
			Name: pod.Name + "-" + f.NodeName, Namespace: cmp.Or(pod.Namespace, metav1.NamespaceDefault),
			UID: types.UID(fmt.Sprintf("%x", hash[:16])), Labels: pod.Labels, Annotations: pod.Annotations,
		}
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "kubernetes.io/config.source", "file")
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "kubernetes.io/config.hash", string(pod.UID))
		pod.Spec.NodeName = f.NodeName
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
		for ref := range pods.References(pod) {
			return nil, fmt.Errorf("static pods may not reference %s, as pod %s does", ref.Resource, m.GetName())
		}
		if err := f.Check(pod); err != nil {
			return nil, err
		}
		found = append(found, pod)
	}
	return found, nil
}

// Watch calls changed with all the pods whenever a file may have changed, until ctx ends.
func (f *Folder) Watch(ctx context.Context, changed func([]*corev1.Pod)) error {
	if f.Dir == "" {
		return nil
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch the static pods: %w", err)
	}
	defer func() { _ = watcher.Close() }()
	for due := time.After(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Events:
			due = time.After(settle)
		case _ = <-watcher.Errors: // events were lost
			due = time.After(settle)
		case <-due:
			// The folder itself may have been removed or replaced.
			if err := errors.Join(os.MkdirAll(f.Dir, 0o750), watcher.Add(f.Dir)); err != nil {
				return fmt.Errorf("watch the static pods in %s: %w", f.Dir, err)
			}
			changed(f.Read())
		}
	}
}
