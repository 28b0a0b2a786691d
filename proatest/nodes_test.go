package proatest_test

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/proa-project/proa/internal/pods"
	"github.com/proa-project/proa/proatest"
)

func newPod(name string) *corev1.Pod {
	return &corev1.Pod{
		Name: name, Labels: map[string]string{"app": "web"},
		Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Name: "init", Image: "web:1"}}, Containers: []corev1.Container{{Name: "main", Image: "web:1"}}},
	}
}

func newDeployment() *appsv1.Deployment {
	pod := newPod("")
	return &appsv1.Deployment{Name: "web", Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(6)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
	}}
}

func TestWithoutNodesPodsAreMadeAndWait(t *testing.T) {
	c := kubernetes.NewForConfigOrDie(proatest.Start(t, proatest.WithWorkloads()))
	must(c.AppsV1().Deployments("default").Create(t.Context(), newDeployment(), create))
	eventually(t, "six pods wait", func() bool {
		return len(must(c.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{FieldSelector: "status.phase=Pending"})).Items) == 6
	})
}

func TestADeploymentRollsOnSimulatedNodes(t *testing.T) {
	c, ctx := kubernetes.NewForConfigOrDie(proatest.Start(t, proatest.WithNodes(3))), t.Context()
	deployments := c.AppsV1().Deployments("default")
	runs := func(image string) func() bool {
		return func() bool {
			all := must(c.CoreV1().Pods("default").List(ctx, list)).Items
			return len(all) == 6 && must(deployments.Get(ctx, "web", get)).Status.AvailableReplicas == 6 &&
				!slices.ContainsFunc(all, func(p corev1.Pod) bool { return !pods.Ready(&p) || p.Status.ContainerStatuses[0].Image != image })
		}
	}
	must(deployments.Create(ctx, newDeployment(), create))
	eventually(t, "the first image runs", runs("web:1"))
	must(deployments.Patch(ctx, "web", types.StrategicMergePatchType, []byte(`{"spec":{"template":{"spec":{"containers":[{"name":"main","image":"web:2"}]}}}}`), metav1.PatchOptions{}))
	eventually(t, "only the second image runs", runs("web:2"))
	check(deployments.Delete(ctx, "web", metav1.DeleteOptions{}))
	eventually(t, "no pod is left", func() bool { return len(must(c.CoreV1().Pods("default").List(ctx, list)).Items) == 0 })
}

func TestATestDecidesWhenAPodIsReadyAndWhenItEnds(t *testing.T) {
	c, ctx := kubernetes.NewForConfigOrDie(proatest.Start(t, proatest.WithNodes(1))), t.Context()
	api, spec := c.CoreV1().Pods("default"), newPod("").Spec
	spec.RestartPolicy, spec.ReadinessGates = corev1.RestartPolicyNever, []corev1.PodReadinessGate{{ConditionType: "example.com/warm"}}
	must(c.BatchV1().Jobs("default").Create(ctx, &batchv1.Job{Name: "job", Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: spec}}}, create))
	var running []corev1.Pod
	eventually(t, "a pod runs", func() bool {
		running = must(api.List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})).Items
		return len(running) == 1
	})
	if pods.Ready(&running[0]) {
		t.Error("it is ready before its gate has opened")
	}
	say := func(status string) {
		must(api.Patch(ctx, running[0].Name, types.StrategicMergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status"))
	}
	say(`{"conditions":[{"type":"example.com/warm","status":"True"}]}`)
	eventually(t, "it is ready", func() bool { return pods.Ready(must(api.Get(ctx, running[0].Name, get))) })
	say(`{"phase":"Succeeded"}`)
	eventually(t, "the Job is complete", func() bool {
		return must(c.BatchV1().Jobs("default").Get(ctx, "job", get)).Status.CompletionTime != nil
	})
}
