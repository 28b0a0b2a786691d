package kinds

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const fractionalBytes = "fractional byte value %q is invalid, must be an integer"

// warnPod points out what is allowed but is probably a mistake, in the pod or template that c is at.
func warnPod(c Check, meta *metav1.ObjectMeta, s *corev1.PodSpec, isTemplate bool) {
	if len(meta.Annotations) > 0 {
		warnPodAnnotations(c.At("metadata", "annotations"), meta.Annotations, s, isTemplate)
	}
	c = c.At("spec")
	warnPodScheduling(c, s)
	for i := range s.Volumes {
		warnVolume(c.At("volumes").Index(i), &s.Volumes[i])
	}
	var addresses, pullSecrets seen[string]
	for i, alias := range s.HostAliases {
		c := c.At("hostAliases").Index(i).At("ip")
		if c.WarnIP(alias.IP); addresses.again(alias.IP) {
			c.Warn("duplicate ip %q", alias.IP)
		}
	}
	for i, server := range orZero(s.DNSConfig).Nameservers {
		c.At("dnsConfig", "nameservers").Index(i).WarnIP(server)
	}
	for i, secret := range s.ImagePullSecrets {
		c := c.At("imagePullSecrets").Index(i).At("name")
		if secret.Name == "" {
			c.Warn(`invalid empty name ""`)
		}
		if pullSecrets.again(secret.Name) {
			c.Warn("duplicate name %q", secret.Name)
		}
	}
	if *orZero(s.TerminationGracePeriodSeconds) < 0 {
		c.At("terminationGracePeriodSeconds").Warn("must be >= 0; negative values are invalid and will be treated as 1")
	}
	for _, name := range [...]corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if q := s.Overhead[name]; q.MilliValue()%1000 != 0 {
			c.At("overhead").Key(string(name)).Warn(fractionalBytes, q.String())
		}
	}
	var ports []placedPort
	eachContainer(c, s, func(c Check, _ string, container *corev1.Container) {
		warnFractionalBytes(c, &container.Resources)
		warnHiddenEnv(c, container.Env)
		for i := range container.Ports {
			port := placedPort{c.At("ports").Index(i), &container.Ports[i]}
			port.warnOfClashes(ports)
			ports = append(ports, port)
		}
	})
}

func warnFractionalBytes(c Check, r *corev1.ResourceRequirements) {
	for _, name := range [...]corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		warnFractional(c, "limits", r.Limits, name)
		warnFractional(c, "requests", r.Requests, name)
	}
}

func warnFractional(c Check, side string, list corev1.ResourceList, name corev1.ResourceName) {
	if q := list[name]; q.MilliValue()%1000 != 0 {
		c.At("resources", side).Key(string(name)).Warn(fractionalBytes, q.String())
	}
}

// warnHiddenEnv finds variables that are set again to something that does not extend the earlier value.
func warnHiddenEnv(c Check, env []corev1.EnvVar) {
	var names seen[string]
	for i, v := range env {
		if !names.again(v.Name) {
			continue
		}
		if earlier := "$(" + v.Name + ")"; v.Value == earlier || !strings.Contains(v.Value, earlier) {
			c.At("env").Index(i).Warn("hides previous definition of %q, which may be dropped when using apply", v.Name)
		}
	}
}

type placedPort struct {
	at Check
	*corev1.ContainerPort
}

func (p placedPort) warnOfClashes(earlier []placedPort) {
	if p.HostIP != "" && p.HostPort == 0 {
		p.at.Warn("hostIP set without hostPort: %s", p.describe())
	}
	for _, other := range earlier {
		if other.ContainerPort.ContainerPort != p.ContainerPort.ContainerPort || other.Protocol != p.Protocol {
			continue
		}
		switch sameHostPort := p.HostPort == other.HostPort; {
		case sameHostPort && p.HostIP == other.HostIP:
			p.at.Warn("duplicate port definition with %s", other.at.path)
		case p.HostPort == 0 || other.HostPort == 0:
			p.at.Warn("overlapping port definition with %s", other.at.path)
		case sameHostPort && (p.HostIP == "") != (other.HostIP == ""):
			p.at.Warn("dangerously ambiguous port definition with %s", other.at.path)
		}
	}
	if i := slices.IndexFunc(earlier, func(other placedPort) bool { return other.Name == p.Name }); i >= 0 && p.Name != "" {
		p.at.Warn("duplicate port name %q with %s, services and probes that select ports by name will use %[2]s", p.Name, earlier[i].at.path)
	}
}

func (p placedPort) describe() string { return fmt.Sprintf("%+v", *p.ContainerPort) }

func warnVolume(c Check, v *corev1.Volume) {
	warnRemovedPlugins(c, v.PhotonPersistentDisk != nil, v.ScaleIO != nil, v.Flocker != nil, v.StorageOS != nil, v.Quobyte != nil,
		v.Glusterfs != nil, v.CephFS != nil, v.RBD != nil)
	if v.GitRepo != nil {
		c.At("gitRepo").Warn("deprecated in v1.11, and disabled by default in v1.33+")
	}
	if claim := orZero(v.Ephemeral).VolumeClaimTemplate; claim != nil {
		warnClaimSpec(c.At("ephemeral", "volumeClaimTemplate", "spec"), &claim.Spec)
	}
	warnOverlappingFiles(c, v)
}

func warnRemovedPlugins(c Check, photon, scaleIO, flocker, storageOS, quobyte, gluster, ceph, rbd bool) {
	for _, plugin := range [...]struct {
		used                      bool
		name, deprecated, removed string
	}{
		{photon, "photonPersistentDisk", "1.11", "1.16"}, {scaleIO, "scaleIO", "1.16", "1.22"}, {flocker, "flocker", "1.22", "1.25"},
		{storageOS, "storageOS", "1.22", "1.25"}, {quobyte, "quobyte", "1.22", "1.25"}, {gluster, "glusterfs", "1.25", "1.26"},
		{ceph, "cephfs", "1.28", "1.31"}, {rbd, "rbd", "1.28", "1.31"},
	} {
		if plugin.used {
			c.At(plugin.name).Warn("deprecated in v%s, non-functional in v%s+", plugin.deprecated, plugin.removed)
		}
	}
}

// origin is what a volume's files are written from. Not every kind has names.
type origin struct {
	kind string
	name *string
}

func (o origin) String() string {
	if o.name == nil {
		return o.kind
	}
	return fmt.Sprintf("%s %q", o.kind, *o.name)
}

// virtualFile is a path that a volume writes, and what it is written from.
type virtualFile struct {
	path   string
	source origin
}

func (f virtualFile) String() string {
	if f.source.kind == "" {
		return fmt.Sprintf("%q", f.path)
	}
	return fmt.Sprintf("%q (%s)", f.path, f.source)
}

func keyFiles(items []corev1.KeyToPath, source origin) (files []virtualFile) {
	for _, item := range items {
		files = append(files, virtualFile{item.Path, source})
	}
	return files
}

func downwardFiles(items []corev1.DownwardAPIVolumeFile, source origin) (files []virtualFile) {
	for _, item := range items {
		files = append(files, virtualFile{item.Path, source})
	}
	return files
}

func projectedFiles(p *corev1.VolumeProjection) []virtualFile {
	switch {
	case p.ConfigMap != nil:
		return keyFiles(p.ConfigMap.Items, origin{"ConfigMap", &p.ConfigMap.Name})
	case p.Secret != nil:
		return keyFiles(p.Secret.Items, origin{"Secret", &p.Secret.Name})
	case p.DownwardAPI != nil:
		return downwardFiles(p.DownwardAPI.Items, origin{kind: "DownwardAPI"})
	case p.ServiceAccountToken != nil:
		return []virtualFile{{p.ServiceAccountToken.Path, origin{kind: "ServiceAccountToken"}}}
	case p.ClusterTrustBundle != nil:
		return []virtualFile{{p.ClusterTrustBundle.Path, origin{"ClusterTrustBundle", cmp.Or(p.ClusterTrustBundle.Name, p.ClusterTrustBundle.SignerName)}}}
	case p.PodCertificate != nil:
		return slices.DeleteFunc([]virtualFile{
			{p.PodCertificate.CertificateChainPath, origin{kind: "PodCertificate chain"}},
			{p.PodCertificate.KeyPath, origin{kind: "PodCertificate key"}},
			{p.PodCertificate.CredentialBundlePath, origin{kind: "PodCertificate credential bundle"}},
		}, func(f virtualFile) bool { return f.path == "" })
	}
	return nil
}

func warnOverlappingFiles(c Check, v *corev1.Volume) {
	// Warnings name the volume, not its place in the pod.
	c.path = nil
	var files []virtualFile
	var kind origin
	switch {
	case v.ConfigMap != nil:
		files, kind = keyFiles(v.ConfigMap.Items, origin{}), origin{"ConfigMap", &v.ConfigMap.Name}
	case v.Secret != nil:
		files, kind = keyFiles(v.Secret.Items, origin{}), origin{"Secret", &v.Secret.SecretName}
	case v.DownwardAPI != nil:
		files, kind = downwardFiles(v.DownwardAPI.Items, origin{}), origin{kind: "DownwardAPI"}
	case v.Projected != nil:
		kind.kind = "Projected"
		for i, source := range v.Projected.Sources {
			if source == (corev1.VolumeProjection{}) {
				c.Warn("volume %q (Projected) has no sources provided", v.Name)
			}
			files = append(files, projectedFiles(&v.Projected.Sources[i])...)
		}
	}
	within := func(inner, outer string) bool {
		rest, ok := strings.CutPrefix(inner, outer)
		return ok && (rest == "" || rest[0] == '/')
	}
	// Bounded, as every pair is compared.
	files = files[:min(len(files), 1000)]
	for i := range files {
		files[i].path = strings.TrimRight(files[i].path, "/")
		for _, earlier := range files[:i] {
			if within(files[i].path, earlier.path) || within(earlier.path, files[i].path) {
				c.Warn("volume %q (%s): overlapping paths: %s with %s", v.Name, kind, files[i], earlier)
			}
		}
	}
}
