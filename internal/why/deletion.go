package why

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// deletion explains an object that has been deleted, and is still there.
func (v *view) deletion(o object.Object) (result findings) {
	switch o := o.(type) {
	case *corev1.Namespace:
		result = v.namespaceDeletion(o)
	case *corev1.Pod:
		if !pods.Terminal(o) && o.Spec.NodeName != "" {
			result = v.lostNode(o).given("only its node can confirm that the pod has stopped").or(v.stopping(o))
		}
	}
	if len(result) > 0 {
		return result
	}
	for i, finalizer := range o.GetFinalizers() {
		result = append(result, v.finalizer(o, i, finalizer)...)
	}
	if len(result) == 0 {
		return found(underWay, "it is being deleted")
	}
	return result
}

func (v *view) stopping(pod *corev1.Pod) findings {
	const margin = 30 * time.Second
	if end := pod.DeletionTimestamp.Time; time.Since(end) > margin {
		return found("StopFailed", "node %s has not stopped the pod", pod.Spec.NodeName).given("its grace period ended "+age(end)+" ago", v.warning(pod)).
			remedy("see the log of the node's agent")
	}
	return found(underWay, "the pod is stopping, within its grace period of %ds", *pod.DeletionGracePeriodSeconds)
}

func (v *view) finalizer(o object.Object, index int, finalizer string) findings {
	switch finalizer {
	case "kubernetes.io/pvc-protection":
		users, _ := list(v, client.Pods, object.Query{Namespace: o.GetNamespace()})
		if users = where(users, func(pod *corev1.Pod) bool { return pods.Uses(pod, "persistentvolumeclaims", o.GetName()) }); len(users) > 0 {
			return v.sample(where(users, pods.Terminating)).or(found("ClaimInUse", "claim %s is deleted only once no pod uses it", o.GetName()).
				given("pods that use it: " + names(users)).remedy("delete those pods, or their workload"))
		}
	case "kubernetes.io/pv-protection":
		if pv, is := o.(*corev1.PersistentVolume); is && pv.Status.Phase == corev1.VolumeBound && pv.Spec.ClaimRef != nil {
			return found("ClaimInUse", "volume %s is deleted only once no claim is bound to it", pv.Name).
				remedy("kubectl delete pvc %s -n %s", pv.Spec.ClaimRef.Name, pv.Spec.ClaimRef.Namespace)
		}
	case metav1.FinalizerDeleteDependents:
		dependents, _ := v.contents(o.GetNamespace(), object.Query{Owner: o.GetUID()})
		return v.held(dependents)
	}
	result := found("Finalizer", "the finalizer %s holds %s", finalizer, nameOf(o)).given("it was deleted " + age(o.GetDeletionTimestamp().Time) + " ago")
	for _, entry := range o.GetManagedFields() {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(strconv.Quote("v:"+strconv.Quote(finalizer)))) {
			result.given("the finalizer was added by " + entry.Manager)
		}
	}
	return result.given(v.warning(o)).remedy("start the controller that removes it; or, to skip its clean-up: %s",
		kubectl("patch", o, fmt.Sprintf(`--type=json -p '[{"op": "remove", "path": "/metadata/finalizers/%d"}]'`, index)))
}

func (v *view) namespaceDeletion(namespace *corev1.Namespace) findings {
	left, unavailable := v.contents(namespace.Name, object.Query{})
	if result := v.held(left); len(result) > 0 || len(unavailable) == 0 {
		return result
	}
	return found("APIUnavailable", "the API %s does not answer, so the namespace cannot be emptied", some(unavailable)).
		remedy("repair or delete what `kubectl get apiservices` shows as not available")
}

// held explains a few of the objects that are on their way out.
func (v *view) held(objects []object.Object) (result findings) {
	const most = 5
	seen := map[string]bool{}
	for _, o := range objects {
		state := o.GetObjectKind().GroupVersionKind().Kind + strings.Join(o.GetFinalizers(), " ")
		if o.GetDeletionTimestamp() != nil && !seen[state] && len(seen) < most {
			seen[state] = true
			result = append(result, v.explain(o)...)
		}
	}
	return result.or(result)
}

// contents returns the objects of every kind that a query selects in a namespace, and the APIs that do not answer.
func (v *view) contents(namespace string, q object.Query) (objects []object.Object, unavailable []string) {
	served, err := discovery.ServerPreferredNamespacedResources(v.discovery)
	if partly, is := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); is {
		for version := range partly.Groups {
			unavailable = append(unavailable, version.String())
		}
	} else {
		v.read("the list of kinds", err)
	}
	resources, _ := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, served))
	var reading errgroup.Group
	reading.SetLimit(16)
	for r := range resources {
		if r.GroupResource() == (schema.GroupResource{Resource: "events"}) || r.Group == "events.k8s.io" {
			continue
		}
		reading.Go(func() error {
			if all, err := v.anyKind.Resource(r).Namespace(namespace).List(v.ctx, metav1.ListOptions{}); v.read(r.Resource, err) {
				v.mu.Lock()
				defer v.mu.Unlock()
				for i := range all.Items {
					if q.Matches(&all.Items[i]) {
						objects = append(objects, typed(&all.Items[i]))
					}
				}
			}
			return nil
		})
	}
	_ = reading.Wait() // failures have been noted
	slices.SortFunc(objects, func(a, b object.Object) int { return strings.Compare(nameOf(a), nameOf(b)) })
	return objects, unavailable
}
