package ownership

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

func randomEdit(random *rand.Rand, pod *corev1.Pod) {
	word := func() string { return []string{"", "a", "b"}[random.IntN(3)] }
	name := func() string { return []string{"x", "y"}[random.IntN(2)] }
	container := &pod.Spec.Containers[random.IntN(len(pod.Spec.Containers))]
	switch random.IntN(12) {
	case 0:
		metav1.SetMetaDataLabel(&pod.ObjectMeta, name(), word())
	case 1:
		delete(pod.Labels, name())
	case 2:
		pod.Finalizers = [][]string{nil, {"x"}, {"y"}, {"x", "y"}, {"y", "x"}}[random.IntN(5)]
	case 3:
		container.Image = word()
	case 4:
		container.Args = [][]string{nil, {}, {"a"}, {"b"}}[random.IntN(4)]
	case 5:
		container.Env = append(container.Env[:random.IntN(min(len(container.Env), 1)+1)], corev1.EnvVar{Name: name(), Value: word()})
	case 6:
		container.Ports = []corev1.ContainerPort{{ContainerPort: 1 + random.Int32N(2), Protocol: "TCP", Name: word()}}
	case 7:
		container.Resources.Limits = corev1.ResourceList{corev1.ResourceName(name()): *resource.NewQuantity(random.Int64N(2), resource.DecimalSI)}
	case 8:
		pod.Spec.Containers = append(pod.Spec.Containers[:1], corev1.Container{Name: name()})
	case 9:
		pod.Spec.SecurityContext = []*corev1.PodSecurityContext{nil, {}, {RunAsUser: new(random.Int64N(2))}}[random.IntN(3)]
	case 10:
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodConditionType(name()), Reason: word(), LastProbeTime: metav1.Now()}}
	case 11:
		pod.Spec.NodeSelector = map[string]string{name(): word()}
	}
}

// validating hands the library whole, checked objects, as upstream does.
type validating struct{ managedfields.TypeConverter }

func (c validating) ObjectToTyped(o runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	value, err := c.TypeConverter.ObjectToTyped(o, options...)
	if err != nil {
		return nil, err
	}
	return value, value.Validate(options...)
}

func podTrackers(t *testing.T) (*Tracker, *managedfields.FieldManager, *corev1.Pod) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	empty := &corev1.Pod{APIVersion: "v1", Kind: "Pod"}
	tracker, err := New(Config{Empty: empty, Types: BuiltInTypes(), Scheme: scheme})
	if err != nil {
		t.Fatal(err)
	}
	gvk := empty.GroupVersionKind()
	library, err := managedfields.NewDefaultCRDFieldManager(validating{BuiltInTypes()}, scheme, scheme, scheme, gvk, gvk.GroupVersion(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	return tracker, library, empty
}

func TestApplyingToAPartGivesWhatTheLibraryDoesToTheWhole(t *testing.T) {
	tracker, library, empty := podTrackers(t)
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(7, 8))
		randomPod := func() *corev1.Pod {
			pod := empty.DeepCopy()
			pod.Name, pod.Spec.Containers = "p", []corev1.Container{{Name: "main"}}
			for range random.IntN(6) {
				randomEdit(random, pod)
			}
			return pod
		}
		applies := 0
		for range 150 {
			old := randomPod()
			old.UID = "u"
			tracker.Update(old, nil, "creator")
			for range 5 {
				config, err := runtime.DefaultUnstructuredConverter.ToUnstructured(randomPod())
				if err != nil {
					t.Fatal(err)
				}
				unstructured.RemoveNestedField(config, [][]string{{"spec"}, {"status"}, {"spec", "containers"}, {"other"}}[random.IntN(4)]...)
				applied, manager, force := &unstructured.Unstructured{Object: config}, []string{"one", "two"}[random.IntN(2)], random.IntN(2) == 0
				want, refusal := library.Apply(old.DeepCopy(), applied.DeepCopy(), manager, force)
				got, err := tracker.Apply(applied, old, manager, force)
				if (err == nil) != (refusal == nil) {
					t.Fatalf("got the error %v, and the library %v", err, refusal)
				}
				if err != nil {
					continue
				}
				gotJSON, _ := json.Marshal(got)
				wantJSON, _ := json.Marshal(want)
				if !bytes.Equal(gotJSON, wantJSON) {
					t.Fatalf("applying %v:\n got %s\nwant %s", config, gotJSON, wantJSON)
				}
				old = got.(*corev1.Pod)
				applies++
			}
		}
		if applies < 500 {
			t.Errorf("only %d applies succeeded", applies)
		}
	})
}

func TestRememberedOwnersAreThoseThatTheLibraryGives(t *testing.T) {
	tracker, library, empty := podTrackers(t)
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(5, 6))
		// Lives are short, so that shapes come again with other values.
		for range 1000 {
			old := empty.DeepCopy()
			old.UID, old.Spec.Containers = "u", []corev1.Container{{Name: "main"}}
			tracker.Update(old, nil, "creator")
			for range 3 {
				time.Sleep(time.Duration(random.IntN(2)) * time.Second)
				got, manager := old.DeepCopy(), []string{"creator", "editor"}[random.IntN(2)]
				randomEdit(random, got)
				want := library.UpdateNoErrors(old.DeepCopy(), got.DeepCopy(), manager).(*corev1.Pod)
				tracker.Update(got, old, manager)
				if diff := cmp.Diff(want.ManagedFields, got.ManagedFields, cmp.Comparer(metav1.FieldsV1.Equal)); diff != "" || len(got.ManagedFields) == 0 {
					t.Fatalf("after %s\nthe owners differ: %s", cmp.Diff(old.Spec, got.Spec), diff)
				}
				old = got
			}
		}
	})
}
