//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// boot brings up one node with one pod.
func (t *trial) boot(ctx context.Context) error {
	if err := t.launch(ctx, oneNode); err != nil {
		return err
	}
	readyNode := goal[*corev1.Node]{t.client.CoreV1().Nodes(), metav1.ListOptions{}, 1, func(node *corev1.Node, _ bool) bool {
		return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	}}
	if err := t.awaitReadyz(ctx); err != nil {
		return err
	}
	if err := readyNode.await(ctx); err != nil {
		return err
	}
	t.Figures["boot"] = milliseconds(time.Since(t.launched))
	_, err := t.readyPods("app=first", 1).after(ctx, func() error {
		// It is refused until the default service account exists.
		return retry(ctx, func() error { return create(ctx, t.client.CoreV1().Pods(namespace), newPod("first", "first")) })
	})
	if err == nil {
		t.Figures["first-pod"] = milliseconds(time.Since(t.launched))
	}
	return err
}

func start(ctx context.Context, t *trial) error {
	if err := t.boot(ctx); err != nil || !t.wants("idle-memory", "pod-start") {
		return err
	}
	if err := pause(ctx, t.Settle); err != nil {
		return err
	}
	bytes, err := sum(memory)
	if err != nil {
		return err
	}
	t.Figures["idle-memory"] = bytes / megabyte

	var times []float64
	for i := range 11 {
		name := fmt.Sprint("pod-", i)
		took, err := t.readyPods("app="+name, 1).after(ctx, func() error {
			return create(ctx, t.client.CoreV1().Pods(namespace), newPod(name, name))
		})
		if err != nil {
			return err
		}
		times = append(times, milliseconds(took))
	}
	t.Figures["pod-start"] = quantile(times, 0.5)
	return nil
}

func node(ctx context.Context, t *trial) error {
	if err := t.boot(ctx); err != nil {
		return err
	}
	for _, step := range []struct {
		rows []string
		run  func(context.Context) error
	}{
		{[]string{"idle-cpu", "idle-writes"}, t.idle},
		{[]string{"edit-configmap"}, t.editConfigMap},
		{[]string{"deployment", "pod-memory"}, t.deploy},
		{[]string{"rolling-update"}, t.roll},
	} {
		if t.wants(step.rows...) {
			if err := step.run(ctx); err != nil {
				return fmt.Errorf("%s: %w", step.rows[0], err)
			}
		}
	}
	return nil
}

func (t *trial) idle(ctx context.Context) error {
	if err := pause(ctx, t.Settle); err != nil {
		return err
	}
	window := 3 * t.Settle
	var nanoseconds float64
	bytes, err := growth(written, func() (err error) {
		nanoseconds, err = growth(cpu, func() error { return pause(ctx, window) })
		return err
	})
	if err == nil {
		t.Figures["idle-cpu"] = 1000 * nanoseconds / float64(window)
		t.Figures["idle-writes"] = bytes / kilobyte / window.Minutes()
	}
	return err
}

func (t *trial) editConfigMap(ctx context.Context) error {
	const name = "reader"
	pods, maps := t.client.CoreV1().Pods(namespace), t.client.CoreV1().ConfigMaps(namespace)
	pod := newPod(name, name)
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.Volumes = []corev1.Volume{{Name: "config",
		ConfigMap: &corev1.ConfigMapVolumeSource{Name: name}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "config", MountPath: "/config"}}
	pod.Spec.Containers[0].Command = []string{"sh", "-c", "until grep -q edited /config/value; do sleep 0.01; done"}
	if err := create(ctx, maps, newConfigMap(name)); err != nil {
		return err
	}
	if _, err := t.readyPods("app="+name, 1).after(ctx, func() error { return create(ctx, pods, pod) }); err != nil {
		return err
	}
	if err := pause(ctx, t.Settle/5); err != nil { // or the edit would ride on the pod's start
		return err
	}
	exited := goal[*corev1.Pod]{pods, named(name), 1, func(pod *corev1.Pod, _ bool) bool { return pod.Status.Phase == corev1.PodSucceeded }}
	took, err := exited.after(ctx, func() error {
		_, err := maps.Patch(ctx, name, types.MergePatchType, []byte(`{"data": {"value": "edited"}}`), metav1.PatchOptions{})
		return err
	})
	if err == nil {
		t.Figures["edit-configmap"] = milliseconds(took)
	}
	return err
}

func (t *trial) runDeployment(ctx context.Context, app string, replicas int) (time.Duration, error) {
	return t.readyPods("app="+app, replicas).after(ctx, func() error {
		return create(ctx, t.client.AppsV1().Deployments(namespace), newDeployment(app, replicas))
	})
}

func (t *trial) deploy(ctx context.Context) error {
	replicas := t.count(100)
	bytes, err := growth(memory, func() error {
		took, err := t.runDeployment(ctx, "many", replicas)
		if err != nil {
			return err
		}
		t.Figures["deployment"] = milliseconds(took)
		if !t.wants("pod-memory") {
			return nil
		}
		return pause(ctx, t.Settle)
	})
	if err == nil {
		t.Figures["pod-memory"] = bytes / megabyte / float64(replicas)
	}
	return err
}

func (t *trial) roll(ctx context.Context) error {
	replicas := t.count(20)
	if _, err := t.runDeployment(ctx, "rolling", replicas); err != nil {
		return err
	}
	took, err := t.readyPods("app=rolling,version=2", replicas).after(ctx, func() error {
		patch := `{"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}`
		_, err := t.client.AppsV1().Deployments(namespace).Patch(ctx, "rolling", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		return err
	})
	if err == nil {
		t.Figures["rolling-update"] = milliseconds(took)
	}
	return err
}
