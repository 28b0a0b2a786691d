package api

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// maxDisruptedPods bounds a budget's list of evictions that its controller has yet to count.
const maxDisruptedPods = 2000

var budgetsResource = policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")

// evict deletes a pod if its disruption budget allows.
func (a *API) evict(ctx context.Context, req *Request, body object.Object) (object.Object, error) {
	options := body.(*policyv1.Eviction).DeleteOptions
	if options == nil {
		options = &metav1.DeleteOptions{}
	}
	if unsafe := options.IgnoreStoreReadErrorWithClusterBreakingPotential; unsafe != nil && *unsafe {
		return nil, apierrors.NewInvalid(policyv1.SchemeGroupVersion.WithKind("Eviction").GroupKind(), body.GetName(), field.ErrorList{field.Invalid(
			field.NewPath("deleteOptions", "ignoreStoreReadErrorWithClusterBreakingPotential"), true, "can not be set for pod eviction, try after removing the option")})
	}
	req = a.podRequest(req, body)
	req.DryRun = req.DryRun || len(options.DryRun) > 0
	_, item, err := a.current(ctx, req)
	if err != nil {
		return nil, err
	}
	pod := item.Object.(*corev1.Pod)
	if err := checkPreconditions(req, options.Preconditions, pod); err != nil {
		return nil, err
	}
	if pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodPending && !pods.Terminal(pod) {
		if err := a.spendBudget(ctx, req, pod); err != nil {
			return nil, err
		}
	}

	// The condition is a write of its own, so from here on only the pod's identity can be required.
	options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	err = amend(ctx, a, req, func(pod *corev1.Pod) error {
		setCondition(pod, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
			Reason: "EvictionByEvictionAPI", Message: "Eviction API: evicting"})
		return checkPreconditions(req, options.Preconditions, pod)
	})
	if err == nil {
		req.admitted = true
		_, _, err = a.Delete(ctx, req, options)
	}
	return nil, err
}

// spendBudget takes one disruption from the budget that covers a pod, if there is one.
func (a *API) spendBudget(ctx context.Context, req *Request, pod *corev1.Pod) error {
	budgets := a.store.List(budgetsResource.GroupResource(), object.Query{Namespace: pod.Namespace, Filter: func(o object.Object) bool {
		selector, err := metav1.LabelSelectorAsSelector(o.(*policyv1.PodDisruptionBudget).Spec.Selector)
		return err == nil && selector.Matches(labels.Set(pod.Labels))
	}})
	if len(budgets) == 0 {
		return nil
	}
	if len(budgets) > 1 {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
			Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."}}
	}
	req = &Request{Kind: a.registry.Lookup(budgetsResource), Key: object.KeyOf(budgets[0]), User: req.User, DryRun: req.DryRun}
	return amend(ctx, a, req, func(budget *policyv1.PodDisruptionBudget) error {
		status := &budget.Status
		always := budget.Spec.UnhealthyPodEvictionPolicy != nil && *budget.Spec.UnhealthyPodEvictionPolicy == policyv1.AlwaysAllow
		switch {
		case !pods.Ready(pod) && (always || status.CurrentHealthy >= status.DesiredHealthy && status.DesiredHealthy > 0):
			return nil // it adds nothing to the application's health
		case status.ObservedGeneration < budget.Generation:
			return overBudget(10, "The disruption budget %s is still being processed by the server.", budget.Name)
		case len(status.DisruptedPods) > maxDisruptedPods:
			return apierrors.NewForbidden(req.resource(), budget.Name,
				errors.New("DisruptedPods map too big - too many evictions not confirmed by PDB controller"))
		case status.DisruptionsAllowed <= 0:
			return overBudget(0, "The disruption budget %s needs %d healthy pods and has %d currently",
				budget.Name, status.DesiredHealthy, status.CurrentHealthy)
		}
		status.DisruptionsAllowed--
		disrupted := map[string]metav1.Time{}
		maps.Copy(disrupted, status.DisruptedPods)
		disrupted[pod.Name], status.DisruptedPods = metav1.Now(), disrupted
		return nil
	})
}

func overBudget(retryAfter int, format string, args ...any) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", retryAfter)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: fmt.Sprintf(format, args...)}}
	return err
}
