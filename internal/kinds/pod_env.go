package kinds

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
)

func (s *podScope) checkEnv(container Check, of *corev1.Container) {
	for i := range of.Env {
		v := &of.Env[i]
		problems := validation.IsRelaxedEnvVarName(v.Name)
		if len(problems) == 0 && v.ValueFrom == nil {
			continue
		}
		c := container.At("env").Index(i)
		if c.At("name").NotEmpty(v.Name) {
			c.At("name").Problems(v.Name, problems)
		}
		if v.ValueFrom != nil {
			s.checkEnvSource(c.At("valueFrom"), v)
		}
	}
	for i, from := range of.EnvFrom {
		list := container.At("envFrom")
		c := list.Index(i)
		if from.Prefix != "" {
			c.At("prefix").Problems(from.Prefix, validation.IsRelaxedEnvVarName(from.Prefix))
		}
		checkRef := func(c Check, name string) {
			if c.NotEmpty(name) {
				c.Problems(name, apivalidation.NameIsDNSSubdomain(name, true))
			}
		}
		if from.ConfigMapRef != nil {
			checkRef(c.At("configMapRef", "name"), from.ConfigMapRef.Name)
		}
		if from.SecretRef != nil {
			checkRef(c.At("secretRef", "name"), from.SecretRef.Name)
		}
		switch countSet(from.ConfigMapRef != nil, from.SecretRef != nil) {
		case 0:
			list.Invalid("", "must specify one of: `configMapRef` or `secretRef`")
		case 2:
			list.Invalid("", "may not have more than one field specified at a time")
		}
	}
}

func (s *podScope) checkEnvSource(c Check, v *corev1.EnvVar) {
	from := v.ValueFrom
	checkKeyRef := func(c Check, name, key string) {
		c.At("name").DNSSubdomain(name)
		if c.At("key").NotEmpty(key) {
			checkDataKey(c.At("key"), key)
		}
	}
	if from.FieldRef != nil {
		checkFieldRef(c.At("fieldRef"), from.FieldRef, "metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName",
			"spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
	}
	if from.ResourceFieldRef != nil {
		checkResourceRef(c.At("resourceFieldRef"), from.ResourceFieldRef)
	}
	if ref := from.ConfigMapKeyRef; ref != nil {
		checkKeyRef(c.At("configMapKeyRef"), ref.Name, ref.Key)
	}
	if ref := from.SecretKeyRef; ref != nil {
		checkKeyRef(c.At("secretKeyRef"), ref.Name, ref.Key)
	}
	if from.FileKeyRef != nil {
		s.checkFileKeyRef(c.At("fileKeyRef"), from.FileKeyRef)
	}
	switch n := countSet(from.FieldRef != nil, from.ResourceFieldRef != nil, from.ConfigMapKeyRef != nil, from.SecretKeyRef != nil, from.FileKeyRef != nil); {
	case n == 0:
		c.Invalid("", "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef`, `secretKeyRef` or `fileKeyRef`")
	case v.Value != "":
		c.Invalid("", "may not be specified when `value` is not empty")
	case n > 1:
		c.Invalid("", "may not have more than one field specified at a time")
	}
}

func (s *podScope) checkFileKeyRef(c Check, ref *corev1.FileKeySelector) {
	if c.At("key").NotEmpty(ref.Key) {
		c.At("key").Problems(ref.Key, validation.IsRelaxedEnvVarName(ref.Key))
	}
	if c.At("path").NotEmpty(ref.Path) {
		checkNoStepBack(c.At("path"), ref.Path)
	}
	c = c.At("volumeName")
	if c.NotEmpty(ref.VolumeName) {
		c.DNSLabel(ref.VolumeName)
	}
	if i := slices.IndexFunc(s.Volumes, func(v corev1.Volume) bool { return v.Name == ref.VolumeName }); i < 0 {
		c.NotFound(ref.VolumeName)
	} else if s.Volumes[i].EmptyDir == nil {
		c.Invalid(ref.VolumeName, "referenced volume must be of type emptyDir")
	}
}

// checkFieldRef allows the given fields of the pod, and any one label or annotation.
func checkFieldRef(c Check, ref *corev1.ObjectFieldSelector, allowed ...string) {
	path, name := c.At("fieldPath"), ref.FieldPath
	if !path.NotEmpty(name) {
		return
	}
	if ref.APIVersion != "v1" {
		path.Invalid(name, "error converting fieldPath: unsupported pod version: "+ref.APIVersion)
		return
	}
	if whole, key, ok := strings.Cut(strings.TrimSuffix(name, "']"), "['"); ok && whole != "" && strings.HasSuffix(name, "']") {
		switch whole {
		case "metadata.annotations":
			c.Problems(key, validation.IsQualifiedName(strings.ToLower(key)))
		case "metadata.labels":
			c.LabelKey(key)
		default:
			path.Invalid(name, "error converting fieldPath: field label does not support subscript: "+name)
		}
		return
	}
	switch name {
	case "spec.host":
		oneOf(path, "spec.nodeName", allowed...)
	case "metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid",
		"spec.nodeName", "spec.restartPolicy", "spec.serviceAccountName", "spec.schedulerName",
		"status.phase", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs":
		oneOf(path, name, allowed...)
	default:
		path.Invalid(name, "error converting fieldPath: field label not supported: "+name)
	}
}

func checkResourceRef(c Check, ref *corev1.ResourceFieldSelector) {
	side, name, _ := strings.Cut(ref.Resource, ".")
	if side != "limits" && side != "requests" || !isContainerResource(corev1.ResourceName(name)) {
		requiredOneOf(c.At("resource"), ref.Resource, "limits.cpu", "limits.ephemeral-storage", "limits.memory",
			"requests.cpu", "requests.ephemeral-storage", "requests.memory")
		return
	}
	divisor := ref.Divisor
	units := []string{"1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"}
	switch {
	case divisor.IsZero():
	case name == "cpu":
		if text := divisor.String(); text != "1" && text != "1m" {
			c.At("divisor").Invalid(ref.Resource, "only divisor's values 1m and 1 are supported with the cpu resource")
		}
	case !slices.Contains(units, divisor.String()):
		if name == "ephemeral-storage" {
			name = "local ephemeral storage"
		} else if name != "memory" {
			name = "hugepages"
		}
		c.At("divisor").Invalidf(ref.Resource, "only divisor's values %s are supported with the %s resource", strings.Join(units, ", "), name)
	}
}
