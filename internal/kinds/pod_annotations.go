package kinds

import (
	"encoding/json"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	seccompOfPod       = corev1.SeccompPodAnnotationKey
	seccompOfContainer = corev1.SeccompContainerAnnotationKeyPrefix
	appArmorOf         = corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix
)

func checkPodAnnotations(c Check, annotations map[string]string, s *corev1.PodSpec) {
	for key, value := range annotations {
		switch {
		case key == corev1.MirrorPodAnnotationKey && s.NodeName == "":
			c.Key(key).Invalid(value, "must set spec.nodeName if mirror pod annotation is set")
		case key == corev1.TolerationsAnnotationKey && value != "":
			var tolerations []corev1.Toleration
			if err := json.Unmarshal([]byte(value), &tolerations); err != nil {
				c.Invalid(key, err.Error())
			} else {
				checkTolerations(c.At(key), tolerations)
			}
		case key == corev1.PodDeletionCost:
			if _, err := strconv.ParseInt(value, 10, 32); err != nil || value[0] == '+' || value[0] == '0' && value != "0" {
				c.Key(key).Invalid(value, "must be a 32bit integer")
			}
		case key == seccompOfPod || strings.HasPrefix(key, seccompOfContainer):
			if profile := seccompProfileOf(value); profile == nil {
				c.At(key).Invalid(value, "must be a valid seccomp profile")
			} else if profile.LocalhostProfile != nil {
				checkDescends(c.At(key), *profile.LocalhostProfile)
			}
		case strings.HasPrefix(key, appArmorOf):
			name, found := strings.TrimPrefix(key, appArmorOf), false
			for container := range allContainers(s) {
				found = found || container.Name == name
			}
			if !found {
				c.Key(key).Invalid(name, "container not found")
			}
			if value != "" && appArmorProfileOf(value) == nil {
				c.Key(key).Invalidf(value, "invalid AppArmor profile name: %q", value)
			}
		}
	}
}

func seccompProfileOf(annotation string) *corev1.SeccompProfile {
	switch name, local := strings.CutPrefix(annotation, corev1.SeccompLocalhostProfileNamePrefix); {
	case local:
		return &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeLocalhost, LocalhostProfile: &name}
	case annotation == corev1.SeccompProfileRuntimeDefault || annotation == "docker/default":
		return &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	case annotation == corev1.SeccompProfileNameUnconfined:
		return &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeUnconfined}
	}
	return nil
}

// checkProfilesMatchAnnotations refuses a profile that is given twice, differently.
func checkProfilesMatchAnnotations(spec Check, s *corev1.PodSpec, annotations map[string]string) {
	if len(annotations) == 0 {
		return
	}
	match := func(c Check, what, fieldType, annotatedType string, fieldName, annotatedName *string) {
		switch {
		case fieldType != "Localhost" && fieldType != "RuntimeDefault" && fieldType != "Unconfined":
		case fieldType != annotatedType:
			c.At("type").Forbidden(what + " type in annotation and field must match")
		case fieldType == "Localhost" && !ptr.Equal(fieldName, annotatedName):
			c.At("localhostProfile").Forbidden(what + " profile in annotation and field must match")
		}
	}
	matchSeccomp := func(c Check, key string, p *corev1.SeccompProfile) {
		if value, ok := annotations[key]; ok && p != nil {
			a := orZero(seccompProfileOf(value))
			match(c.At("securityContext", "seccompProfile"), "seccomp", string(p.Type), string(a.Type), p.LocalhostProfile, a.LocalhostProfile)
		}
	}
	matchSeccomp(spec, seccompOfPod, orZero(s.SecurityContext).SeccompProfile)
	eachContainer(spec, s, func(c Check, _ string, container *corev1.Container) {
		matchSeccomp(c, seccompOfContainer+container.Name, orZero(container.SecurityContext).SeccompProfile)
		value, ok := annotations[appArmorOf+container.Name]
		if p := effectiveAppArmor(s, container); ok && p != nil && !runsOn(s, corev1.Windows) {
			a := orZero(appArmorProfileOf(value))
			match(c.At("securityContext", "appArmorProfile"), "apparmor", string(p.Type), string(a.Type), p.LocalhostProfile, a.LocalhostProfile)
		}
	})
}

func effectiveAppArmor(s *corev1.PodSpec, c *corev1.Container) *corev1.AppArmorProfile {
	if own := orZero(c.SecurityContext).AppArmorProfile; own != nil {
		return own
	}
	return orZero(s.SecurityContext).AppArmorProfile
}

// checkAnnotationsKept guards the annotations that act when a pod starts.
func checkAnnotationsKept(c Check, annotations, old map[string]string) {
	guarded := func(key string) string {
		if key == corev1.MirrorPodAnnotationKey {
			return "mirror pod annotation"
		} else if strings.HasPrefix(key, appArmorOf) {
			return "AppArmor annotations"
		}
		return ""
	}
	for key, was := range old {
		if value, ok := annotations[key]; (!ok || value != was) && guarded(key) != "" {
			c.Key(key).Forbidden("may not remove or update " + guarded(key))
		}
	}
	for key := range annotations {
		if _, ok := old[key]; !ok && guarded(key) != "" {
			c.Key(key).Forbidden("may not add " + guarded(key))
		}
	}
}

func warnPodAnnotations(c Check, annotations map[string]string, s *corev1.PodSpec, isTemplate bool) {
	const useSeccompField = `non-functional in v1.27+; use the "seccompProfile" field instead`
	warn := func(key, advice string) {
		if _, ok := annotations[key]; ok {
			c.Key(key).Warn("%s", advice)
		}
	}
	warn("scheduler.alpha.kubernetes.io/critical-pod", `non-functional in v1.16+; use the "priorityClassName" field instead`)
	warn("security.alpha.kubernetes.io/sysctls", `non-functional in v1.11+; use the "sysctls" field instead`)
	warn("security.alpha.kubernetes.io/unsafe-sysctls", `non-functional in v1.11+; use the "sysctls" field instead`)
	if orZero(s.SecurityContext).SeccompProfile == nil {
		warn(seccompOfPod, useSeccompField)
	}
	for container := range allContainers(s) {
		own := orZero(container.SecurityContext)
		if own.SeccompProfile == nil {
			warn(seccompOfContainer+container.Name, useSeccompField)
		}
		key, ofPod := appArmorOf+container.Name, orZero(s.SecurityContext).AppArmorProfile
		if (!isTemplate || own.AppArmorProfile == nil) && (ofPod == nil || !same(ofPod, appArmorProfileOf(annotations[key]))) {
			warn(key, `deprecated since v1.30; use the "appArmorProfile" field instead`)
		}
	}
}
