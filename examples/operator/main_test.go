package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/proa-project/proa/proatest"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// start gives a test a cluster of its own, with the operator running.
func start(t *testing.T) client.Client {
	t.Helper()
	ctrl.SetLogger(klog.Logger{})
	cluster := proatest.New(t, proatest.WithCRDs("config"), proatest.WithWebhooks("config"), proatest.WithNodes(2))
	at := cluster.Webhook
	manager, err := newManager(cluster.Config, ctrl.Options{
		WebhookServer: webhook.NewServer(webhook.Options{Host: at.Host, Port: at.Port, CertDir: at.CertDir}),
		Metrics:       metrics.Options{BindAddress: "0"},
		Controller:    config.Controller{SkipNameValidation: new(true)}, // each test has a controller of this name
	})
	must(t, err)
	stopped := make(chan error)
	go func() { stopped <- manager.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-stopped) })
	eventually(t, "the webhook answers", func() bool { return manager.GetWebhookServer().StartedChecker()(nil) == nil })
	c, err := client.New(cluster.Config, client.Options{Scheme: manager.GetScheme()})
	must(t, err)
	return c
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil }) != nil {
		t.Fatalf("never saw that %s", what)
	}
}

func website(image string) *Website {
	return &Website{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "shop"}, Spec: WebsiteSpec{Image: image, Replicas: new(int32(3))}}
}

func TestAWebsiteRunsUntilItIsDeleted(t *testing.T) {
	t.Parallel()
	c, ctx, site := start(t), t.Context(), website("nginx:1.27")
	must(t, c.Create(ctx, site))
	eventually(t, "three replicas are ready", func() bool {
		must(t, c.Get(ctx, client.ObjectKeyFromObject(site), site))
		return site.Status.ReadyReplicas == 3
	})

	must(t, c.Delete(ctx, site))
	eventually(t, "its Deployment and pods are collected", func() bool {
		deployments, pods := &appsv1.DeploymentList{}, &corev1.PodList{}
		must(t, c.List(ctx, deployments))
		must(t, c.List(ctx, pods))
		return len(deployments.Items)+len(pods.Items) == 0
	})
}

func TestAnUnpinnedImageIsRefused(t *testing.T) {
	t.Parallel()
	if err := start(t).Create(t.Context(), website("nginx:latest")); err == nil || !strings.Contains(err.Error(), "needs a version") {
		t.Errorf("creating it gave %v", err)
	}
}
