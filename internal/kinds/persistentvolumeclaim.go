package kinds

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

func persistentVolumeClaims() *Kind {
	type claim = corev1.PersistentVolumeClaim
	ifBound := func(cell func(*claim) string) func(*claim) string {
		return func(c *claim) string {
			if c.Spec.VolumeName == "" {
				return ""
			}
			return cell(c)
		}
	}
	return Def[*claim]{
		Version: corev1.SchemeGroupVersion, Plural: "persistentvolumeclaims", Short: []string{"pvc"}, Namespaced: true,
		ReturnDeleted: true,
		Default: func(c *claim) {
			defaultClaimSpec(&c.Spec)
			orValue(&c.Status.Phase, corev1.ClaimPending)
			roundUp(c.Status.Capacity, c.Status.AllocatedResources)
		},
		Prepare: func(c, old *claim) {
			if old == nil {
				c.Status.Phase = corev1.ClaimPending
			}
			prepareDataSource(&c.Spec, &orZero(old).Spec)
		},
		Validate: checkClaim,
		Status:   &Sub[*claim]{Prepare: func(c, _ *claim) { c.Status.HealthStatus = nil }, Validate: checkClaimStatus},
		Table: Table[*claim]{Columns: []Column[*claim]{
			textColumn("Status", "Its phase.", func(c *claim) string { return phaseOrTerminating(c, string(c.Status.Phase)) }),
			textColumn("Volume", "The volume that it is bound to.", func(c *claim) string { return c.Spec.VolumeName }),
			textColumn("Capacity", "That volume's size.", ifBound(func(c *claim) string { return storageIn(c.Status.Capacity) })),
			textColumn("Access Modes", "How that volume can be mounted.", ifBound(func(c *claim) string { return abbreviateModes(c.Status.AccessModes) })),
			textColumn("StorageClass", "Its class.", func(c *claim) string { return storageClassOf(c, ptr.Deref(c.Spec.StorageClassName, "")) }),
			textColumn("VolumeAttributesClass", "Its class of attributes.", func(c *claim) string { return orUnset(c.Spec.VolumeAttributesClassName) }),
			textColumn("VolumeMode", "Filesystem or Block.", func(c *claim) string { return orUnset(c.Spec.VolumeMode) }).wide(),
		}},
	}.Build()
}

func defaultClaimSpec(s *corev1.PersistentVolumeClaimSpec) {
	orDefault(&s.VolumeMode, corev1.PersistentVolumeFilesystem)
	roundUp(s.Resources.Limits, s.Resources.Requests)
}

// prepareDataSource keeps dataSource and dataSourceRef alike, as their documentation describes.
func prepareDataSource(s, old *corev1.PersistentVolumeClaimSpec) {
	if s.DataSourceRef != nil && ptr.Deref(s.DataSourceRef.Namespace, "") != "" && old.DataSourceRef == nil {
		s.DataSourceRef = nil // sources in other namespaces are a feature that is off
	}
	if from := s.DataSource; from != nil && s.DataSourceRef == nil {
		group := ptr.Deref(from.APIGroup, "")
		if from.Kind == "PersistentVolumeClaim" && group == "" || from.Kind == "VolumeSnapshot" && group == "snapshot.storage.k8s.io" || old.DataSource != nil {
			s.DataSourceRef = &corev1.TypedObjectReference{APIGroup: from.APIGroup, Kind: from.Kind, Name: from.Name}
		} else {
			s.DataSource = nil
		}
	}
	if ref := s.DataSourceRef; ref != nil && s.DataSource == nil && ptr.Deref(ref.Namespace, "") == "" {
		s.DataSource = &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
	}
}

func checkClaim(c Check, claim, old *corev1.PersistentVolumeClaim) {
	checkClaimSpec(c.At("spec"), &claim.Spec, nil)
	warnClassAnnotation(c, claim)
	warnClaimSpec(c.At("spec"), &claim.Spec)
	if old != nil {
		checkClaimUpdate(c, claim, old)
	}
}

func checkClaimSpec(c Check, s, _ *corev1.PersistentVolumeClaimSpec) {
	if len(s.AccessModes) == 0 {
		c.At("accessModes").Required("at least 1 access mode is required")
	}
	checkAccessModes(c.At("accessModes"), s.AccessModes)
	c.At("selector").Selector(s.Selector)
	if size, ok := s.Resources.Requests[corev1.ResourceStorage]; ok {
		c.At("resources").Key("storage").PositiveQuantity(size)
	} else {
		c.At("resources").Key("storage").Required("")
	}
	if class := ptr.Deref(s.StorageClassName, ""); class != "" {
		c.At("storageClassName").DNSSubdomain(class)
	}
	if class := ptr.Deref(s.VolumeAttributesClassName, ""); class != "" {
		c.At("volumeAttributesClassName").DNSSubdomain(class)
	}
	optionalOneOf(c.At("volumeMode"), s.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)

	from, ref := s.DataSource, s.DataSourceRef
	if from != nil {
		checkDataSource(c.At("dataSource"), from.APIGroup, from.Kind, from.Name)
	}
	if ref == nil {
		return
	}
	checkDataSource(c.At("dataSourceRef"), ref.APIGroup, ref.Kind, ref.Name)
	if namespace := ptr.Deref(ref.Namespace, ""); namespace != "" {
		if c.At("dataSourceRef", "namespace").DNSLabel(namespace); from != nil {
			c.Invalid(c.At("dataSource").path.String(), "may not be specified when dataSourceRef.namespace is specified")
		}
	} else if from != nil && (from.Kind != ref.Kind || from.Name != ref.Name || !ptr.Equal(from.APIGroup, ref.APIGroup)) {
		c.Invalid(c.At("dataSource").path.String(), "must match dataSourceRef")
	}
}

func checkDataSource(c Check, group *string, kind, name string) {
	checkRequired(c, "name", name, "kind", kind)
	if ptr.Deref(group, "") != "" {
		c.At("apiGroup").DNSSubdomain(*group)
	} else if kind != "PersistentVolumeClaim" {
		c.Invalid(kind, "must be 'PersistentVolumeClaim' when referencing the default apiGroup")
	}
}

func warnClaimSpec(c Check, s *corev1.PersistentVolumeClaimSpec) {
	warnFractional(c, "requests", s.Resources.Requests, corev1.ResourceStorage)
	warnFractional(c, "limits", s.Resources.Limits, corev1.ResourceStorage)
}

// checkClaimTemplate validates the claim that an ephemeral volume is made from.
func checkClaimTemplate(c Check, t *corev1.PersistentVolumeClaimTemplate) {
	if t == nil {
		c.Required("")
		return
	}
	checkTemplateMetadata(c.At("metadata"), t.ObjectMeta)
	checkClaimSpec(c.At("spec"), &t.Spec, nil)
}

// checkTemplateMetadata allows labels and annotations only.
func checkTemplateMetadata(c Check, m metav1.ObjectMeta) {
	c.At("annotations").Annotations(m.Annotations)
	c.At("labels").Labels(m.Labels)
	for f, value := range reflect.ValueOf(m).Fields() {
		if f.Name != "Annotations" && f.Name != "Labels" && !value.IsZero() {
			c.At(strings.ToLower(f.Name[:1]) + f.Name[1:]).Forbidden("cannot be set")
		}
	}
}

func checkClaimUpdate(c Check, claim, old *corev1.PersistentVolumeClaim) {
	const classAnnotation = corev1.BetaStorageClassAnnotation
	s, was := &claim.Spec, &old.Spec
	// With the allowed edits undone, nothing else may differ.
	rest := s.DeepCopy()
	if was.VolumeName == "" {
		rest.VolumeName = ""
	}
	annotated, isAnnotated := claim.Annotations[classAnnotation]
	oldAnnotated, wasAnnotated := old.Annotations[classAnnotation]
	gainsClass := was.StorageClassName == nil && s.StorageClassName != nil && (!wasAnnotated || *s.StorageClassName == oldAnnotated)
	if gainsClass {
		rest.StorageClassName = nil
	}
	if movesToField := gainsClass && wasAnnotated && !isAnnotated; !movesToField {
		c.At("metadata", "annotations", classAnnotation).Unchanged(annotated, oldAnnotated)
	}
	size, oldSize := s.Resources.Requests[corev1.ResourceStorage], was.Resources.Requests[corev1.ResourceStorage]
	if old.Status.Phase == corev1.ClaimBound {
		if rest.Resources.Requests != nil {
			rest.Resources.Requests[corev1.ResourceStorage] = oldSize
		}
		rest.VolumeAttributesClassName = was.VolumeAttributesClassName
	}
	if !same(rest, was) {
		c.At("spec").Forbidden("spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims\n" +
			diff.Diff(was.DeepCopy(), rest))
	}
	if compare(size, oldSize) < 0 && compare(size, old.Status.Capacity[corev1.ResourceStorage]) <= 0 {
		c.At("spec", "resources", "requests", "storage").Forbidden("field can not be less than status.capacity")
	}
	c.At("volumeMode").Unchanged(s.VolumeMode, was.VolumeMode)
	if class := s.VolumeAttributesClassName; !ptr.Equal(class, was.VolumeAttributesClassName) && ptr.Deref(class, "") == "" &&
		old.Status.CurrentVolumeAttributesClassName != nil {
		to := "an empty string"
		if class == nil {
			to = "nil"
		}
		c.At("spec", "volumeAttributesClassName").Forbidden("update to " + to + " is forbidden when status.currentVolumeAttributesClassName is not nil")
	}
}

func checkClaimStatus(c Check, claim, _ *corev1.PersistentVolumeClaim) {
	c, s := c.At("status"), &claim.Status
	checkName := func(c Check, name corev1.ResourceName) bool {
		before := c.Errors()
		if c.LabelKey(string(name)); c.Errors() == before && isNativeResource(name) {
			oneOf(c, name, corev1.ResourceStorage)
		}
		return c.Errors() == before
	}
	for name, q := range s.Capacity {
		checkNotBelowZero(c.At("capacity").Key(string(name)), q)
	}
	for name, q := range s.AllocatedResources {
		if c := c.At("allocatedResources"); checkName(c, name) {
			checkNotBelowZero(c.Key(string(name)), q)
		}
	}
	for name, status := range s.AllocatedResourceStatuses {
		c := c.At("allocatedResourceStatuses")
		checkName(c, name)
		known := []string{"ControllerResizeInProgress", "ControllerResizeInfeasible", "NodeResizeInProgress", "NodeResizeInfeasible", "NodeResizePending"}
		if !slices.Contains(known, string(status)) {
			c.Add(field.NotSupported(c.path, name, known))
		}
	}
}

func checkNotBelowZero(c Check, q resource.Quantity) {
	if q.Sign() < 0 {
		c.Invalid(q.Value(), "must be a valid resource quantity")
	}
}
