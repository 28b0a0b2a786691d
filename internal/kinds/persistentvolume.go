package kinds

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

func persistentVolumes() *Kind {
	type volume = corev1.PersistentVolume
	return Def[*volume]{
		Version: corev1.SchemeGroupVersion, Plural: "persistentvolumes", Short: []string{"pv"},
		ReturnDeleted: true,
		Default: func(v *volume) {
			defaultPersistentVolumeSpec(&v.Spec)
			orValue(&v.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
			orDefault(&v.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
			orValue(&v.Status.Phase, corev1.VolumePending)
		},
		Prepare: func(v, old *volume) {
			if old == nil {
				v.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending, LastPhaseTransitionTime: new(metav1.Now().Rfc3339Copy())}
			}
		},
		Validate: checkPersistentVolume,
		Status:   &Sub[*volume]{Prepare: stampPhaseChange},
		Table: Table[*volume]{Columns: []Column[*volume]{
			textColumn("Capacity", "Its size.", func(v *volume) string { return storageIn(v.Spec.Capacity) }),
			textColumn("Access Modes", "How it can be mounted.", func(v *volume) string { return abbreviateModes(v.Spec.AccessModes) }),
			textColumn("Reclaim Policy", "What becomes of it once released.", func(v *volume) corev1.PersistentVolumeReclaimPolicy {
				return v.Spec.PersistentVolumeReclaimPolicy
			}),
			textColumn("Status", "Its phase.", func(v *volume) string { return phaseOrTerminating(v, string(v.Status.Phase)) }),
			textColumn("Claim", "The claim that it is bound to.", func(v *volume) string {
				if ref := v.Spec.ClaimRef; ref != nil {
					return ref.Namespace + "/" + ref.Name
				}
				return ""
			}),
			textColumn("StorageClass", "Its class.", func(v *volume) string { return storageClassOf(v, v.Spec.StorageClassName) }),
			textColumn("VolumeAttributesClass", "Its class of attributes.", func(v *volume) string { return orUnset(v.Spec.VolumeAttributesClassName) }),
			textColumn("Reason", "Why it has failed.", func(v *volume) string { return v.Status.Reason }),
			textColumn("VolumeMode", "Filesystem or Block.", func(v *volume) string { return orUnset(v.Spec.VolumeMode) }).wide(),
		}},
	}.Build()
}

// stampPhaseChange keeps the time of the last change of phase, unless the client gives its own.
func stampPhaseChange(v, old *corev1.PersistentVolume) {
	switch at, was := &v.Status.LastPhaseTransitionTime, old.Status.LastPhaseTransitionTime; {
	case v.Status.Phase == old.Status.Phase:
		*at = cmp.Or(*at, was)
	case *at == nil || (*at).Equal(was):
		*at = new(metav1.Now().Rfc3339Copy())
	}
}

// defaultPersistentVolumeSpec has the defaults that a volume shares with an attachment's inline one.
func defaultPersistentVolumeSpec(s *corev1.PersistentVolumeSpec) {
	roundUp(s.Capacity)
	defaultHostPath(s.HostPath)
	defaultAzureDisk(s.AzureDisk)
	if s.ISCSI != nil {
		orValue(&s.ISCSI.ISCSIInterface, "default")
	}
	if s.RBD != nil {
		defaultRBD(&s.RBD.RBDPool, &s.RBD.RadosUser, &s.RBD.Keyring)
	}
	if s.ScaleIO != nil {
		defaultScaleIO(&s.ScaleIO.StorageMode, &s.ScaleIO.FSType)
	}
}

func checkPersistentVolume(c Check, v, old *corev1.PersistentVolume) {
	spec := c.At("spec")
	checkPersistentVolumeSpec(spec, &v.Spec, v.Name, false)
	if _, ok := v.Annotations[corev1.MountOptionAnnotation]; ok && !takesMountOptions(&v.Spec.PersistentVolumeSource) {
		c.At("metadata", "annotations", corev1.MountOptionAnnotation).Forbidden("may not specify mount options for this volume type")
	}
	warnPersistentVolume(c, v)
	if old == nil {
		return
	}
	source := v.Spec.PersistentVolumeSource.DeepCopy()
	if source.CSI != nil && orZero(old.Spec.CSI).ControllerExpandSecretRef == nil {
		source.CSI.ControllerExpandSecretRef = nil // it may be added later
	}
	if !same(source, &old.Spec.PersistentVolumeSource) {
		spec.At("persistentvolumesource").Forbidden("spec.persistentvolumesource is immutable after creation\n" + diff.Diff(&old.Spec.PersistentVolumeSource, source))
	}
	c.At("volumeMode").Unchanged(v.Spec.VolumeMode, old.Spec.VolumeMode)
	if old.Spec.NodeAffinity != nil && !same(v.Spec.NodeAffinity, old.Spec.NodeAffinity) && !onlyLeavesBetaLabels(v.Spec.NodeAffinity, old.Spec.NodeAffinity) {
		c.At("nodeAffinity").Invalid(v.Spec.NodeAffinity, "field is immutable, except for updating from beta label to GA")
	}
	if old.Spec.VolumeAttributesClassName != nil && v.Spec.VolumeAttributesClassName == nil {
		spec.At("volumeAttributesClassName").Forbidden("update from non-nil value to nil is forbidden")
	}
}

// onlyLeavesBetaLabels reports whether an affinity differs from the old one only by labels' newer names.
func onlyLeavesBetaLabels(a, old *corev1.VolumeNodeAffinity) bool {
	renamed := map[string]string{
		corev1.LabelFailureDomainBetaZone: corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
		corev1.LabelInstanceType: corev1.LabelInstanceTypeStable, "beta.kubernetes.io/arch": corev1.LabelArchStable, "beta.kubernetes.io/os": corev1.LabelOSStable,
	}
	old = old.DeepCopy()
	terms, oldTerms := orZero(orZero(a).Required).NodeSelectorTerms, orZero(old.Required).NodeSelectorTerms
	for i := range min(len(terms), len(oldTerms)) {
		now, was := terms[i].MatchExpressions, oldTerms[i].MatchExpressions
		for j := range min(len(now), len(was)) {
			if newer, ok := renamed[was[j].Key]; ok && newer == now[j].Key {
				was[j].Key = newer
			}
		}
	}
	return same(a, old)
}

func takesMountOptions(s *corev1.PersistentVolumeSource) bool {
	return s.GCEPersistentDisk != nil || s.AWSElasticBlockStore != nil || s.Glusterfs != nil || s.NFS != nil || s.RBD != nil ||
		s.Quobyte != nil || s.ISCSI != nil || s.Cinder != nil || s.CephFS != nil || s.AzureFile != nil || s.VsphereVolume != nil ||
		s.AzureDisk != nil || s.PhotonPersistentDisk != nil
}

func checkAccessModes(c Check, modes []corev1.PersistentVolumeAccessMode) {
	others := false
	for _, mode := range modes {
		known := oneOf(c, mode, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOnce, corev1.ReadWriteOncePod)
		others = others || known && mode != corev1.ReadWriteOncePod
	}
	if others && slices.Contains(modes, corev1.ReadWriteOncePod) {
		c.Forbidden("may not use ReadWriteOncePod with other access modes")
	}
}

// checkPersistentVolumeSpec validates a volume's spec, or the inline one of a VolumeAttachment.
func checkPersistentVolumeSpec(c Check, s *corev1.PersistentVolumeSpec, name string, inline bool) {
	if len(s.AccessModes) == 0 {
		c.At("accessModes").Required("")
	}
	checkAccessModes(c.At("accessModes"), s.AccessModes)
	checkPersistentSource(c, s, name)
	if s.HostPath != nil && path.Clean(s.HostPath.Path) == "/" && s.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle {
		c.At("persistentVolumeReclaimPolicy").Forbidden("may not be 'recycle' for a hostPath mount of '/'")
	}
	if s.PersistentVolumeReclaimPolicy != "" {
		oneOf(c.At("persistentVolumeReclaimPolicy"), s.PersistentVolumeReclaimPolicy,
			corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRecycle, corev1.PersistentVolumeReclaimRetain)
	}
	optionalOneOf(c.At("volumeMode"), s.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
	if class := s.VolumeAttributesClassName; class != nil {
		if c := c.At("volumeAttributesClassName"); c.NotEmptyBecause(*class, "an empty string is disallowed") {
			c.DNSSubdomain(*class)
		}
		if s.CSI == nil {
			c.At("csi").Required("has to be specified when using volumeAttributesClassName")
		}
	}
	if inline {
		checkInlineVolume(c, s)
		return
	}

	if len(s.Capacity) == 0 {
		c.At("capacity").Required("")
	}
	if _, ok := s.Capacity[corev1.ResourceStorage]; !ok || len(s.Capacity) > 1 {
		c.Add(field.NotSupported(c.At("capacity").path, s.Capacity, []corev1.ResourceName{corev1.ResourceStorage}))
	}
	for resource, q := range s.Capacity {
		c.At("capacity").Key(string(resource)).PositiveQuantity(q)
	}
	switch affinity := s.NodeAffinity; {
	case affinity == nil:
	case affinity.Required == nil:
		c.At("nodeAffinity", "required").Required("must specify required node constraints")
	default:
		checkNodeSelector(c.At("nodeAffinity", "required"), affinity.Required)
	}
	if s.StorageClassName != "" {
		c.At("storageClassName").DNSSubdomain(s.StorageClassName)
	}
}

func checkInlineVolume(c Check, s *corev1.PersistentVolumeSpec) {
	const context = " in the context of inline volumes"
	for name, set := range map[string]bool{
		"claimRef": s.ClaimRef != nil, "capacity": len(s.Capacity) > 0, "nodeAffinity": s.NodeAffinity != nil, "storageClassName": s.StorageClassName != "",
	} {
		if set {
			c.At(name).Forbidden("may not be specified" + context)
		}
	}
	if s.CSI == nil {
		c.At("csi").Required("has to be specified" + context)
	}
	if policy := s.PersistentVolumeReclaimPolicy; policy != "" && policy != corev1.PersistentVolumeReclaimRetain {
		c.At("persistentVolumeReclaimPolicy").Forbidden("may only be Retain" + context)
	}
	if s.VolumeMode != nil && *s.VolumeMode != corev1.PersistentVolumeFilesystem {
		c.At("volumeMode").Forbidden("may not specify volumeMode other than Filesystem" + context)
	}
}

func checkPersistentSource(spec Check, s *corev1.PersistentVolumeSpec, name string) {
	u := union{Check: spec, noun: "volume"}
	checkMember(&u, "hostPath", s.HostPath, checkHostPath)
	if _, ok := u.member("gcePersistentDisk", s.GCEPersistentDisk != nil); ok {
		checkGCEDisk(spec.At("persistentDisk"), s.GCEPersistentDisk)
	}
	checkMember(&u, "awsElasticBlockStore", s.AWSElasticBlockStore, checkAWSDisk)
	if c, ok := u.member("glusterfs", s.Glusterfs != nil); ok {
		checkRequired(c, "endpoints", s.Glusterfs.EndpointsName, "path", s.Glusterfs.Path)
		if namespace := s.Glusterfs.EndpointsNamespace; namespace != nil && *namespace == "" {
			c.At("endpointsNamespace").Invalid("", "if the endpointnamespace is set, it must be a valid namespace name")
		} else if namespace != nil {
			c.At("endpointsNamespace").DNSLabel(*namespace)
		}
	}
	checkMember(&u, "flocker", s.Flocker, checkFlocker)
	checkMember(&u, "nfs", s.NFS, checkNFS)
	if c, ok := u.member("rbd", s.RBD != nil); ok {
		checkMonitors(c, s.RBD.CephMonitors)
		checkRequired(c, "image", s.RBD.RBDImage)
	}
	checkMember(&u, "quobyte", s.Quobyte, checkQuobyte)
	if _, ok := u.member("cephFS", s.CephFS != nil); ok {
		checkMonitors(spec.At("cephfs"), s.CephFS.Monitors)
	}
	if c, ok := u.member("iscsi", s.ISCSI != nil); ok {
		i := s.ISCSI
		checkISCSI(c, i.TargetPortal, i.IQN, i.Lun, i.InitiatorName, (i.DiscoveryCHAPAuth || i.SessionCHAPAuth) && i.SecretRef == nil)
		checkISCSIName(c.At("targetportal"), name, i.TargetPortal, i.InitiatorName)
		if i.SecretRef != nil {
			checkRequired(c.At("secretRef"), "name", i.SecretRef.Name)
		}
	}
	if c, ok := u.member("cinder", s.Cinder != nil); ok {
		checkRequired(c, "volumeID", s.Cinder.VolumeID)
		if ref := s.Cinder.SecretRef; ref != nil {
			checkRequired(c.At("secretRef"), "name", ref.Name, "namespace", ref.Namespace)
		}
	}
	checkMember(&u, "fc", s.FC, checkFibreChannel)
	if s.FlexVolume != nil { // upstream allows it beside an earlier member
		u.found = true
		checkFlex(spec.At("flexVolume"), s.FlexVolume.Driver, s.FlexVolume.Options)
	}
	if c, ok := u.member("azureFile", s.AzureFile != nil); ok {
		checkRequired(c, "secretName", s.AzureFile.SecretName, "shareName", s.AzureFile.ShareName,
			"secretNamespace", ptr.Deref(s.AzureFile.SecretNamespace, metav1.NamespaceDefault))
	}
	checkMember(&u, "vsphereVolume", s.VsphereVolume, checkVsphere)
	checkMember(&u, "photonPersistentDisk", s.PhotonPersistentDisk, checkPhoton)
	checkMember(&u, "portworxVolume", s.PortworxVolume, checkPortworx)
	checkMember(&u, "azureDisk", s.AzureDisk, checkAzureDisk)
	if c, ok := u.member("scaleIO", s.ScaleIO != nil); ok {
		checkRequired(c, "gateway", s.ScaleIO.Gateway, "system", s.ScaleIO.System, "volumeName", s.ScaleIO.VolumeName)
	}
	if c, ok := u.member("local", s.Local != nil); ok {
		if c.At("path").NotEmpty(s.Local.Path) {
			checkNoStepBack(c.At("path"), s.Local.Path)
		}
		if s.NodeAffinity == nil {
			spec.At("nodeAffinity").Required("Local volume requires node affinity")
		}
	}
	if c, ok := u.member("storageos", s.StorageOS != nil); ok {
		checkStorageOS(c, s.StorageOS.VolumeName, s.StorageOS.VolumeNamespace)
		if ref := s.StorageOS.SecretRef; ref != nil {
			checkRequired(c.At("secretRef"), "name", ref.Name, "namespace", ref.Namespace)
		}
	}
	checkMember(&u, "csi", s.CSI, checkCSIVolume)
	u.require()
}

func checkCSIVolume(c Check, s *corev1.CSIPersistentVolumeSource) {
	checkCSIDriverName(c.At("driver"), s.Driver)
	checkRequired(c, "volumeHandle", s.VolumeHandle)
	checkSecret := func(c Check, ref *corev1.SecretReference) {
		if ref != nil && c.At("name").NotEmpty(ref.Name) {
			c.At("name").DNSSubdomain(ref.Name)
		}
		if ref != nil && c.At("namespace").NotEmpty(ref.Namespace) {
			c.At("namespace").DNSLabel(ref.Namespace)
		}
	}
	checkSecret(c.At("controllerPublishSecretRef"), s.ControllerPublishSecretRef)
	checkSecret(c.At("controllerExpandSecretRef"), s.ControllerExpandSecretRef)
	checkSecret(c.At("nodePublishSecretRef"), s.NodePublishSecretRef)
	checkSecret(c.At("nodeExpandSecretRef"), s.NodeExpandSecretRef)
}

func warnPersistentVolume(c Check, v *corev1.PersistentVolume) {
	s, spec := &v.Spec, c.At("spec")
	warnClassAnnotation(c, v)
	if _, ok := v.Annotations[corev1.MountOptionAnnotation]; ok {
		c.At("metadata", "annotations").Key(corev1.MountOptionAnnotation).Warn(`deprecated in v1.31; use "mountOptions" attribute instead`)
	}
	if s.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle {
		spec.At("persistentVolumeReclaimPolicy").Warn("The Recycle reclaim policy is deprecated. Instead, the recommended approach is to use dynamic provisioning.")
	}
	for i, term := range orZero(orZero(s.NodeAffinity).Required).NodeSelectorTerms {
		warnNodeSelectorTerm(spec.At("nodeAffinity", "required", "nodeSelectorTerms").Index(i), &term)
	}
	warnRemovedPlugins(spec, s.PhotonPersistentDisk != nil, s.ScaleIO != nil, false, s.StorageOS != nil, false, s.Glusterfs != nil, s.CephFS != nil, s.RBD != nil)
}

func warnClassAnnotation(c Check, o metav1.Object) {
	if _, ok := o.GetAnnotations()[corev1.BetaStorageClassAnnotation]; ok {
		c.At("metadata", "annotations").Key(corev1.BetaStorageClassAnnotation).Warn(`deprecated since v1.8; use "storageClassName" attribute instead`)
	}
}

func storageIn(list corev1.ResourceList) string {
	q := list[corev1.ResourceStorage]
	return q.String()
}

func storageClassOf(o metav1.Object, inSpec string) string {
	if class, ok := o.GetAnnotations()[corev1.BetaStorageClassAnnotation]; ok {
		return class
	}
	return inSpec
}

func phaseOrTerminating(o metav1.Object, phase string) string {
	if o.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return phase
}

func orUnset[S ~string](s *S) string { return string(ptr.Deref(s, "<unset>")) }

func abbreviateModes(modes []corev1.PersistentVolumeAccessMode) string {
	var short []string
	for _, m := range [...][2]string{{"ReadWriteOnce", "RWO"}, {"ReadOnlyMany", "ROX"}, {"ReadWriteMany", "RWX"}, {"ReadWriteOncePod", "RWOP"}} {
		if slices.Contains(modes, corev1.PersistentVolumeAccessMode(m[0])) {
			short = append(short, m[1])
		}
	}
	return strings.Join(short, ",")
}
