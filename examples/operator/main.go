// Operator keeps a Deployment for each Website, and refuses a Website whose image is not pinned.
// It is an ordinary controller-runtime program: only its test knows of Proa.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func main() {
	ctrl.SetLogger(klog.Background())
	manager, err := newManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err == nil {
		err = manager.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func newManager(config *rest.Config, options ctrl.Options) (manager ctrl.Manager, err error) {
	if options.Scheme, err = newScheme(); err != nil {
		return nil, err
	}
	if manager, err = ctrl.NewManager(config, options); err != nil {
		return nil, err
	}
	return manager, errors.Join(
		ctrl.NewControllerManagedBy(manager).For(&Website{}).Owns(&appsv1.Deployment{}).Complete(reconciler{manager.GetClient()}),
		ctrl.NewWebhookManagedBy(manager, &Website{}).WithValidator(validator{}).Complete(),
	)
}

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	site := &Website{}
	if err := r.Get(ctx, request.NamespacedName, site); err != nil || site.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r, deployment, func() error {
		labels, spec := map[string]string{"example.com/website": string(site.UID)}, &deployment.Spec
		spec.Replicas, spec.Selector, spec.Template.Labels = site.Spec.Replicas, &metav1.LabelSelector{MatchLabels: labels}, labels
		if len(spec.Template.Spec.Containers) == 0 {
			spec.Template.Spec.Containers = []corev1.Container{{Name: "web"}}
		}
		spec.Template.Spec.Containers[0].Image = site.Spec.Image
		return ctrl.SetControllerReference(site, deployment, r.Scheme())
	})
	if err != nil || site.Status.ReadyReplicas == deployment.Status.ReadyReplicas {
		return ctrl.Result{}, err
	}
	site.Status.ReadyReplicas = deployment.Status.ReadyReplicas
	return ctrl.Result{}, r.Status().Update(ctx, site)
}

type validator struct{}

func (validator) ValidateCreate(_ context.Context, site *Website) (admission.Warnings, error) {
	if _, version, _ := strings.Cut(path.Base(site.Spec.Image), ":"); version == "" || version == "latest" {
		return nil, fmt.Errorf("the image %q needs a version or a digest", site.Spec.Image)
	}
	return nil, nil
}

func (v validator) ValidateUpdate(ctx context.Context, _, site *Website) (admission.Warnings, error) {
	return v.ValidateCreate(ctx, site)
}

func (validator) ValidateDelete(context.Context, *Website) (admission.Warnings, error) {
	return nil, nil
}
