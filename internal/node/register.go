package node

import (
	"context"
	"maps"
	"os"
	"runtime"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/object"
)

// register creates the node's object, or claims the one that exists.
func (n *Node) register(ctx context.Context) error {
	nodes, key := client.Nodes(n.Client), object.Key{Name: n.Name}
	label := func(node *corev1.Node) bool {
		before := maps.Clone(node.Labels)
		for key, value := range map[string]string{
			corev1.LabelHostname: strings.TrimRight(n.Name[:min(len(n.Name), 63)], "-."), corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH,
			"beta.kubernetes.io/os": runtime.GOOS, "beta.kubernetes.io/arch": runtime.GOARCH,
		} {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		}
		maps.Copy(node.Labels, n.facts.Labels)
		maps.Copy(node.Labels, n.Labels)
		return !maps.Equal(node.Labels, before)
	}
	err := nodes.Watch(ctx, object.Query{Name: n.Name}, n.nodeChanged)
	if err != nil {
		return err
	}
	var node *corev1.Node
	if n.object.Load() != nil {
		node, err = nodes.Modify(ctx, key, label)
	} else {
		node = &corev1.Node{
			Name: n.Name, Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
			Spec: *(&corev1.NodeSpec{Taints: n.Taints}).DeepCopy(),
		}
		if n.Settings.ExternalCloud {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule})
		}
		label(node)
		n.applyReport(&node.Status)
		node, err = nodes.Create(ctx, node)
	}
	if err != nil {
		return err
	}
	n.object.CompareAndSwap(nil, node)
	n.events.Record(n.reference(), corev1.EventTypeNormal, "Starting", "Starting kubelet.")
	resolvConf, _ := os.ReadFile(n.Settings.ResolvConf) // a machine need not have one
	plain := &corev1.Pod{Spec: corev1.PodSpec{DNSPolicy: corev1.DNSDefault}}
	_, warnings := translate.DNS(plain, translate.ParseResolvConf(string(resolvConf)), nil, "")
	for _, warning := range warnings {
		n.events.Record(n.reference(), corev1.EventTypeWarning, "CheckLimitsForResolvConf", "Resolv.conf file '%s': %s", n.Settings.ResolvConf, warning)
	}
	// Pods are judged by the object, so it must tell of this run before any is.
	return n.writeStatus(ctx)
}

func (n *Node) reference() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.object.Load().UID}
}

func (n *Node) nodeChanged(before, after *corev1.Node) {
	if after == nil {
		n.Log.Warn("this node has been deleted from the cluster; restart it to register again", "node", n.Name)
		return
	}
	n.keep(after)
	if before != nil && before.Spec.Unschedulable != after.Spec.Unschedulable {
		state := "NodeSchedulable"
		if after.Spec.Unschedulable {
			state = "NodeNotSchedulable"
		}
		n.announce(state)
	}
	n.update(func(*report) {})
}

// keep remembers a version of the node's object, unless a newer one is known.
func (n *Node) keep(node *corev1.Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if old := n.object.Load(); old != nil {
		if order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, old.ResourceVersion); err == nil && order < 0 {
			return
		}
	}
	n.object.Store(node)
}

func (n *Node) announce(state string) {
	n.events.Record(n.reference(), corev1.EventTypeNormal, state, "Node %s status is now: %s", n.Name, state)
}
