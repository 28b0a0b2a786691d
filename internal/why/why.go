// Package why finds the root cause of an object that is not ready, not placed or not gone.
//
// It only reads, through the API and with the caller's rights, so it works on any Kubernetes
// cluster. What it may not read it names, and then relies on what statuses and events say. It never
// shows a Secret's values.
package why

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/proa-project/proa/internal/object"
)

// Finding is one root cause.
type Finding struct {
	// Reason names the kind of cause, for programs.
	Reason    string `json:"reason"`
	Namespace string `json:"namespace,omitempty"`
	// Path leads from the object in question to the one at fault, each as KIND/NAME.
	Path     []string `json:"path"`
	Cause    string   `json:"cause"`
	Evidence []string `json:"evidence,omitempty"`
	Remedy   string   `json:"remedy,omitempty"`
}

// underWay is the reason of what is not yet so, though nothing is known to be wrong.
const underWay = "UnderWay"

// Report is an answer.
type Report struct {
	// Subject is what was asked about.
	Subject  string    `json:"subject"`
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
	// Unseen says what could not be read, and why.
	Unseen []string `json:"unseen,omitempty"`
}

// findings are empty for a healthy object.
type findings []Finding

func found(reason, format string, args ...any) findings {
	return findings{{Reason: reason, Cause: fmt.Sprintf(format, args...)}}
}

// given adds evidence, and passes over what is empty.
func (f findings) given(evidence ...string) findings {
	for i := range f {
		for _, line := range evidence {
			if line != "" && !slices.Contains(f[i].Evidence, line) {
				f[i].Evidence = append(f[i].Evidence, line)
			}
		}
	}
	return f
}

func (f findings) remedy(format string, args ...any) findings {
	for i := range f {
		f[i].Remedy = fmt.Sprintf(format, args...)
	}
	return f
}

// faults leaves out what is only under way.
func (f findings) faults() findings {
	return slices.DeleteFunc(slices.Clone(f), func(one Finding) bool { return one.Reason == underWay })
}

// or returns f if it has a fault, and otherwise the other.
func (f findings) or(other findings) findings {
	if faults := f.faults(); len(faults) > 0 {
		return faults
	}
	return other
}

// distinct keeps the first finding of each cause, or if byObject, of each cause at each object at fault.
func (f findings) distinct(byObject bool) findings {
	seen := map[[3]string]bool{}
	return slices.DeleteFunc(f, func(one Finding) bool {
		key := [3]string{one.Namespace, one.Cause}
		if byObject {
			key[2] = one.Path[len(one.Path)-1]
		}
		again := seen[key]
		seen[key] = true
		return again
	})
}

// explain is the way to follow a reference, as it records the path.
func (v *view) explain(o object.Object) findings {
	name := nameOf(o)
	if v.following[o.GetUID()] { // such as from a node to its pods and back
		return nil
	}
	v.following[o.GetUID()] = true
	defer delete(v.following, o.GetUID())
	result := v.examine(o)
	for i := range result {
		result[i].Path = append([]string{name}, result[i].Path...)
		if result[i].Namespace == "" {
			result[i].Namespace = o.GetNamespace()
		}
	}
	_, holdsMany := o.(*corev1.Namespace)
	return result.distinct(holdsMany)
}

func (v *view) examine(o object.Object) findings {
	if o.GetDeletionTimestamp() != nil {
		return v.deletion(o)
	}
	switch o := o.(type) {
	case *corev1.Pod:
		return v.pod(o)
	case *appsv1.Deployment:
		return v.deployment(o)
	case *appsv1.ReplicaSet:
		return v.replicaSet(o)
	case *appsv1.StatefulSet:
		return v.statefulSet(o)
	case *appsv1.DaemonSet:
		return v.daemonSet(o)
	case *batchv1.Job:
		return v.job(o)
	case *batchv1.CronJob:
		return v.cronJob(o)
	case *autoscalingv2.HorizontalPodAutoscaler:
		return autoscaler(o)
	case *corev1.Service:
		return v.service(o)
	case *networkingv1.Ingress:
		return v.ingress(o)
	case *corev1.PersistentVolumeClaim:
		return v.claim(o)
	case *corev1.PersistentVolume:
		return v.volume(o)
	case *corev1.Node:
		return v.node(o)
	case *policyv1.PodDisruptionBudget:
		return v.budget(o)
	case *corev1.Namespace:
		return v.survey(o.Name)
	case *unstructured.Unstructured:
		return v.conditions(o)
	}
	return nil
}

// conditions judges an object of a kind that we know nothing about, by the API's conventions.
func (v *view) conditions(o *unstructured.Unstructured) findings {
	bad := map[string]string{"Ready": "False", "Available": "False", "Established": "False", "Accepted": "False", "Failed": "True", "Stalled": "True", "Degraded": "True"}
	all, _, _ := unstructured.NestedSlice(o.Object, "status", "conditions")
	for _, entry := range all {
		fields, _ := entry.(map[string]any)
		text := func(name string) string { s, _ := fields[name].(string); return s }
		if status, known := bad[text("type")]; known && status == text("status") {
			return found("Condition", "%s reports %s=%s (%s)", nameOf(o), text("type"), status, text("reason")).
				given(text("message"), v.warning(o)).remedy("see the log of the controller that looks after %s objects", o.GetKind())
		}
	}
	return nil
}

func nameOf(o object.Object) string {
	return strings.ToLower(o.GetObjectKind().GroupVersionKind().Kind) + "/" + o.GetName()
}

// kubectl returns a command that acts on an object, with more arguments after it.
func kubectl(verb string, o object.Object, more ...string) string {
	words := []string{"kubectl", verb, nameOf(o)}
	if o.GetNamespace() != "" {
		words = append(words, "-n", o.GetNamespace())
	}
	return strings.Join(append(words, more...), " ")
}

func age(t time.Time) string { return duration.HumanDuration(time.Since(t)) }

// some joins the first few of a list, which it sorts.
func some(names []string) string {
	const most = 8
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}

func names[T object.Object](objects []T) string {
	all := make([]string, len(objects))
	for i, o := range objects {
		all[i] = o.GetName()
	}
	return some(all)
}

func mentions(text string, phrases ...string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

func where[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(one T) bool { return !keep(one) })
}
