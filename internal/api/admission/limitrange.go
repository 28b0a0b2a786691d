package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/admission"
	podresource "k8s.io/component-helpers/resource"
)

// limitRanges gives containers their namespace's default resources, and holds pods and claims to its bounds.
func (b builtIn) limitRanges() []admission.Interface {
	limitsIn := func(namespace string) (items []corev1.LimitRangeItem) {
		for _, r := range list[*corev1.LimitRange](b.store, corev1.Resource("limitranges"), namespace) {
			items = append(items, r.Spec.Limits...)
		}
		return items
	}
	// Resources change only at creation and in a resize, and an old pod need not meet a new range.
	limited := func(w write[*corev1.Pod]) bool { return w.creating() || w.GetSubresource() == "resize" }
	return []admission.Interface{
		&rule[*corev1.Pod]{resource: podsResource, subresources: []string{"", "resize"}, on: onWrite,
			mutate: func(_ context.Context, w write[*corev1.Pod]) error {
				if limited(w) {
					defaultResources(w.Object, limitsIn(w.GetNamespace()))
				}
				return nil
			},
			validate: func(_ context.Context, w write[*corev1.Pod]) error {
				if !limited(w) {
					return nil
				}
				var errs []error
				for _, item := range limitsIn(w.GetNamespace()) {
					switch item.Type {
					case corev1.LimitTypeContainer:
						for c := range containersOf(&w.Object.Spec) {
							errs = append(errs, checkBounds(item, c.Resources.Requests, c.Resources.Limits)...)
						}
					case corev1.LimitTypePod:
						options := podresource.PodResourcesOptions{ExcludeOverhead: true}
						errs = append(errs, checkBounds(item, podresource.PodRequests(w.Object, options), podresource.PodLimits(w.Object, options))...)
					}
				}
				return utilerrors.NewAggregate(errs)
			}},
		&rule[*claim]{resource: claimsResource, on: onWrite, validate: func(_ context.Context, w write[*claim]) error {
			if w.Object.DeletionTimestamp != nil {
				return nil
			}
			var errs []error
			for _, item := range limitsIn(w.GetNamespace()) {
				if item.Type == corev1.LimitTypePersistentVolumeClaim {
					errs = append(errs, checkBounds(item, w.Object.Spec.Resources.Requests, nil)...)
				}
			}
			return utilerrors.NewAggregate(errs)
		}},
	}
}

func defaultResources(pod *corev1.Pod, items []corev1.LimitRangeItem) {
	var notes []string
	for _, item := range items {
		if item.Type != corev1.LimitTypeContainer {
			continue
		}
		fillAll := func(containers []corev1.Container, role string) {
			for i := range containers {
				c := &containers[i]
				if set := fill(&c.Resources.Requests, item.DefaultRequest); set != "" {
					notes = append(notes, fmt.Sprintf("%s request for %s %s", set, role, c.Name))
				}
				if set := fill(&c.Resources.Limits, item.Default); set != "" {
					notes = append(notes, fmt.Sprintf("%s limit for %s %s", set, role, c.Name))
				}
			}
		}
		fillAll(pod.Spec.Containers, "container")
		fillAll(pod.Spec.InitContainers, "init container")
	}
	if notes != nil {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "kubernetes.io/limit-ranger", "LimitRanger plugin set: "+strings.Join(notes, "; "))
	}
}

// fill adds the defaults that a list lacks, and returns their names.
func fill(list *corev1.ResourceList, defaults corev1.ResourceList) string {
	var set []string
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		if _, has := (*list)[name]; !has {
			if *list == nil {
				*list = corev1.ResourceList{}
			}
			(*list)[name] = defaults[name].DeepCopy()
			set = append(set, string(name))
		}
	}
	return strings.Join(set, ", ")
}

func checkBounds(item corev1.LimitRangeItem, requests, limits corev1.ResourceList) (errs []error) {
	each := func(bounds corev1.ResourceList, rule string, problem func(bound resource.Quantity, request, limit *resource.Quantity) string) {
		for _, name := range slices.Sorted(maps.Keys(bounds)) {
			bound := bounds[name]
			if text := problem(bound, lookup(requests, name), lookup(limits, name)); text != "" {
				errs = append(errs, fmt.Errorf(rule+" per %s is %s%s", name, item.Type, &bound, text))
			}
		}
	}
	each(item.Min, "minimum %s usage", func(least resource.Quantity, request, limit *resource.Quantity) string {
		switch {
		case request == nil:
			return ".  No request is specified"
		case request.Cmp(least) < 0:
			return ", but request is " + request.String()
		case limit != nil && limit.Cmp(least) < 0:
			return ", but limit is " + limit.String()
		}
		return ""
	})
	each(item.Max, "maximum %s usage", func(most resource.Quantity, request, limit *resource.Quantity) string {
		switch isClaim := item.Type == corev1.LimitTypePersistentVolumeClaim; {
		case isClaim && request == nil:
			return ".  No request is specified"
		case !isClaim && limit == nil:
			return ".  No limit is specified"
		case limit != nil && limit.Cmp(most) > 0:
			return ", but limit is " + limit.String()
		case request != nil && request.Cmp(most) > 0:
			return ", but request is " + request.String()
		}
		return ""
	})
	each(item.MaxLimitRequestRatio, "%s max limit to request ratio", func(most resource.Quantity, request, limit *resource.Quantity) string {
		switch {
		case request == nil || request.IsZero():
			return ", but no request is specified or request is 0"
		case limit == nil || limit.IsZero():
			return ", but no limit is specified or limit is 0"
		}
		if ratio := float64(limit.MilliValue()) / float64(request.MilliValue()); ratio*1000 > float64(most.MilliValue()) {
			return fmt.Sprintf(", but provided ratio is %f", ratio)
		}
		return ""
	})
	return errs
}

// lookup returns a copy, or nil.
func lookup(list corev1.ResourceList, name corev1.ResourceName) *resource.Quantity {
	if q, ok := list[name]; ok {
		return &q
	}
	return nil
}
