package ownership

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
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

func TestRememberedOwnersAreThoseThatTheLibraryGives(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	empty := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
	tracker, err := New(Config{Empty: empty, Types: BuiltInTypes(), Scheme: scheme})
	if err != nil {
		t.Fatal(err)
	}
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
				want := tracker.library.UpdateNoErrors(old.DeepCopy(), got.DeepCopy(), manager).(*corev1.Pod)
				tracker.Update(got, old, manager)
				if diff := cmp.Diff(want.ManagedFields, got.ManagedFields, cmp.Comparer(metav1.FieldsV1.Equal)); diff != "" || len(got.ManagedFields) == 0 {
					t.Fatalf("after %s\nthe owners differ: %s", cmp.Diff(old.Spec, got.Spec), diff)
				}
				old = got
			}
		}
	})
}
