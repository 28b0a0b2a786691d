package admission

import (
	"context"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/warning"
	security "k8s.io/pod-security-admission/admission"
	securityconfig "k8s.io/pod-security-admission/admission/api"
	securityapi "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/metrics"
	"k8s.io/pod-security-admission/policy"

	"github.com/proa-project/proa/internal/store"
)

// podSecurity enforces the Pod Security Standards that a namespace's labels ask for.
type podSecurity struct {
	store   *store.Store
	library func() (*security.Admission, error)
}

func (b builtIn) podSecurity() admission.Interface {
	p := &podSecurity{store: b.store}
	p.library = sync.OnceValues(func() (*security.Admission, error) {
		evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
		if err != nil {
			return nil, err
		}
		const level, version = string(securityapi.LevelPrivileged), securityapi.VersionLatest
		library := &security.Admission{
			Configuration: &securityconfig.PodSecurityConfiguration{Defaults: securityconfig.PodSecurityDefaults{
				Enforce: level, EnforceVersion: version, Audit: level, AuditVersion: version, Warn: level, WarnVersion: version,
			}},
			Evaluator:        evaluator,
			Metrics:          noMetrics{},
			PodSpecExtractor: security.DefaultPodSpecExtractor{},
			NamespaceGetter:  p,
			PodLister:        p,
		}
		return library, library.CompleteConfiguration()
	})
	return p
}

func (p *podSecurity) Handles(op admission.Operation) bool {
	return op == admission.Create || op == admission.Update
}

func (p *podSecurity) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	namespace, isNamespace := a.GetObject().(*corev1.Namespace)
	if !isNamespace && (security.DefaultPodSpecExtractor{}).HasPodSpec(a.GetResource().GroupResource()) {
		namespace = find[*corev1.Namespace](p.store, namespacesResource, "", a.GetNamespace())
	}
	// Every namespace has the label with its name, and one with no other has asked for nothing.
	if namespace == nil || len(namespace.Labels) <= 1 {
		return nil
	}
	library, err := p.library()
	if err != nil {
		return err
	}
	answer := library.Validate(ctx, securityAttributes{a})
	for _, text := range answer.Warnings {
		warning.AddWarning(ctx, "", text)
	}
	for key, value := range answer.AuditAnnotations {
		audit.AddAuditAnnotation(ctx, "pod-security.kubernetes.io/"+key, value)
	}
	if answer.Allowed {
		return nil
	}
	return &apierrors.StatusError{ErrStatus: *answer.Result}
}

func (p *podSecurity) GetNamespace(_ context.Context, name string) (*corev1.Namespace, error) {
	if namespace := find[*corev1.Namespace](p.store, namespacesResource, "", name); namespace != nil {
		return namespace, nil
	}
	return nil, apierrors.NewNotFound(namespacesResource, name)
}

func (p *podSecurity) ListPods(_ context.Context, namespace string) ([]*corev1.Pod, error) {
	return list[*corev1.Pod](p.store, podsResource, namespace), nil
}

type securityAttributes struct{ admission.Attributes }

func (a securityAttributes) GetOperation() admissionv1.Operation {
	return admissionv1.Operation(a.Attributes.GetOperation())
}
func (a securityAttributes) GetObject() (runtime.Object, error) { return a.Attributes.GetObject(), nil }
func (a securityAttributes) GetOldObject() (runtime.Object, error) {
	return a.Attributes.GetOldObject(), nil
}
func (a securityAttributes) GetUserName() string { return a.GetUserInfo().GetName() }

type noMetrics struct{}

func (noMetrics) RecordEvaluation(metrics.Decision, securityapi.LevelVersion, metrics.Mode, securityapi.Attributes) {
}
func (noMetrics) RecordExemption(securityapi.Attributes)   {}
func (noMetrics) RecordError(bool, securityapi.Attributes) {}
