package scheduler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

func TestFailedSchedulingHasTheWordsThatToolsKnow(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pod("early")
		w.wantWaiting("early", "no nodes available to schedule pods")
		w.node("small")
		w.node("cordoned", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		w.node("tainted", func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "k", Effect: corev1.TaintEffectNoSchedule}} })
		w.wantOn("early", "small")
		w.pod("filler", cpu("3"))
		w.pod("big", cpu("2"))
		const want = "0/3 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint(s), 1 node(s) were unschedulable. " +
			"preemption: 0/3 nodes are available: 1 No preemption victims found for incoming pod, 2 Preemption is not helpful for scheduling."
		w.wantWaiting("big", want)
		w.pass(time.Second)
		if !slices.ContainsFunc(all(w, client.Events), func(e *corev1.Event) bool {
			return e.InvolvedObject.Name == "big" && e.Reason == "FailedScheduling" && e.Type == corev1.EventTypeWarning && e.Message == want
		}) {
			w.Error("no Event says so")
		}
	})
}

func TestPodsOfOtherSchedulersAndGatedPodsAreLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		foreign := w.pod("foreign", func(p *corev1.Pod) { p.Spec.SchedulerName = "mine" })
		gated := w.pod("gated", func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "quota"}} })
		for _, p := range []*corev1.Pod{foreign, gated} {
			if w.current(p.Name).ResourceVersion != p.ResourceVersion {
				w.Errorf("%s was written to", p.Name)
			}
		}
		edit(w, client.Pods, gated, func(p *corev1.Pod) { p.Spec.SchedulingGates = nil })
		w.wantOn("gated", "a")
	})
}

func TestAnEmptyNodeSelectorTermMatchesNoNode(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		w.pod("picky", func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}},
			}}
		})
		w.wantWaiting("picky", "1 node(s) didn't match Pod's node affinity/selector")
	})
}

func TestRequiredAffinityNeedsOnePodThatMatchesAllTerms(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		w.node("b")
		w.pod("red", on("a"), labelled("colour", "red"))
		w.pod("round", on("a"), labelled("shape", "round"))
		w.pod("picky", beside(host, "colour", "red"), beside(host, "shape", "round"))
		w.wantWaiting("picky", "2 node(s) didn't match pod affinity rules")
		w.pod("both", on("b"), labelled("colour", "red"), labelled("shape", "round"))
		w.wantOn("picky", "b")
	})
}

func TestFirstPodOfAGroupIsPlacedAndTheRestFollow(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, name := range []string{"a", "b", "c"} {
			w.node(name)
		}
		for i := range 5 {
			w.pod(fmt.Sprint("p", i), cpu("1"), labelled("app", "herd"), beside(host, "app", "herd"))
		}
		first := w.current("p0").Spec.NodeName
		for i := range 4 {
			w.wantOn(fmt.Sprint("p", i), first)
		}
		w.wantWaiting("p4", "1 Insufficient cpu, 2 node(s) didn't match pod affinity rules")
	})
}

func TestAnyOneAntiAffinityTermRulesANodeOut(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		red := w.pod("red", labelled("colour", "red"))
		w.pod("picky", apartFrom(host, "colour", "red"), apartFrom(host, "shape", "round"))
		w.wantWaiting("picky", "didn't match pod anti-affinity rules")
		remove(w, client.Pods, red)
		w.wantOn("picky", "a")
		w.pod("round", labelled("shape", "round"))
		w.wantWaiting("round", "didn't satisfy existing pods anti-affinity rules")
	})
}

func TestEquivalentPodsShareOneEvaluationAndWakeOnlyForWhatCouldHelp(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.node("a")
		elsewhere := w.node("elsewhere", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		filler, crumb := w.pod("filler", on("a"), cpu("3")), w.pod("crumb", on("a"), cpu("100m"))
		for i := range 50 {
			w.pod(fmt.Sprint("p", i), cpu("3"))
		}
		w.wantWaiting("p49", "Insufficient cpu")
		remove(w, client.Pods, crumb)
		edit(w, client.Pods, filler, func(p *corev1.Pod) { p.Labels = map[string]string{"new": "label"} })
		edit(w, client.Nodes, elsewhere, inZone("x"))
		editStatus(w, client.Nodes, a, func(n *corev1.Node) { n.Status.NodeInfo.BootID = "1" })
		w.pass(time.Hour)
		if got := w.evaluations(); got != 1 {
			w.Errorf("%d evaluations, want 1", got)
		}
		remove(w, client.Pods, filler)
		w.wantOn("p0", "a")
		if got := w.evaluations(); got != 3 {
			w.Errorf("%d evaluations, want 3: the first, one to place a pod and one to refuse the rest", got)
		}
	})
}

func TestNumberedPodsAreEquivalentUntilAConstraintNamesOne(t *testing.T) {
	inWorld(t, func(w *world) {
		const index = "apps.kubernetes.io/pod-index"
		w.node("a")
		filler := w.pod("filler", on("a"), cpu("4"))
		for _, number := range []string{"0", "1", "2"} {
			w.pod("p"+number, cpu("1"), labelled(index, number))
		}
		if got := w.evaluations(); got != 1 {
			w.Errorf("%d evaluations, want 1", got)
		}
		w.pod("picky", on("a"), apartFrom(host, index, "1"))
		remove(w, client.Pods, filler)
		w.wantOn("p0", "a")
		w.wantOn("p2", "a")
		if got := w.current("p1").Spec.NodeName; got != "" {
			w.Errorf("p1 is on %s, beside a pod that forbids it", got)
		}
	})
}

func TestLatencyIsReportedByStep(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		w.pod("fits")
		w.pod("big", cpu("9"))
		families, err := w.metrics.Gather()
		w.must(err)
		var got []string
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if family.GetName() == "scheduler_framework_extension_point_duration_seconds" && m.GetHistogram().GetSampleCount() > 0 {
					got = append(got, m.GetLabel()[0].GetValue()+" "+m.GetLabel()[2].GetValue())
				}
			}
		}
		want := []string{"Bind Success", "Filter Success", "Filter Unschedulable", "PostFilter Unschedulable", "PreFilter Success", "Reserve Success", "Score Success"}
		if !slices.Equal(got, want) {
			w.Errorf("timed %q, want %q", got, want)
		}
	})
}

func (w *world) podsPerNode() []int {
	w.settle()
	counts := map[string]int{}
	for _, p := range all(w, client.Pods) {
		counts[p.Spec.NodeName]++
	}
	return slices.Sorted(maps.Values(counts))
}

func TestPodsAreSpreadUnlessPacked(t *testing.T) {
	for pack, want := range map[bool][]int{false: {2, 2, 2}, true: {2, 4}} {
		inWorld(t, func(w *world) {
			for _, name := range []string{"a", "b", "c"} {
				w.node(name)
			}
			for i := range 6 {
				w.pod(fmt.Sprint("p", i), cpu("1"))
			}
			if got := w.podsPerNode(); !slices.Equal(got, want) {
				w.Errorf("with Pack %v, nodes have %v pods, want %v", pack, got, want)
			}
		}, func(c *Config) { c.Pack = pack })
	}
}

func TestPreferencesOutweighALittleLoad(t *testing.T) {
	weighted := func(name string) []corev1.WeightedPodAffinityTerm {
		return []corev1.WeightedPodAffinityTerm{{Weight: 1, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: host, LabelSelector: selecting("on", name)}}}
	}
	for name, c := range map[string]struct {
		node func(*corev1.Node) // changes the idle one
		pod  podChange
	}{
		"node affinity": {pod: func(p *corev1.Pod) {
			affinityOf(p).NodeAffinity = &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
				Weight: 1, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: host, Operator: "In", Values: []string{"busy"}}}},
			}}}
		}},
		"pod affinity": {pod: func(p *corev1.Pod) {
			affinityOf(p).PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution = weighted("busy")
		}},
		"pod anti-affinity": {pod: func(p *corev1.Pod) {
			affinityOf(p).PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution = weighted("idle")
		}},
		"spread": {pod: func(p *corev1.Pod) {
			p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: host, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: selecting("on", "idle")}}
		}},
		"a Service's other pods": {pod: labelled("on", "idle")},
		"image":                  {pod: func(p *corev1.Pod) { p.Spec.Containers[0].Image = "huge" }},
		"taint": {node: func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "k", Effect: corev1.TaintEffectPreferNoSchedule}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.node("busy", func(n *corev1.Node) {
					n.Status.Images = []corev1.ContainerImage{{Names: []string{"huge:latest"}, SizeBytes: 1 << 30}}
				})
				idle := w.node("idle")
				add(w, client.Services, &corev1.Service{ObjectMeta: inDefault("s"), Spec: corev1.ServiceSpec{Selector: map[string]string{"on": "idle"}, Ports: []corev1.ServicePort{{Port: 80}}}})
				w.pod("load", on("busy"), cpu("1"), labelled("on", "busy"))
				w.pod("mark", on("idle"), labelled("on", "idle"))
				w.pod("indifferent")
				w.wantOn("indifferent", "idle")
				if c.node != nil {
					edit(w, client.Nodes, idle, c.node)
					w.pod("p")
				} else {
					w.pod("p", c.pod)
				}
				w.wantOn("p", "busy")
			})
		})
	}
}

func TestSidecarsAndPodLevelRequestsCount(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		w.pod("with-sidecar", cpu("2"), func(p *corev1.Pod) {
			p.Spec.InitContainers = []corev1.Container{{
				Name: "side", Image: "app", RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Resources: corev1.ResourceRequirements{Requests: cpus("1500m")},
			}}
		})
		w.pod("whole-pod", func(p *corev1.Pod) { p.Spec.Resources = &corev1.ResourceRequirements{Requests: cpus("1")} })
		w.wantWaiting("whole-pod", "Insufficient cpu")
		w.pod("absurd", cpu("9223372036854775807"))
		w.wantWaiting("absurd", "Insufficient cpu")
		w.pod("small", cpu("500m"))
		w.wantOn("small", "a")
	})
}

func TestAPodFollowsItsVolume(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a", inZone("x"))
		w.node("b", inZone("y"))
		mounting := func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{Name: "v", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}
		}
		first := w.pod("first", mounting)
		w.wantWaiting("first", `persistentvolumeclaim "data" not found`)
		size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
		add(w, client.PersistentVolumes, &corev1.PersistentVolume{Name: "disk", Spec: corev1.PersistentVolumeSpec{
			Capacity: size.DeepCopy(), AccessModes: modes,
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "example.com", VolumeHandle: "1"}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
				{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: zone, Operator: "In", Values: []string{"y"}}}},
			}}},
		}})
		claim := add(w, client.PersistentVolumeClaims, &corev1.PersistentVolumeClaim{ObjectMeta: inDefault("data"), Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}, VolumeName: "disk",
		}})
		w.pass(time.Minute)
		w.wantWaiting("first", "pod has unbound immediate PersistentVolumeClaims")
		editStatus(w, client.PersistentVolumeClaims, claim, func(c *corev1.PersistentVolumeClaim) { c.Status.Phase = corev1.ClaimBound })
		w.wantOn("first", "b")
		w.pod("second", mounting)
		w.wantWaiting("second", "ReadWriteOncePod")
		remove(w, client.Pods, first)
		w.wantOn("second", "b")
	})
}

// refusing fails bindings while it is told to.
type refusing struct {
	client.Client
	on       atomic.Bool
	attempts atomic.Int32
}

func (r *refusing) Create(ctx context.Context, t client.Target, o object.Object) (object.Object, error) {
	if t.Subresource == "binding" && r.on.Load() {
		r.attempts.Add(1)
		return nil, errors.New("a webhook says no")
	}
	return r.Client.Create(ctx, t, o)
}

func (r *refusing) install(c *Config) {
	r.Client, c.Client = c.Client, r
	r.on.Store(true)
}

func TestARefusedBindingBacksOff(t *testing.T) {
	var api refusing
	inWorld(t, func(w *world) {
		w.node("a")
		w.pod("p", cpu("4"))
		w.wantWaiting("p", "a webhook says no")
		w.pass(time.Minute)
		if got := api.attempts.Load(); got < 5 || got > 15 {
			w.Errorf("%d attempts in a minute", got)
		}
		api.on.Store(false)
		w.pass(maxBackoff)
		w.wantOn("p", "a")
	}, api.install)
}

func TestPodsThatComeAndGoLeaveNothingBehind(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		for i := range 2 * maxIdleClasses {
			id := fmt.Sprint("id", i)
			remove(w, client.Pods, w.pod(id, labelled("id", id), apartFrom(host, "id", id), func(p *corev1.Pod) {
				p.Spec.Tolerations = []corev1.Toleration{{Key: id, Operator: corev1.TolerationOpExists}}
			}))
		}
		w.wantNothingKept()
	})
}
