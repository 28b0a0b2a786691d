//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/proa-project/proa/proatest"
)

func nameOf(i int) string { return fmt.Sprint("item-", i) }

// unscheduledPod names a scheduler that does not exist, since upstream runs none in these rows.
func unscheduledPod(i int) *corev1.Pod {
	pod := newPod("api", nameOf(i))
	pod.Spec.SchedulerName = "none"
	return pod
}

func requests(ctx context.Context, t *trial) error {
	if err := t.launch(ctx, apiAlone); err != nil {
		return err
	}
	if err := t.awaitReadyz(ctx); err != nil {
		return err
	}
	t.Figures["api-ready"] = milliseconds(time.Since(t.launched))
	if err := retry(ctx, func() error { return t.ensureAccount(ctx) }); err != nil {
		return err
	}
	all, err := t.crowd(ctx)
	if err != nil {
		return err
	}
	n := t.count(5000)
	for _, step := range []struct {
		row    string
		needed bool
		calls  int
		unit   time.Duration
		call   func(context.Context, *kubernetes.Clientset, int) error
	}{
		{"create-configmap", false, n, time.Microsecond, createConfigMap},
		{"create-pod", t.wants("patch-pod", "apply-pod", "get-pod", "list-pods"), n, time.Microsecond, createPod},
		{"get-pod", false, 2 * n, time.Microsecond, func(ctx context.Context, c *kubernetes.Clientset, i int) error {
			_, err := c.CoreV1().Pods(namespace).Get(ctx, nameOf(i%n), metav1.GetOptions{})
			return err
		}},
		{"list-pods", false, 10, time.Millisecond, listPods},
		{"patch-pod", false, n, time.Microsecond, patchPod},
		{"apply-pod", false, n, time.Microsecond, applyPod},
	} {
		if !step.needed && !t.wants(step.row) {
			continue
		}
		callers := all
		if step.calls < len(all) {
			callers = all[:1]
		}
		nanoseconds, err := growth(cpu, func() error {
			return callers.each(step.calls, func(c *kubernetes.Clientset, i int) error { return step.call(ctx, c, i) })
		})
		if err != nil {
			return fmt.Errorf("%s: %w", step.row, err)
		}
		t.Figures[step.row] = nanoseconds / float64(step.unit) / float64(step.calls)
	}
	return nil
}

func createConfigMap(ctx context.Context, c *kubernetes.Clientset, i int) error {
	return create(ctx, c.CoreV1().ConfigMaps(namespace), newConfigMap(nameOf(i)))
}

func createPod(ctx context.Context, c *kubernetes.Clientset, i int) error {
	return create(ctx, c.CoreV1().Pods(namespace), unscheduledPod(i))
}

func patchPod(ctx context.Context, c *kubernetes.Clientset, i int) error {
	patch := `{"metadata": {"labels": {"version": "2"}}}`
	_, err := c.CoreV1().Pods(namespace).Patch(ctx, nameOf(i), types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// applyPod sends the whole manifest with one label changed, as kubectl would.
func applyPod(ctx context.Context, c *kubernetes.Clientset, i int) error {
	pod := unscheduledPod(i)
	pod.APIVersion, pod.Kind, pod.Labels["version"] = "v1", "Pod", "3"
	manifest, err := json.Marshal(pod)
	if err != nil {
		return err
	}
	_, err = c.CoreV1().Pods(namespace).Patch(ctx, pod.Name, types.ApplyYAMLPatchType, manifest, metav1.PatchOptions{FieldManager: "applier", Force: new(true)})
	return err
}

func listPods(ctx context.Context, c *kubernetes.Clientset, _ int) error {
	body, err := c.CoreV1().RESTClient().Get().Namespace(namespace).Resource("pods").SetHeader("Accept", runtime.ContentTypeJSON).Stream(ctx)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, body)
	return errors.Join(err, body.Close())
}

// firstCreate times the first cluster of a new process, which gains nothing from an earlier one.
func firstCreate(ctx context.Context, t *trial) error {
	begin := t.startInProcess
	if t.Script == upstream {
		begin = func(ctx context.Context) error { // envtest's Start also waits until the server is healthy
			if err := t.launch(ctx, apiAlone); err != nil {
				return err
			}
			return t.awaitReadyz(ctx)
		}
	}
	if err := begin(ctx); err != nil {
		return err
	}
	err := retry(ctx, func() error { return createConfigMap(ctx, t.client, 0) })
	if err == nil {
		t.Figures["first-create"] = milliseconds(time.Since(t.launched))
	}
	return err
}

func (t *trial) startInProcess(ctx context.Context) error {
	if err := awaitRegistry(ctx); err != nil {
		return err
	}
	t.launched = time.Now()
	cluster, err := proatest.Run(ctx)
	if err != nil {
		return err
	}
	t.config = cluster.Config
	t.client, err = t.connect()
	return err
}

func deleteNamespace(ctx context.Context, t *trial) error {
	const name = "doomed"
	if err := t.launchReady(ctx, controlPlane); err != nil {
		return err
	}
	all, err := t.crowd(ctx)
	if err != nil {
		return err
	}
	namespaces := t.client.CoreV1().Namespaces()
	if err := create(ctx, namespaces, &corev1.Namespace{Name: name}); err != nil {
		return err
	}
	err = all.each(t.count(200), func(c *kubernetes.Clientset, i int) error {
		return create(ctx, c.CoreV1().ConfigMaps(name), newConfigMap(nameOf(i)))
	})
	if err != nil {
		return err
	}
	// The account shows that the controllers have started, which is not what this row times.
	account := goal[*corev1.ServiceAccount]{t.client.CoreV1().ServiceAccounts(name), named("default"), 1, func(*corev1.ServiceAccount, bool) bool { return true }}
	if err := account.await(ctx); err != nil {
		return err
	}
	gone := goal[*corev1.Namespace]{namespaces, named(name), 1, func(_ *corev1.Namespace, deleted bool) bool { return deleted }}
	took, err := gone.after(ctx, func() error { return namespaces.Delete(ctx, name, metav1.DeleteOptions{}) })
	if err == nil {
		t.Figures["delete-namespace"] = milliseconds(took)
	}
	return err
}
