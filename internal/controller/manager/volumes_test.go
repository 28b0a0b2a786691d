package manager_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller/volume"
)

func (c *cluster) addVolume(name, size, more string) {
	c.t.Helper()
	c.create("persistentvolumes/"+name, "spec: {capacity: {storage: %s}, accessModes: [ReadWriteOnce], %s}", size, more)
}

func (c *cluster) addClaim(name, size, more string) {
	c.t.Helper()
	c.create("persistentvolumeclaims/"+name, "spec: {resources: {requests: {storage: %s}}, accessModes: [ReadWriteOnce], %s}", size, more)
}

func (c *cluster) addUser(name, claim, more string) {
	c.t.Helper()
	c.create("pods/"+name, "spec: %s", podSpec("app", "volumes: [{name: data, persistentVolumeClaim: {claimName: "+claim+"}}], "+more))
}

func (c *cluster) volumeOf(claim string) string {
	c.t.Helper()
	return get(c, client.PersistentVolumeClaims, claim).Spec.VolumeName
}

func (c *cluster) wantEvent(about, text string) {
	c.t.Helper()
	want(c, "an event about "+about+" says "+text, slices.ContainsFunc(all(c, client.Events), func(e *corev1.Event) bool {
		return e.InvolvedObject.Name == about && strings.Contains(e.Message, text)
	}), true)
}

func (c *cluster) attachedTo() string {
	return each(all(c, client.VolumeAttachments), func(a *storagev1.VolumeAttachment) string { return a.Spec.Attacher + "@" + a.Spec.NodeName })
}

// manageAttachments has the server attach the volumes of both nodes.
func (c *cluster) manageAttachments() {
	for _, node := range []string{"a", "b"} {
		c.patch("nodes/"+node, `metadata: {annotations: {volumes.kubernetes.io/controller-managed-attach-detach: "true"}}`)
	}
}

func TestClaimsGetTheSmallestVolumeThatFitsAndKeepItWhileUsed(t *testing.T) {
	simulate(t, func(c *cluster) {
		for _, size := range []string{"1Gi", "5Gi", "9Gi"} {
			c.addVolume(strings.ToLower("v"+size), size, "nfs: {server: files, path: /}")
		}
		c.settle()
		c.addClaim("first", "2Gi", "")
		c.settle()
		c.addClaim("second", "2Gi", "")
		c.settle()
		c.addClaim("third", "2Gi", "")
		c.addUser("user", "first", "")
		c.settle()
		want(c, "volumes", []string{c.volumeOf("first"), c.volumeOf("second"), c.volumeOf("third")}, []string{"v5gi", "v9gi", ""})

		c.delete("persistentvolumeclaims/first", background)
		c.delete("persistentvolumes/v9gi", background)
		c.settle()
		want(c, "what is in use stays", c.exists("persistentvolumeclaims/first") && c.exists("persistentvolumes/v9gi"), true)
		c.delete("pods/user", background)
		c.settle()
		want(c, "phase", get(c, client.PersistentVolumes, "v5gi").Status.Phase, corev1.VolumeReleased)
		want(c, "a released volume is given to nobody", c.volumeOf("third"), "")
	})
}

func TestAClaimThatWaitsForItsPodBindsWhereThatFits(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("storageclasses/disks", "{provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}")
		for _, node := range []string{"a", "b"} {
			c.addVolume("on-"+node, "1Gi", "storageClassName: disks, local: {path: /disk}, nodeAffinity: {required: {nodeSelectorTerms: "+
				"[{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: ["+node+"]}]}]}}")
		}
		c.addClaim("data", "1Gi", "storageClassName: disks")
		c.settle()
		want(c, "volume before there is a pod", c.volumeOf("data"), "")
		c.addUser("user", "data", "nodeSelector: {kubernetes.io/hostname: b}")
		c.settle()
		want(c, "volume and node", []string{c.volumeOf("data"), get(c, client.Pods, "user").Spec.NodeName}, []string{"on-b", "b"})
	})
}

func TestAClaimGrowsOnlyIfItsClassAllows(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("storageclasses/disks", "provisioner: example.com/disks")
		c.addVolume("disk", "1Gi", "storageClassName: disks, csi: {driver: disks.example.com, volumeHandle: one}")
		c.addClaim("data", "1Gi", "storageClassName: disks")
		c.settle()
		grow := func() error {
			claim := get(c, client.PersistentVolumeClaims, "data").DeepCopy()
			size := claim.Spec.Resources.Requests["storage"]
			size.Mul(2)
			claim.Spec.Resources.Requests["storage"] = size
			_, err := client.PersistentVolumeClaims(c.Client).Update(c.ctx, claim)
			return err
		}
		want(c, "refused", grow() != nil, true)
		c.patch("storageclasses/disks", "allowVolumeExpansion: true")
		c.must(nil, grow())
		c.settle()
		c.wantEvent("data", "waiting for an external controller to expand")
	})
}

func TestABlockClaimThatCannotBeProvisionedSaysSo(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.must(nil, volume.CreateBuiltInClass(c.ctx, c.Client))
		c.addClaim("raw", "1Gi", "storageClassName: standard, volumeMode: Block")
		c.settle()
		c.wantEvent("raw", "does not support block volume provisioning")
	})
}

func TestInTreeVolumesGoToTheirVendorsDrivers(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.manageAttachments()
		for name, source := range map[string]string{
			"aws": "awsElasticBlockStore: {volumeID: vol-1}", "gce": "gcePersistentDisk: {pdName: one}", "cinder": "cinder: {volumeID: one}",
			"azure":    "azureDisk: {diskName: one, kind: Managed, diskURI: /subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/one}",
			"portworx": "portworxVolume: {volumeID: one}", "vsphere": "vsphereVolume: {volumePath: one.vmdk}",
		} {
			c.addVolume(name, "1Gi", source)
			c.addClaim(name, "1Gi", "volumeName: "+name)
			c.addUser(name, name, "nodeName: a")
		}
		c.settle()
		want(c, "attachments", c.attachedTo(),
			"cinder.csi.openstack.org@a csi.vsphere.vmware.com@a disk.csi.azure.com@a ebs.csi.aws.com@a pd.csi.storage.gke.io@a pxd.portworx.com@a")
	})
}

func TestAVolumeMovesOnlyOnceItsNodeHasLetGoOrIsGone(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.manageAttachments()
		c.addVolume("disk", "1Gi", "csi: {driver: disks.example.com, volumeHandle: one}")
		c.addClaim("data", "1Gi", "")
		c.addUser("old", "data", "nodeName: a")
		c.settle()
		attachment := "volumeattachments/" + names(all(c, client.VolumeAttachments))
		c.patch(attachment, "status: {attachError: {message: the encryption key is missing}}")
		c.settle()
		c.wantEvent("old", "the encryption key is missing")
		c.patch(attachment, "status: {attached: true, attachError: null}")
		c.patch("nodes/a", `status: {volumesInUse: ["kubernetes.io/csi/disks.example.com^one"]}`)
		c.addUser("new", "data", "nodeName: b")
		c.settle()
		c.wantEvent("new", "Multi-Attach error")
		c.delete("pods/old", background)
		c.pass(volume.ForceDetachAfter + time.Minute)
		want(c, "attachments while a Ready node uses it", c.attachedTo(), "disks.example.com@a")
		c.delete("nodes/a", background)
		c.settle()
		want(c, "attachments once that is gone", c.attachedTo(), "disks.example.com@b")
	})
}
