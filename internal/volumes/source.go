package volumes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Source is a volume in the one form that drivers are given, however it was written: in a pod or
// as a PersistentVolume, for CSI or for an in-tree cloud plugin. Its spec may be a shared object's.
type Source struct {
	// Name is the PersistentVolume's, or for an inline volume the name that its pod gives it.
	Name   string `json:"name"`
	Inline bool   `json:"inline,omitempty"`
	// Ephemeral marks an inline CSI volume, which is only ever published and ends with its pod.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// ReadOnlyClaim says that the pod only reads the volume.
	ReadOnlyClaim bool                        `json:"readOnlyClaim,omitempty"`
	Spec          corev1.PersistentVolumeSpec `json:"spec"`
}

// FromVolume returns the source of a PersistentVolume.
func FromVolume(pv *corev1.PersistentVolume) (*Source, error) {
	if t := translation.New(); t.IsPVMigratable(pv) {
		var err error
		if pv, err = t.TranslateInTreePVToCSI(klog.Logger{}, pv); err != nil {
			return nil, fmt.Errorf("translate the volume for its CSI driver: %w", err)
		}
	}
	return &Source{Name: pv.Name, Spec: pv.Spec}, nil
}

// FromPod returns the source of a [Persistent] volume that is no claim.
func FromPod(pod *corev1.Pod, v *corev1.Volume) (*Source, error) {
	secret := func(ref *corev1.LocalObjectReference) *corev1.SecretReference {
		if ref == nil {
			return nil
		}
		return &corev1.SecretReference{Namespace: pod.Namespace, Name: ref.Name}
	}
	s := &Source{Name: v.Name, Inline: true}
	switch to := &s.Spec; {
	case v.NFS != nil, v.FC != nil:
		to.NFS, to.FC = v.NFS, v.FC
	case v.FlexVolume != nil:
		f := v.FlexVolume
		to.FlexVolume = &corev1.FlexPersistentVolumeSource{Driver: f.Driver, FSType: f.FSType, SecretRef: secret(f.SecretRef), ReadOnly: f.ReadOnly, Options: f.Options}
	case v.ISCSI != nil:
		i := v.ISCSI
		to.ISCSI = &corev1.ISCSIPersistentVolumeSource{
			TargetPortal: i.TargetPortal, Portals: i.Portals, IQN: i.IQN, Lun: i.Lun, ISCSIInterface: i.ISCSIInterface, InitiatorName: i.InitiatorName,
			FSType: i.FSType, ReadOnly: i.ReadOnly, DiscoveryCHAPAuth: i.DiscoveryCHAPAuth, SessionCHAPAuth: i.SessionCHAPAuth, SecretRef: secret(i.SecretRef),
		}
	case v.CSI != nil:
		s.Ephemeral = true
		to.CSI = &corev1.CSIPersistentVolumeSource{
			Driver: v.CSI.Driver, VolumeHandle: hashedName(string(pod.UID), v.Name), VolumeAttributes: v.CSI.VolumeAttributes,
			FSType: ptr.Deref(v.CSI.FSType, ""), ReadOnly: ptr.Deref(v.CSI.ReadOnly, false), NodePublishSecretRef: secret(v.CSI.NodePublishSecretRef),
		}
	default:
		pv, err := translation.New().TranslateInTreeInlineVolumeToCSI(klog.Logger{}, v.DeepCopy(), pod.Namespace)
		if err != nil {
			return nil, fmt.Errorf("translate the volume for its CSI driver: %w", err)
		}
		s.Spec = pv.Spec
	}
	return s, nil
}

// Resolved is a pod's volume, followed to its source. Claim and Volume are nil if it is inline.
type Resolved struct {
	*Source
	Claim  *corev1.PersistentVolumeClaim
	Volume *corev1.PersistentVolume
}

// Getter is the reading half of a client.
type Getter interface {
	Get(ctx context.Context, r client.Resource, key object.Key) (object.Object, error)
}

// Resolve follows a [Persistent] volume, or says why its pod cannot use it yet.
func Resolve(ctx context.Context, from Getter, pod *corev1.Pod, v *corev1.Volume) (r Resolved, err error) {
	key, claimed := ClaimOf(pod, v)
	if !claimed {
		r.Source, err = FromPod(pod, v)
		return r, err
	}
	o, err := from.Get(ctx, client.PersistentVolumeClaims(nil).Resource, key)
	if err != nil {
		return r, fmt.Errorf("error processing PVC %s: %w", key, err)
	}
	r.Claim = o.(*corev1.PersistentVolumeClaim)
	switch {
	case v.Ephemeral != nil && !metav1.IsControlledBy(r.Claim, pod):
		err = ephemeral.VolumeIsForPod(pod, r.Claim)
	case !Bound(r.Claim) && r.Claim.Status.Phase != corev1.ClaimBound:
		err = errors.New("PVC is not bound")
	default:
		o, err = from.Get(ctx, client.PersistentVolumes(nil).Resource, object.Key{Name: r.Claim.Spec.VolumeName})
	}
	if err != nil {
		return r, fmt.Errorf("error processing PVC %s: %w", key, err)
	}
	r.Volume = o.(*corev1.PersistentVolume)
	if ref := r.Volume.Spec.ClaimRef; ref == nil || ref.UID != r.Claim.UID {
		return r, fmt.Errorf("error processing PVC %s: its volume %s is not bound to it", key, r.Volume.Name)
	}
	if r.Source, err = FromVolume(r.Volume); err != nil {
		return r, err
	}
	r.ReadOnlyClaim = true
	for other, v := range Claims(pod) { // one mount serves all that name the claim
		r.ReadOnlyClaim = r.ReadOnlyClaim && (other != key || v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly)
	}
	return r, nil
}

// ID is what a node's status calls the volume. Sources with one ID are the same storage.
func (s *Source) ID() corev1.UniqueVolumeName {
	var id string
	switch v := &s.Spec; {
	case v.CSI != nil:
		id = "kubernetes.io/csi/" + v.CSI.Driver + "^" + v.CSI.VolumeHandle
	case v.FlexVolume != nil:
		id = "flexvolume-" + v.FlexVolume.Driver + "/" + s.Name
	case v.ISCSI != nil:
		id = fmt.Sprintf("kubernetes.io/iscsi/%s:%s:%d", v.ISCSI.TargetPortal, v.ISCSI.IQN, v.ISCSI.Lun)
	case v.FC != nil:
		id = fmt.Sprintf("kubernetes.io/fc/%s:%d", strings.Join(slices.Concat(v.FC.TargetWWNs, v.FC.WWIDs), ","), ptr.Deref(v.FC.Lun, 0))
	case v.NFS != nil:
		id = "kubernetes.io/nfs/" + v.NFS.Server + ":" + v.NFS.Path
	default:
		id = "kubernetes.io/local-volume/" + s.Name
	}
	return corev1.UniqueVolumeName(id)
}

// ReadOnly reports whether the volume is to be mounted for reading only.
func (s *Source) ReadOnly() bool {
	v := &s.Spec
	return s.ReadOnlyClaim || v.CSI != nil && v.CSI.ReadOnly || v.FlexVolume != nil && v.FlexVolume.ReadOnly || v.ISCSI != nil && v.ISCSI.ReadOnly ||
		v.FC != nil && v.FC.ReadOnly || v.NFS != nil && v.NFS.ReadOnly
}

// Shareable reports whether several nodes may have the volume at once.
func (s *Source) Shareable() bool {
	modes := s.Spec.AccessModes
	return len(modes) == 0 || slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}

// The attachers that the server itself plays.
const (
	FlexAttacher = "flexvolume.proa.io"
	// SCSIAttacher has nothing to do. Its attachments keep a disk from being mounted on two nodes.
	SCSIAttacher = "scsi.proa.io"
)

// Attacher returns who attaches the volume if its driver wants that, or "" if none ever does.
func (s *Source) Attacher() string {
	switch v := &s.Spec; {
	case v.CSI != nil && !s.Ephemeral:
		return v.CSI.Driver
	case v.FlexVolume != nil:
		return FlexAttacher
	case v.ISCSI != nil, v.FC != nil:
		return SCSIAttacher
	}
	return ""
}

// AttachmentName names the VolumeAttachment of the volume to a node.
func (s *Source) AttachmentName(node string) string {
	if csi := s.Spec.CSI; csi != nil {
		return hashedName(csi.VolumeHandle, csi.Driver, node)
	}
	return "attachment" + strings.TrimPrefix(hashedName(string(s.ID()), "/", node), "csi")
}

func hashedName(parts ...string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(strings.Join(parts, ""))))
}

// AttachRequired reports whether a CSI driver, whose object may be nil, wants its volumes attached.
func AttachRequired(driver *storagev1.CSIDriver) bool {
	return driver == nil || ptr.Deref(driver.Spec.AttachRequired, true)
}

// MigratedTo returns the CSI driver that has replaced an in-tree provisioner, or "".
func MigratedTo(provisioner string) string {
	if !strings.HasPrefix(provisioner, "kubernetes.io/") {
		return ""
	}
	driver, _ := translation.New().GetCSINameFromInTreeName(provisioner)
	return driver
}

// DriverOf returns the name that a class's provisioner goes by.
func DriverOf(class *storagev1.StorageClass) string {
	return cmp.Or(MigratedTo(class.Provisioner), class.Provisioner)
}

// Attached returns a node's entry for a volume that it may mount, or nil.
func Attached(node *corev1.Node, id corev1.UniqueVolumeName) *corev1.AttachedVolume {
	if i := slices.IndexFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == id }); i >= 0 {
		return &node.Status.VolumesAttached[i]
	}
	return nil
}
