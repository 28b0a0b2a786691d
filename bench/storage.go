//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/kubernetes"
)

func claim(ctx context.Context, t *trial) error {
	if err := t.boot(ctx); err != nil {
		return err
	}
	install := exec.CommandContext(ctx, filepath.Join(t.Lab, "storage", "install-driver"))
	install.Env = append(os.Environ(), "CLUSTER_DIR="+t.Dir, "KUBECONFIG="+filepath.Join(t.Dir, "admin.conf"))
	if output, err := install.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	var times []float64
	for i := range 6 {
		name := nameOf(i)
		pod := newPod(name, name)
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
		wanted := &corev1.PersistentVolumeClaim{Name: name, Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new("pool"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}},
		}}
		took, err := t.readyPods("app="+name, 1).after(ctx, func() error {
			return errors.Join(create(ctx, t.client.CoreV1().PersistentVolumeClaims(namespace), wanted), create(ctx, t.client.CoreV1().Pods(namespace), pod))
		})
		if err != nil {
			return err
		}
		times = append(times, milliseconds(took))
	}
	t.Figures["claim"] = quantile(times[1:], 0.5) // the first waits for the sidecars to start
	return nil
}

// onEtcd gives either side the same three members.
func onEtcd(ctx context.Context, t *trial) error {
	dir, err := os.MkdirTemp(filepath.Join(os.Getenv("LAB"), "run"), "etcd")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var clientURLs, peers []string
	for i := range 3 {
		clientURLs, peers = append(clientURLs, fmt.Sprintf("http://127.0.0.%d:2379", i+1)), append(peers, fmt.Sprintf("m%d=http://127.0.0.%d:2380", i, i+1))
	}
	for i, peer := range peers {
		name, url, _ := strings.Cut(peer, "=")
		member := exec.CommandContext(ctx, "etcd", "--name", name, "--data-dir", filepath.Join(dir, name), "--initial-cluster", strings.Join(peers, ","),
			"--listen-peer-urls", url, "--initial-advertise-peer-urls", url, "--listen-client-urls", clientURLs[i], "--advertise-client-urls", clientURLs[i])
		if err := member.Start(); err != nil {
			return err
		}
	}
	endpoints := strings.Join(clientURLs, ",")
	if err := errors.Join(os.Setenv("UPSTREAM_ETCD", endpoints), os.Setenv("PROA_ARGS", os.Getenv("PROA_ARGS")+" --etcd "+endpoints), t.launchReady(ctx, apiAlone)); err != nil {
		return err
	}
	all, err := t.crowd(ctx)
	if err != nil {
		return err
	}
	n := t.count(5000)
	nanoseconds, err := growth(cpu, func() error {
		return all.each(n, func(c *kubernetes.Clientset, i int) error { return createConfigMap(ctx, c, i) })
	})
	if err == nil {
		t.Figures["etcd-create"] = nanoseconds / float64(time.Microsecond) / float64(n)
	}
	return err
}
