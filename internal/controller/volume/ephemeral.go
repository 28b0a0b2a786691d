package volume

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
	"github.com/proa-project/proa/internal/volumes"
)

// ephemerals makes the claims of generic ephemeral volumes. They go with their pod, as garbage.
type ephemerals struct{ controller.Env }

func (e ephemerals) run(ctx context.Context) error {
	loop := controller.NewLoop("ephemeral volume", e.Log, plain(e.sync))
	return loop.Run(ctx,
		onPods(e.Client, func(pod *corev1.Pod) { loop.Wake(object.KeyOf(pod)) }),
		controller.On(client.PersistentVolumeClaims(e.Client), func(before, after *claim) {
			// The pod may be a successor of the claim's owner, that has waited for the name.
			if owner, ok := controller.ControllerKey(controller.Latest(before, after), "Pod"); ok && after == nil {
				loop.Wake(owner)
			}
		}))
}

func (e ephemerals) sync(ctx context.Context, key object.Key) error {
	pod, err := client.Pods(e.Client).Find(ctx, key)
	if pod == nil || !pods.Active(pod) {
		return err
	}
	for key, v := range volumes.Claims(pod) {
		if v.Ephemeral == nil {
			continue
		}
		if failure := controller.IgnoreNamespaceEnding(e.ensure(ctx, pod, key, v.Ephemeral.VolumeClaimTemplate)); failure != nil {
			e.Events.Warning(pod, "FailedBinding", "ephemeral volume %s: %v", v.Name, failure)
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (e ephemerals) ensure(ctx context.Context, pod *corev1.Pod, key object.Key, template *corev1.PersistentVolumeClaimTemplate) error {
	claims := client.PersistentVolumeClaims(e.Client)
	if c, err := claims.Find(ctx, key); err != nil {
		return err
	} else if c != nil {
		return ephemeral.VolumeIsForPod(pod, c)
	}
	template = template.DeepCopy()
	_, err := claims.Create(ctx, &claim{Spec: template.Spec,
		Namespace: key.Namespace, Name: key.Name, Labels: template.Labels, Annotations: template.Annotations,
		OwnerReferences: []metav1.OwnerReference{controller.Reference(pod)}})
	return err
}
