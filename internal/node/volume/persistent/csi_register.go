package persistent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	registrationapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/plugin"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/object"
)

const (
	nodeIDAnnotation = "csi.volume.kubernetes.io/nodeid"
	// Sidecars look here before they take on a volume that was written for an in-tree plugin.
	migratedPlugins = "kubernetes.io/aws-ebs,kubernetes.io/azure-disk,kubernetes.io/azure-file,kubernetes.io/cinder," +
		"kubernetes.io/gce-pd,kubernetes.io/portworx-volume,kubernetes.io/vsphere-volume"
	// returnWithin is how long after a start the drivers of the last run have to register again.
	returnWithin = time.Minute
)

// csiDrivers is the CSI drivers that have registered.
type csiDrivers struct {
	*Manager
	// announcing is held while the API is told of a driver's coming or going.
	announcing sync.Mutex
	registered map[string]*csiDriver // guarded by the manager's mu
}

type csiDriver struct {
	csi.NodeClient
	can map[csi.NodeServiceCapability_RPC_Type]bool
}

func (c *csiDrivers) find(name string) (*csiDriver, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.registered[name]; d != nil {
		return d, nil
	}
	return nil, fmt.Errorf("%w: driver name %s not found in the list of registered CSI drivers", errNoDriver, name)
}

// Accept is [plugin.Handler.Accept].
func (c *csiDrivers) Accept(ctx context.Context, info *registrationapi.PluginInfo) (func(context.Context), error) {
	if why := validation.IsDNS1123Subdomain(strings.ToLower(info.Name)); len(why) > 0 {
		return nil, fmt.Errorf("%q is not the name of a CSI driver: %s", info.Name, why[0])
	}
	if !slices.ContainsFunc(info.SupportedVersions, func(v string) bool { return strings.HasPrefix(strings.TrimPrefix(v, "v"), "1.") }) {
		return nil, fmt.Errorf("driver %s speaks CSI %v, and this node speaks 1.x", info.Name, info.SupportedVersions)
	}
	conn, err := plugin.Dial(strings.TrimPrefix(info.Endpoint, "unix://"))
	if err != nil {
		return nil, err
	}
	d := &csiDriver{NodeClient: csi.NewNodeClient(conn), can: map[csi.NodeServiceCapability_RPC_Type]bool{}}
	capabilities, err := d.NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{}, grpc.WaitForReady(true))
	for _, capability := range capabilities.GetCapabilities() {
		d.can[capability.GetRpc().GetType()] = true
	}
	if err == nil {
		err = os.MkdirAll(c.pluginPath("csi"), 0o750) // which tells the next start that there have been drivers
	}
	if err == nil {
		err = c.announce(ctx, info.Name, d, true)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("register CSI driver %s: %w", info.Name, err), conn.Close())
	}
	return func(ctx context.Context) {
		defer func() { _ = conn.Close() }()
		c.keepLimit(ctx, info.Name, d)
		c.withdraw(info.Name, d)
	}, nil
}

// announce tells the API what a driver says of this node. One that is new replaces any other of its name.
func (c *csiDrivers) announce(ctx context.Context, name string, d *csiDriver, isNew bool) error {
	about, err := d.NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
	if err != nil {
		return err
	}
	if about.NodeId == "" {
		return errors.New("NodeGetInfo has answered with no node ID")
	}
	c.announcing.Lock()
	defer c.announcing.Unlock()
	if current, _ := c.find(name); !isNew && current != d {
		return nil
	}
	topology := about.GetAccessibleTopology().GetSegments()
	entry := &storagev1.CSINodeDriver{Name: name, NodeID: about.NodeId, TopologyKeys: slices.Sorted(maps.Keys(topology))}
	if about.MaxVolumesPerNode > 0 {
		entry.Allocatable = &storagev1.VolumeNodeResources{Count: new(int32(min(about.MaxVolumesPerNode, math.MaxInt32)))}
	}
	if err := c.markNode(ctx, name, about.NodeId, topology); err != nil {
		return err
	}
	if err := c.setEntry(ctx, name, entry); err != nil || !isNew {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.registered[name] = d
	for _, device := range c.devices {
		for _, u := range device.users {
			if v := u.source.Spec.CSI; v != nil && v.Driver == name {
				u.wake()
			}
		}
	}
	return nil
}

// withdraw is for a driver that has gone, and does nothing when it is the node that stops.
func (c *csiDrivers) withdraw(name string, d *csiDriver) {
	c.announcing.Lock()
	defer c.announcing.Unlock()
	if current, _ := c.find(name); current != d || c.ctx.Err() != nil {
		return
	}
	c.mu.Lock()
	delete(c.registered, name)
	c.mu.Unlock()
	if err := errors.Join(c.setEntry(c.ctx, name, nil), c.markNode(c.ctx, name, "", nil)); err != nil && c.ctx.Err() == nil {
		c.Log.Warn("cannot report that a CSI driver has gone", "driver", name, "error", err)
	}
}

// forgetAbsent withdraws the drivers that were removed while the node was down.
func (c *csiDrivers) forgetAbsent(ctx context.Context) {
	if _, err := os.Stat(c.pluginPath("csi")); err != nil || !pause(ctx, returnWithin) {
		return
	}
	if node, _ := client.CSINodes(c.Client).Find(ctx, object.Key{Name: c.NodeName}); node != nil {
		for _, entry := range node.Spec.Drivers {
			c.withdraw(entry.Name, nil)
		}
	}
}

// keepLimit asks again how many volumes the node can have, if the driver wants that, until ctx ends.
func (c *csiDrivers) keepLimit(ctx context.Context, name string, d *csiDriver) {
	changed := make(chan struct{}, 1)
	follower := c.sources.Follower(func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	defer follower.Close()
	for {
		var due <-chan time.Time
		if wishes, err := source.Get(ctx, follower, client.CSIDrivers, object.Key{Name: name}); err == nil && wishes.Spec.NodeAllocatableUpdatePeriodSeconds != nil {
			due = time.After(time.Duration(min(*wishes.Spec.NodeAllocatableUpdatePeriodSeconds, math.MaxInt32)) * time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-due:
			call, cancel := context.WithTimeout(ctx, CSITimeout)
			if err := c.announce(call, name, d, false); err != nil && ctx.Err() == nil {
				c.Log.Warn("cannot refresh a CSI driver's limit", "driver", name, "error", err)
			}
			cancel()
		}
	}
}

// markNode gives the node a driver's ID for it, or with none takes that away, and its topology as labels.
func (c *csiDrivers) markNode(ctx context.Context, name, id string, topology map[string]string) error {
	var clash error
	_, err := client.Nodes(c.Client).Modify(ctx, object.Key{Name: c.NodeName}, func(node *corev1.Node) bool {
		ids := map[string]string{}
		_ = json.Unmarshal([]byte(node.Annotations[nodeIDAnnotation]), &ids) // there is none at first
		changed := ids[name] != id
		if ids[name] = id; id == "" {
			delete(ids, name)
		}
		text, _ := json.Marshal(ids)
		if metav1.SetMetaDataAnnotation(&node.ObjectMeta, nodeIDAnnotation, string(text)); len(ids) == 0 {
			delete(node.Annotations, nodeIDAnnotation)
		}
		for key, value := range topology {
			old, labelled := node.Labels[key]
			if labelled && old != value {
				clash = fmt.Errorf("detected topology value collision: driver reported %q:%q but existing label is %q:%q", key, value, key, old)
			}
			changed = changed || !labelled
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		}
		return changed && clash == nil
	})
	return errors.Join(err, clash)
}

// setEntry puts a driver in the node's CSINode, or with a nil entry takes it out.
func (c *csiDrivers) setEntry(ctx context.Context, name string, entry *storagev1.CSINodeDriver) error {
	objects, again := client.CSINodes(c.Client), false
	owner := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: c.NodeName, UID: c.Node().UID}}
	_, err := objects.Modify(ctx, object.Key{Name: c.NodeName}, func(node *storagev1.CSINode) bool {
		node.OwnerReferences = slices.Clone(owner)
		i := slices.IndexFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == name })
		switch drivers := node.Spec.Drivers; {
		case i < 0 && entry == nil:
			return false
		case i < 0:
			node.Spec.Drivers = append(drivers, *entry.DeepCopy())
		case entry != nil && drivers[i].NodeID == entry.NodeID && slices.Equal(drivers[i].TopologyKeys, entry.TopologyKeys):
			drivers[i] = *entry.DeepCopy()
		default: // those two cannot be edited
			node.Spec.Drivers, again = slices.Delete(drivers, i, i+1), entry != nil
		}
		return true
	})
	switch {
	case apierrors.IsNotFound(err) && entry != nil:
		_, err = objects.Create(ctx, &storagev1.CSINode{
			Name: c.NodeName, OwnerReferences: owner, Annotations: map[string]string{corev1.MigratedPluginsAnnotationKey: migratedPlugins},
			Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{*entry.DeepCopy()}},
		})
	case err == nil && again:
		return c.setEntry(ctx, name, entry)
	}
	return client.IgnoreNotFound(err)
}
