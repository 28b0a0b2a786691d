package kinds

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func (s *podScope) checkVolumes(list Check) {
	if len(s.Volumes) == 0 {
		return
	}
	s.volumes = make(map[string]*corev1.VolumeSource, len(s.Volumes))
	podName := orZero(s.pod).Name
	var ownClaims seen[string]
	for i := range s.Volumes {
		if s.Volumes[i].Ephemeral != nil && podName != "" {
			ownClaims.again(podName + "-" + s.Volumes[i].Name)
		}
	}
	for i := range s.Volumes {
		c, v, before := list.Index(i), &s.Volumes[i], list.Errors()
		s.checkVolumeSource(c, v)
		if !isDNSLabel(v.Name) && c.At("name").NotEmpty(v.Name) {
			c.At("name").DNSLabel(v.Name)
		}
		if s.volumes[v.Name] != nil {
			c.At("name").Duplicate(v.Name)
		}
		if c.Errors() == before {
			s.volumes[v.Name] = &v.VolumeSource
		}
		if claim := v.PersistentVolumeClaim; claim != nil && ownClaims.has(claim.ClaimName) {
			c.At("persistentVolumeClaim", "claimName").Invalid(claim.ClaimName, "must not reference a PVC that gets created for an ephemeral volume")
		}
	}
}

// checkVolumeSource tries the members in upstream's order, which decides the one that is blamed.
func (s *podScope) checkVolumeSource(volume Check, v *corev1.Volume) {
	u := union{Check: volume, noun: "volume"}
	if c, ok := u.member("emptyDir", v.EmptyDir != nil); ok && orZero(v.EmptyDir.SizeLimit).Sign() < 0 {
		c.At("sizeLimit").Forbidden("SizeLimit field must be a valid resource quantity")
	}
	checkMember(&u, "hostPath", v.HostPath, checkHostPath)
	if c, ok := u.member("gitRepo", v.GitRepo != nil); ok {
		c.At("repository").NotEmpty(v.GitRepo.Repository)
		checkDescends(c.At("directory"), v.GitRepo.Directory)
	}
	if _, ok := u.member("gcePersistentDisk", v.GCEPersistentDisk != nil); ok {
		checkGCEDisk(volume.At("persistentDisk"), v.GCEPersistentDisk)
	}
	checkMember(&u, "awsElasticBlockStore", v.AWSElasticBlockStore, checkAWSDisk)
	if c, ok := u.member("secret", v.Secret != nil); ok {
		c.At("secretName").NotEmpty(v.Secret.SecretName)
		checkFileMode(c, "defaultMode", v.Secret.DefaultMode)
		checkKeyFiles(c, v.Secret.Items)
	}
	checkMember(&u, "nfs", v.NFS, checkNFS)
	if c, ok := u.member("iscsi", v.ISCSI != nil); ok {
		i := v.ISCSI
		checkISCSI(c, i.TargetPortal, i.IQN, i.Lun, i.InitiatorName, (i.DiscoveryCHAPAuth || i.SessionCHAPAuth) && i.SecretRef == nil)
		checkISCSIName(volume, v.Name, i.TargetPortal, i.InitiatorName)
	}
	if c, ok := u.member("glusterfs", v.Glusterfs != nil); ok {
		checkRequired(c, "endpoints", v.Glusterfs.EndpointsName, "path", v.Glusterfs.Path)
	}
	checkMember(&u, "flocker", v.Flocker, checkFlocker)
	if c, ok := u.member("persistentVolumeClaim", v.PersistentVolumeClaim != nil); ok {
		c.At("claimName").NotEmpty(v.PersistentVolumeClaim.ClaimName)
	}
	if c, ok := u.member("rbd", v.RBD != nil); ok {
		checkMonitors(c, v.RBD.CephMonitors)
		c.At("image").NotEmpty(v.RBD.RBDImage)
	}
	if c, ok := u.member("flexVolume", v.FlexVolume != nil); ok {
		checkFlex(c, v.FlexVolume.Driver, v.FlexVolume.Options)
	}
	if c, ok := u.member("cinder", v.Cinder != nil); ok {
		c.At("volumeID").NotEmpty(v.Cinder.VolumeID)
		checkLocalSecret(c.At("secretRef"), v.Cinder.SecretRef)
	}
	if _, ok := u.member("cephFS", v.CephFS != nil); ok {
		checkMonitors(volume.At("cephfs"), v.CephFS.Monitors)
	}
	checkMember(&u, "quobyte", v.Quobyte, checkQuobyte)
	if _, ok := u.member("downwarAPI", v.DownwardAPI != nil); ok { // upstream spells it so
		c := volume.At("downwardAPI")
		checkFileMode(c, "defaultMode", v.DownwardAPI.DefaultMode)
		checkDownwardFiles(c, v.DownwardAPI.Items)
	}
	checkMember(&u, "fc", v.FC, checkFibreChannel)
	if c, ok := u.member("configMap", v.ConfigMap != nil); ok {
		c.At("name").NotEmpty(v.ConfigMap.Name)
		checkFileMode(c, "defaultMode", v.ConfigMap.DefaultMode)
		checkKeyFiles(c, v.ConfigMap.Items)
	}
	if c, ok := u.member("azureFile", v.AzureFile != nil); ok {
		checkRequired(c, "secretName", v.AzureFile.SecretName, "shareName", v.AzureFile.ShareName)
	}
	checkMember(&u, "vsphereVolume", v.VsphereVolume, checkVsphere)
	checkMember(&u, "photonPersistentDisk", v.PhotonPersistentDisk, checkPhoton)
	checkMember(&u, "portworxVolume", v.PortworxVolume, checkPortworx)
	checkMember(&u, "azureDisk", v.AzureDisk, checkAzureDisk)
	if c, ok := u.member("storageos", v.StorageOS != nil); ok {
		checkStorageOS(c, v.StorageOS.VolumeName, v.StorageOS.VolumeNamespace)
		checkLocalSecret(c.At("secretRef"), v.StorageOS.SecretRef)
	}
	checkMember(&u, "projected", v.Projected, checkProjected)
	if c, ok := u.member("scaleIO", v.ScaleIO != nil); ok {
		checkRequired(c, "gateway", v.ScaleIO.Gateway, "system", v.ScaleIO.System, "volumeName", v.ScaleIO.VolumeName)
	}
	if c, ok := u.member("csi", v.CSI != nil); ok {
		checkCSIDriverName(c.At("driver"), v.CSI.Driver)
		if ref, c := v.CSI.NodePublishSecretRef, c.At("nodePublishSecretRef", "name"); ref != nil && c.NotEmpty(ref.Name) {
			c.DNSSubdomain(ref.Name)
		}
	}
	if c, ok := u.member("ephemeral", v.Ephemeral != nil); ok {
		checkClaimTemplate(c.At("volumeClaimTemplate"), v.Ephemeral.VolumeClaimTemplate)
		if podName := orZero(s.pod).Name; podName != "" && v.Name != "" {
			for _, problem := range validation.IsDNS1123Subdomain(podName + "-" + v.Name) {
				volume.At("name").Invalidf(v.Name, "PVC name %q: %v", podName+"-"+v.Name, problem)
			}
		}
	}
	if c, ok := u.member("image", v.Image != nil); ok {
		if s.pod != nil {
			c.At("reference").NotEmpty(v.Image.Reference)
		}
		checkPullPolicy(c.At("pullPolicy"), v.Image.PullPolicy)
	}
	u.require()
}

func checkMember[T any](u *union, name string, member *T, check func(Check, *T)) {
	if c, ok := u.member(name, member != nil); ok {
		check(c, member)
	}
}

func checkLocalSecret(c Check, ref *corev1.LocalObjectReference) {
	if ref != nil {
		c.At("name").NotEmpty(ref.Name)
	}
}

func stepsBack(p string) bool {
	return strings.Contains(p, "..") && slices.Contains(strings.Split(p, "/"), "..")
}

func checkNoStepBack(c Check, p string) {
	if stepsBack(p) {
		c.Invalid(p, "must not contain '..'")
	}
}

// checkDescends requires a path that stays beneath the folder it starts from.
func checkDescends(c Check, p string) {
	if path.IsAbs(p) {
		c.Invalid(p, "must be a relative path")
	}
	checkNoStepBack(c, p)
}

// checkFilePath also keeps out of the names that atomic updates of a volume use.
func checkFilePath(c Check, p string) {
	if checkDescends(c, p); strings.HasPrefix(p, "..") && !strings.HasPrefix(p, "../") {
		c.Invalid(p, "must not start with '..'")
	}
}

func checkFileMode(c Check, name string, mode *int32) {
	if mode != nil && (*mode < 0 || *mode > 0o777) {
		c.At(name).Invalid(*mode, "must be a number between 0 and 0777 (octal), both inclusive")
	}
}

func checkKeyFiles(c Check, items []corev1.KeyToPath) {
	for i, item := range items {
		c := c.At("items").Index(i)
		checkRequired(c, "key", item.Key, "path", item.Path)
		checkFilePath(c.At("path"), item.Path)
		checkFileMode(c, "mode", item.Mode)
	}
}

// checkDownwardFiles reports at the volume, as upstream's paths name no item.
func checkDownwardFiles(c Check, items []corev1.DownwardAPIVolumeFile) {
	for _, item := range items {
		c.At("path").NotEmpty(item.Path)
		checkFilePath(c.At("path"), item.Path)
		checkFileMode(c, "mode", item.Mode)
		switch {
		case item.FieldRef != nil:
			checkFieldRef(c.At("fieldRef"), item.FieldRef, "metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid")
			if item.ResourceFieldRef != nil {
				c.Invalid("resource", "fieldRef and resourceFieldRef can not be specified simultaneously")
			}
		case item.ResourceFieldRef == nil:
			c.Required("one of fieldRef and resourceFieldRef is required")
		case c.At("resourceFieldRef", "containerName").NotEmpty(item.ResourceFieldRef.ContainerName):
			checkResourceRef(c.At("resourceFieldRef"), item.ResourceFieldRef)
		}
	}
}

func checkProjected(volume Check, p *corev1.ProjectedVolumeSource) {
	checkFileMode(volume, "defaultMode", p.DefaultMode)
	var paths seen[string]
	claim := func(path, by string) {
		if path != "" && paths.again(path) {
			volume.Invalid(by, "conflicting duplicate paths")
		}
	}
	checkKeys := func(c Check, name string, items []corev1.KeyToPath) {
		c.At("name").NotEmpty(name)
		checkKeyFiles(c, items)
		for _, item := range items {
			claim(item.Path, name)
		}
	}
	for i, s := range p.Sources {
		c := volume.At("sources").Index(i)
		if s.Secret != nil {
			checkKeys(c.At("secret"), s.Secret.Name, s.Secret.Items)
		}
		if s.ConfigMap != nil {
			checkKeys(c.At("configMap"), s.ConfigMap.Name, s.ConfigMap.Items)
		}
		if s.DownwardAPI != nil {
			checkDownwardFiles(c.At("downwardAPI"), s.DownwardAPI.Items)
			for _, item := range s.DownwardAPI.Items {
				claim(item.Path, item.Path)
			}
		}
		if token := s.ServiceAccountToken; token != nil {
			if c, seconds := c.At("serviceAccountToken", "expirationSeconds"), *orZero(token.ExpirationSeconds); seconds < 600 {
				c.Invalid(seconds, "may not specify a duration less than 10 minutes")
			} else if seconds > 1<<32 {
				c.Invalid(seconds, "may not specify a duration larger than 2^32 seconds")
			}
			if volume.At("path").NotEmpty(token.Path) {
				checkFilePath(volume.At("path"), token.Path)
			}
		}
		if bundle := s.ClusterTrustBundle; bundle != nil {
			checkBundleProjection(c.At("clusterTrustBundle"), bundle)
			claim(bundle.Path, bundle.Path)
		}
		if certificate := s.PodCertificate; certificate != nil {
			checkCertificateProjection(c.At("podCertificate"), certificate)
			for _, path := range []string{certificate.CredentialBundlePath, certificate.KeyPath, certificate.CertificateChainPath} {
				claim(path, path)
			}
		}
		if countSet(s.Secret != nil, s.ConfigMap != nil, s.DownwardAPI != nil, s.ServiceAccountToken != nil, s.ClusterTrustBundle != nil, s.PodCertificate != nil) > 1 {
			c.Forbidden("may not specify more than 1 volume type per source")
		}
	}
}

func checkBundleProjection(c Check, p *corev1.ClusterTrustBundleProjection) {
	switch {
	case p.Name != nil && p.SignerName != nil:
		c.Invalid(p, "only one of name and signerName may be used")
	case p.Name != nil:
		c.At("name").NotEmptyBecause(*p.Name, "must be a valid object name")
		// A bundle that has a signer is named after it, with colons for slashes.
		name := (*p.Name)[strings.LastIndexByte(*p.Name, ':')+1:]
		for _, problem := range validation.IsDNS1123Subdomain(name) {
			c.At("name").Invalid(*p.Name, "not a valid clustertrustbundlename: "+problem)
		}
		if p.LabelSelector != nil {
			c.At("labelSelector").Invalid(p.LabelSelector, "labelSelector must be unset if name is specified")
		}
	case p.SignerName != nil:
		checkSignerName(c.At("signerName"), *p.SignerName)
		c.At("labelSelector").Selector(p.LabelSelector)
	default:
		c.Required("either name or signerName must be specified")
	}
	c.At("path").NotEmpty(p.Path)
	checkFilePath(c.At("path"), p.Path)
}

func checkCertificateProjection(c Check, p *corev1.PodCertificateProjection) {
	const hour, day = 3600, 24 * 3600
	checkSignerName(c.At("signerName"), p.SignerName)
	checkUserAnnotations(c.At("userAnnotations"), p.UserAnnotations)
	oneOf(c.At("keyType"), p.KeyType, "RSA3072", "RSA4096", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519")
	if seconds := p.MaxExpirationSeconds; seconds != nil {
		most := int32(91 * day)
		if domain, _, _ := strings.Cut(p.SignerName, "/"); domain == "kubernetes.io" || strings.HasSuffix(domain, ".kubernetes.io") {
			most = day
		}
		if *seconds < hour {
			c.At("maxExpirationSeconds").Invalidf(*seconds, "if provided, maxExpirationSeconds must be >= %d", hour)
		} else if *seconds > most {
			c.At("maxExpirationSeconds").Invalidf(*seconds, "if provided, maxExpirationSeconds must be <= %d", most)
		}
	}
	checkFilePath(c.At("credentialBundlePath"), p.CredentialBundlePath)
	checkFilePath(c.At("keyPath"), p.KeyPath)
	checkFilePath(c.At("certificateChainPath"), p.CertificateChainPath)
	if p.CredentialBundlePath+p.KeyPath+p.CertificateChainPath == "" {
		c.Required("specify at least one of credentialBundlePath, keyPath, and certificateChainPath")
	}
}
