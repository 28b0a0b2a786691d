package volume

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
	"github.com/proa-project/proa/internal/volumes"
)

const defaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"

// defaultClass returns the newest class that is marked as the default, or nil.
func defaultClass(ctx context.Context, c client.Client) (*storagev1.StorageClass, error) {
	marked, err := client.StorageClasses(c).List(ctx, where(func(class *storagev1.StorageClass) bool {
		return class.Annotations[defaultClassAnnotation] == "true" || class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
	}))
	if len(marked) == 0 {
		return nil, err
	}
	return slices.MaxFunc(marked, func(a, b *storagev1.StorageClass) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }), nil
}

// CreateBuiltInClass waits until the cluster has a node, and then makes the built-in class if it is
// missing. It becomes the default unless another class is.
func CreateBuiltInClass(ctx context.Context, c client.Client) error {
	watching, found := context.WithCancel(ctx)
	defer found()
	if err := client.Nodes(c).Watch(watching, object.Query{}, func(_, _ *corev1.Node) { found() }); err != nil {
		return err
	}
	<-watching.Done()
	if class, err := client.StorageClasses(c).Find(ctx, object.Key{Name: volumes.BuiltInClass}); class != nil || err != nil || ctx.Err() != nil {
		return err
	}
	other, err := defaultClass(ctx, c)
	if err == nil {
		_, err = client.StorageClasses(c).Create(ctx, &storagev1.StorageClass{
			Name: volumes.BuiltInClass, Annotations: map[string]string{defaultClassAnnotation: fmt.Sprint(other == nil)},
			Provisioner: volumes.BuiltInProvisioner, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
		})
	}
	return err
}

// provision has a volume made for a claim that none fits.
func (b *binder) provision(ctx context.Context, c *claim, class *storagev1.StorageClass) error {
	builtIn, driver := class.Provisioner == volumes.BuiltInProvisioner, volumes.DriverOf(class)
	if why := beyondFolders(c); builtIn && why != "" {
		b.Events.Warning(c, "ProvisioningFailed", "%s does not support %s", class.Provisioner, why)
		return nil
	}
	var node *corev1.Node
	if builtIn {
		var err error
		if node, err = b.nodeFor(ctx, c, class); err != nil {
			b.Events.Warning(c, "ProvisioningFailed", "Failed to provision volume with StorageClass %q: %v", class.Name, err)
			return err
		}
	}
	switch {
	case node != nil:
		err := b.provisionFolder(ctx, c, class, node)
		if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) {
			b.Events.Warning(c, "ProvisioningFailed", "Failed to provision volume with StorageClass %q: %v", class.Name, err)
		}
		return err
	case builtIn, volumes.WaitsForPod(class) && !helpers.IsDelayBindingProvisioning(c):
		b.Events.Normal(c, "WaitForFirstConsumer", "waiting for first consumer to be created before binding")
	case strings.HasPrefix(driver, "kubernetes.io/"):
		b.Events.Warning(c, "ProvisioningFailed", "no volume plugin matched name: %s", driver)
	case c.Annotations[helpers.AnnStorageProvisioner] == driver:
		b.Events.Normal(c, "ExternalProvisioning", "Waiting for a volume to be created either by the external provisioner '%s' or manually by the "+
			"system administrator. If volume creation is delayed, please verify that the provisioner is running and correctly registered.", driver)
	default:
		return controller.Update(ctx, b.claims, c, func(c *claim) {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, helpers.AnnStorageProvisioner, driver)
			c.Annotations[helpers.AnnBetaStorageProvisioner] = driver
			if driver != class.Provisioner {
				c.Annotations[helpers.AnnMigratedTo] = driver
			}
		})
	}
	return nil
}

// beyondFolders names what a claim asks that an empty folder cannot give.
func beyondFolders(c *claim) string {
	switch {
	case volumes.Block(c.Spec.VolumeMode):
		return "block volume provisioning"
	case c.Spec.DataSource != nil || c.Spec.DataSourceRef != nil:
		return "a data source"
	case c.Spec.Selector != nil:
		return "a selector"
	case ptr.Deref(c.Spec.VolumeAttributesClassName, "") != "":
		return "attributes classes"
	}
	return ""
}

// nodeFor returns where a claim's folder belongs, or nil while that is not known.
func (b *binder) nodeFor(ctx context.Context, c *claim, class *storagev1.StorageClass) (*corev1.Node, error) {
	nodes := client.Nodes(b.Client)
	if name, ok := c.Annotations[helpers.AnnSelectedNode]; ok {
		node, err := nodes.Get(ctx, object.Key{Name: name})
		if apierrors.IsNotFound(err) { // the scheduler is to choose again
			return nil, controller.Update(ctx, b.claims, c, func(c *claim) { delete(c.Annotations, helpers.AnnSelectedNode) })
		}
		return node, err
	}
	// A pod that names its own node never meets the scheduler.
	users, err := usersOf(ctx, b.Client, object.KeyOf(c))
	if i := slices.IndexFunc(users, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && pods.Active(pod) }); i >= 0 {
		return nodes.Get(ctx, object.Key{Name: users[i].Spec.NodeName})
	}
	if err != nil || volumes.WaitsForPod(class) {
		return nil, err
	}
	open, err := nodes.List(ctx, where(func(node *corev1.Node) bool {
		return ready(node) && !node.Spec.Unschedulable && len(node.Spec.Taints) == 0 && volumes.Allows(class, node)
	}))
	if len(open) == 0 {
		return nil, errors.Join(err, errors.New("no node is ready, untainted and within the class's allowedTopologies"))
	}
	return open[rand.IntN(len(open))], nil
}

// provisionFolder may be repeated after a failure at any point, as the names come from the claim's UID.
func (b *binder) provisionFolder(ctx context.Context, c *claim, class *storagev1.StorageClass, node *corev1.Node) error {
	name := "pvc-" + string(c.UID)
	hostname, labelled := node.Labels[corev1.LabelHostname]
	if !labelled {
		return fmt.Errorf("node %s has no label %s", node.Name, corev1.LabelHostname)
	}
	path, err := b.folders.create(ctx, node.Name, name)
	if err != nil {
		return err
	}
	pv, err := b.volumes.Create(ctx, &persistentVolume{
		Name: name, Finalizers: []string{helpers.PVDeletionInTreeProtectionFinalizer},
		Annotations: map[string]string{helpers.AnnDynamicallyProvisioned: volumes.BuiltInProvisioner, helpers.AnnSelectedNode: node.Name},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path}},
			Capacity:               volumes.Sized(volumes.Size(c.Spec.Resources.Requests)), AccessModes: slices.Clone(c.Spec.AccessModes),
			ClaimRef: new(events.Reference(c, "")), StorageClassName: helpers.GetPersistentVolumeClaimClass(c), MountOptions: slices.Clone(class.MountOptions),
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{hostname}}},
			}}}},
		},
	})
	if err != nil {
		return err
	}
	b.Events.Normal(c, "ProvisioningSucceeded", "Successfully provisioned volume %s", name)
	return b.bind(ctx, pv, c)
}
