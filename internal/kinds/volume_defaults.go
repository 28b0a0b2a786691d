package kinds

import corev1 "k8s.io/api/core/v1"

func defaultVolume(v *corev1.VolumeSource) {
	if *v == (corev1.VolumeSource{}) {
		v.EmptyDir = &corev1.EmptyDirVolumeSource{}
	}
	if s := v.Secret; s != nil {
		orDefault(&s.DefaultMode, corev1.SecretVolumeSourceDefaultMode)
	}
	if s := v.ConfigMap; s != nil {
		orDefault(&s.DefaultMode, corev1.ConfigMapVolumeSourceDefaultMode)
	}
	if s := v.DownwardAPI; s != nil {
		orDefault(&s.DefaultMode, corev1.DownwardAPIVolumeSourceDefaultMode)
		defaultDownwardFiles(s.Items)
	}
	if s := v.Projected; s != nil {
		orDefault(&s.DefaultMode, corev1.ProjectedVolumeSourceDefaultMode)
		for _, source := range s.Sources {
			defaultDownwardFiles(orZero(source.DownwardAPI).Items)
			if token := source.ServiceAccountToken; token != nil {
				orDefault(&token.ExpirationSeconds, 3600)
			}
		}
	}
	if s := v.Ephemeral; s != nil && s.VolumeClaimTemplate != nil {
		defaultClaimSpec(&s.VolumeClaimTemplate.Spec)
	}
	if s := v.Image; s != nil && s.PullPolicy == "" {
		s.PullPolicy = pullPolicyFor(s.Reference)
	}
	if s := v.ISCSI; s != nil {
		orValue(&s.ISCSIInterface, "default")
	}
	if s := v.RBD; s != nil {
		defaultRBD(&s.RBDPool, &s.RadosUser, &s.Keyring)
	}
	if s := v.ScaleIO; s != nil {
		defaultScaleIO(&s.StorageMode, &s.FSType)
	}
	defaultHostPath(v.HostPath)
	defaultAzureDisk(v.AzureDisk)
}

func defaultDownwardFiles(files []corev1.DownwardAPIVolumeFile) {
	for _, file := range files {
		defaultFieldRef(file.FieldRef)
	}
}

func defaultRBD(pool, user, keyring *string) {
	orValue(pool, "rbd")
	orValue(user, "admin")
	orValue(keyring, "/etc/ceph/keyring")
}

func defaultScaleIO(mode, fsType *string) {
	orValue(mode, "ThinProvisioned")
	orValue(fsType, "xfs")
}

func defaultHostPath(s *corev1.HostPathVolumeSource) {
	if s != nil {
		orDefault(&s.Type, corev1.HostPathUnset)
	}
}

func defaultAzureDisk(s *corev1.AzureDiskVolumeSource) {
	if s != nil {
		orDefault(&s.CachingMode, corev1.AzureDataDiskCachingReadWrite)
		orDefault(&s.Kind, corev1.AzureSharedBlobDisk)
		orDefault(&s.FSType, "ext4")
		orDefault(&s.ReadOnly, false)
	}
}

func dropDisabledVolumeFields(v *corev1.VolumeSource) {
	keys := func(items []corev1.KeyToPath) {
		for i := range items {
			drop(&items[i].User)
		}
	}
	files := func(items []corev1.DownwardAPIVolumeFile) {
		for i := range items {
			drop(&items[i].User)
		}
	}
	drop(&orZero(v.EmptyDir).Mode)
	if s := v.Secret; s != nil {
		drop(&s.DefaultUser)
		keys(s.Items)
	}
	if s := v.ConfigMap; s != nil {
		drop(&s.DefaultUser)
		keys(s.Items)
	}
	if s := v.DownwardAPI; s != nil {
		drop(&s.DefaultUser)
		files(s.Items)
	}
	if s := v.Projected; s != nil {
		drop(&s.DefaultUser)
		for _, source := range s.Sources {
			keys(orZero(source.Secret).Items)
			keys(orZero(source.ConfigMap).Items)
			files(orZero(source.DownwardAPI).Items)
			drop(&orZero(source.ServiceAccountToken).User)
			drop(&orZero(source.ClusterTrustBundle).User)
			drop(&orZero(source.PodCertificate).User)
		}
	}
}
