package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/port"
	"github.com/proa-project/proa/internal/object"
)

const (
	mostImages, mostImageNames = 50, 5
	// imageDelay lets the pulls of a rollout share one write of the node's status.
	imageDelay = 5 * time.Second
)

// report is what the node has to say about itself.
type report struct {
	info                  corev1.NodeSystemInfo
	capacity, allocatable corev1.ResourceList
	handlers              []corev1.NodeRuntimeHandler
	features              *corev1.NodeFeatures
	images                []corev1.ContainerImage
	imagesStale           bool
	// networkFault and runtimeFault are empty while the node is ready.
	networkFault, runtimeFault string
	shuttingDown               bool
	pressure                   map[corev1.NodeConditionType]bool
}

// update edits the report, and has it written if that changed anything.
func (n *Node) update(edit func(*report)) {
	n.mu.Lock()
	edit(&n.report)
	n.mu.Unlock()
	select {
	case n.changed <- struct{}{}:
	default:
	}
}

func (n *Node) imagesChanged() { n.update(func(r *report) { r.imagesStale = true }) }

func (n *Node) devicesChanged(name corev1.ResourceName, all, healthy int) {
	n.update(func(r *report) {
		r.capacity[name], r.allocatable[name] = *resource.NewQuantity(int64(all), resource.DecimalSI), *resource.NewQuantity(int64(healthy), resource.DecimalSI)
	})
}

// describe fills in the report for the first time, and returns the runtime's name.
func (n *Node) describe(ctx context.Context) (string, error) {
	version, err := n.Runtime.Version(ctx, "0.1.0")
	if err != nil {
		return "", fmt.Errorf("ask the container runtime for its version: %w", err)
	}
	disk, err := host.ReadFilesystem(n.RootDir)
	if err != nil {
		return "", err
	}
	r := &n.report
	r.info, r.capacity = n.facts.Info, n.facts.Capacity.DeepCopy()
	r.info.KubeletVersion, r.info.ContainerRuntimeVersion = n.Version, version.RuntimeName+"://"+version.RuntimeVersion
	r.capacity[corev1.ResourcePods] = *resource.NewQuantity(int64(n.MaxPods), resource.DecimalSI)
	r.capacity[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(int64(disk.Bytes), resource.BinarySI)
	r.allocatable = r.capacity.DeepCopy()
	keepBack := func(name corev1.ResourceName, amount resource.Quantity) {
		left := r.allocatable[name]
		if left.Sub(amount); left.Sign() < 0 {
			left.Set(0)
		}
		r.allocatable[name] = left
	}
	for name, amount := range n.Settings.Reserved {
		keepBack(name, amount)
	}
	for name, amount := range r.capacity {
		if strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			keepBack(corev1.ResourceMemory, amount)
		}
	}
	if _, reserved := n.Settings.Reserved[corev1.ResourceMemory]; reserved {
		if err := n.Cgroups.Apply("", &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: r.allocatable.Memory().Value()}, 0); err != nil {
			return "", fmt.Errorf("keep pods out of the reserved memory: %w", err)
		}
	}
	keepBack(corev1.ResourceMemory, *resource.NewQuantity(n.Settings.EvictBelow.Memory.Of(r.capacity.Memory().Value()), resource.BinarySI))
	keepBack(corev1.ResourceEphemeralStorage, *resource.NewQuantity(n.Settings.EvictBelow.Disk.Of(int64(disk.Bytes)), resource.BinarySI))
	if n.NetworkReady != nil {
		select {
		case <-n.NetworkReady:
		default:
			r.networkFault = "the pod network is not set up yet"
		}
	}
	n.checkRuntime(ctx)
	n.listImages(ctx)
	return version.RuntimeName, nil
}

func (n *Node) checkRuntime(ctx context.Context) {
	answer, err := n.Runtime.Status(ctx, false)
	var fault string
	if err != nil {
		fault = "container runtime is down: " + err.Error()
	}
	for _, c := range answer.GetStatus().GetConditions() {
		if !c.Status && (c.Type == runtimeapi.RuntimeReady || c.Type == runtimeapi.NetworkReady) {
			fault = fmt.Sprintf("container runtime not ready: %s=false reason:%s message:%s", c.Type, c.Reason, c.Message)
		}
	}
	n.mu.Lock()
	unchanged := n.report.runtimeFault == fault && (n.report.features != nil || err != nil)
	n.mu.Unlock()
	if unchanged {
		return
	}
	n.update(func(r *report) {
		if r.runtimeFault = fault; err != nil {
			return
		}
		r.handlers, r.features = nil, &corev1.NodeFeatures{SupplementalGroupsPolicy: new(answer.GetFeatures().GetSupplementalGroupsPolicy())}
		for _, h := range answer.RuntimeHandlers {
			r.handlers = append(r.handlers, corev1.NodeRuntimeHandler{Name: h.Name, Features: &corev1.NodeRuntimeHandlerFeatures{
				RecursiveReadOnlyMounts: new(h.GetFeatures().GetRecursiveReadOnlyMounts()), UserNamespaces: new(h.GetFeatures().GetUserNamespaces()),
			}})
		}
		slices.SortFunc(r.handlers, func(a, b corev1.NodeRuntimeHandler) int { return cmp.Compare(a.Name, b.Name) })
	})
}

func (n *Node) listImages(ctx context.Context) {
	n.update(func(r *report) { r.imagesStale = false })
	found, err := n.Images.ListImages(ctx, &runtimeapi.ImageFilter{})
	if err != nil {
		n.Log.Warn("cannot list images", "error", err)
		return
	}
	slices.SortFunc(found, func(a, b *runtimeapi.Image) int { return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Id, b.Id)) })
	var images []corev1.ContainerImage
	for _, image := range found[:min(len(found), mostImages)] {
		names := slices.Concat(image.RepoDigests, image.RepoTags)
		images = append(images, corev1.ContainerImage{Names: names[:min(len(names), mostImageNames)], SizeBytes: int64(image.Size)})
	}
	n.update(func(r *report) { r.images = images })
}

// keepStatus writes the status whenever it differs from the report.
func (n *Node) keepStatus(ctx context.Context, podsStarted <-chan struct{}) error {
	var retry, relist <-chan time.Time
	network, announced := n.NetworkReady, false
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-n.changed:
		case <-retry:
		case <-podsStarted:
			podsStarted = nil
		case <-relist:
			relist = nil
			n.listImages(ctx)
		case <-network:
			network = nil
			n.update(func(r *report) { r.networkFault = "" })
			n.checkRuntime(ctx)
		}
		err := n.writeStatus(ctx)
		if retry = nil; client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
			n.Log.Warn("cannot write the node's status", "error", err)
			retry = time.After(5 * time.Second)
		}
		n.mu.Lock()
		if n.report.imagesStale && relist == nil {
			relist = time.After(imageDelay)
		}
		ready := n.report.networkFault+n.report.runtimeFault == ""
		n.mu.Unlock()
		if err == nil && ready && podsStarted == nil && !announced {
			announced = true
			close(n.ready)
		}
	}
}

func (n *Node) writeStatus(ctx context.Context) error {
	var transitions []string
	node, err := client.Nodes(n.Client).ModifyStatus(ctx, object.Key{Name: n.Name}, func(node *corev1.Node) bool {
		before := node.Status.DeepCopy()
		transitions = n.applyReport(&node.Status)
		return !equality.Semantic.DeepEqual(before, node.Status.DeepCopy())
	})
	if err != nil {
		return err
	}
	n.keep(node)
	for _, state := range transitions {
		n.announce(state)
	}
	return nil
}

// applyReport leaves alone what others have put in a status, and returns the states that it has entered.
func (n *Node) applyReport(s *corev1.NodeStatus) (transitions []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := &n.report
	own := corev1.NodeStatus{
		NodeInfo: r.info, Capacity: r.capacity, Allocatable: r.allocatable, RuntimeHandlers: r.handlers, Features: r.features, Images: r.images,
	}
	own = *own.DeepCopy()
	for name, amount := range s.Capacity {
		if _, ours := own.Capacity[name]; !ours && strings.Contains(string(name), "/") {
			own.Capacity[name], own.Allocatable[name] = amount, amount.DeepCopy()
		}
	}
	s.NodeInfo, s.Capacity, s.Allocatable, s.RuntimeHandlers, s.Features, s.Images = own.NodeInfo, own.Capacity, own.Allocatable, own.RuntimeHandlers, own.Features, own.Images
	s.DaemonEndpoints.KubeletEndpoint.Port = port.Number
	s.DeclaredFeatures = []string{
		"ExtendWebSocketsToKubelet", "InPlacePodLevelResourcesVerticalScaling", "InPlacePodVerticalScalingInitContainers", "RestartAllContainersOnContainerExits",
	}
	if !n.Settings.ExternalCloud || len(s.Addresses) == 0 { // otherwise they are the cloud's to set
		s.Addresses = nil
		for _, address := range n.Addresses {
			s.Addresses = append(s.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address.String()})
		}
		s.Addresses = append(s.Addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: n.Name})
	}
	set := func(kind corev1.NodeConditionType, holds bool, state, message string) {
		if setCondition(s, kind, holds, "Kubelet"+state, message) {
			transitions = append(transitions, "Node"+state)
		}
	}
	for _, p := range [...]struct {
		kind                         corev1.NodeConditionType
		good, goodText, bad, badText string
	}{
		{corev1.NodeMemoryPressure, "HasSufficientMemory", "sufficient memory available", "HasInsufficientMemory", "insufficient memory available"},
		{corev1.NodeDiskPressure, "HasNoDiskPressure", "no disk pressure", "HasDiskPressure", "disk pressure"},
		{corev1.NodePIDPressure, "HasSufficientPID", "sufficient PID available", "HasInsufficientPID", "insufficient PID available"},
	} {
		if r.pressure[p.kind] {
			set(p.kind, true, p.bad, "kubelet has "+p.badText)
		} else {
			set(p.kind, false, p.good, "kubelet has "+p.goodText)
		}
	}
	if r.shuttingDown {
		set(corev1.NodeReady, false, "NotReady", lifecycle.ShuttingDown)
	} else if fault := cmp.Or(r.networkFault, r.runtimeFault); fault != "" {
		set(corev1.NodeReady, false, "NotReady", fault)
	} else {
		set(corev1.NodeReady, true, "Ready", "kubelet is posting ready status")
	}
	return transitions
}

// setCondition reports whether the condition's status has changed. Its heartbeat is the time of its
// last change: the Lease is what shows that the node lives.
func setCondition(s *corev1.NodeStatus, kind corev1.NodeConditionType, holds bool, reason, message string) bool {
	i := slices.IndexFunc(s.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
	if i < 0 {
		i, s.Conditions = len(s.Conditions), append(s.Conditions, corev1.NodeCondition{Type: kind})
	}
	c, status, now := &s.Conditions[i], corev1.ConditionFalse, metav1.Now().Rfc3339Copy()
	if holds {
		status = corev1.ConditionTrue
	}
	changed := c.Status != status
	if changed {
		c.LastTransitionTime = now
	}
	if changed || c.Reason != reason || c.Message != message {
		c.Status, c.Reason, c.Message, c.LastHeartbeatTime = status, reason, message, now
	}
	return changed
}
