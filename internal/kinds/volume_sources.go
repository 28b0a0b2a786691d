package kinds

import (
	"net"
	"path"
	"regexp"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// The sources in this file are those that pods and persistent volumes share.

// checkRequired takes pairs of a field's name and its value.
func checkRequired(c Check, pairs ...string) {
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] == "" {
			c.At(pairs[i]).Required("")
		}
	}
}

func checkHostPath(c Check, s *corev1.HostPathVolumeSource) {
	if !c.At("path").NotEmpty(s.Path) {
		return
	}
	checkNoStepBack(c.At("path"), s.Path)
	optionalOneOf(c.At("type"), s.Type, corev1.HostPathUnset, corev1.HostPathBlockDev, corev1.HostPathCharDev, corev1.HostPathDirectory,
		corev1.HostPathDirectoryOrCreate, corev1.HostPathFile, corev1.HostPathFileOrCreate, corev1.HostPathSocket)
}

func checkPartition(c Check, partition int32) {
	if partition != 0 {
		inRange(c.At("partition"), partition, 1, 255)
	}
}

func checkGCEDisk(c Check, s *corev1.GCEPersistentDiskVolumeSource) {
	checkRequired(c, "pdName", s.PDName)
	checkPartition(c, s.Partition)
}

func checkAWSDisk(c Check, s *corev1.AWSElasticBlockStoreVolumeSource) {
	checkRequired(c, "volumeID", s.VolumeID)
	checkPartition(c, s.Partition)
}

func checkNFS(c Check, s *corev1.NFSVolumeSource) {
	checkRequired(c, "server", s.Server, "path", s.Path)
	if !path.IsAbs(s.Path) {
		c.At("path").Invalid(s.Path, "must be an absolute path")
	}
}

var iscsiName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`iqn\.\d{4}-\d{2}\.[[:alnum:]-.]+:[^,;*&$|\s]+$|^eui.[[:alnum:]]{16}$|^naa.[[:alnum:]]{32}$`)
})

func checkISCSI(c Check, portal, iqn string, lun int32, initiator *string, lacksSecret bool) {
	checkName := func(c Check, name string) {
		if !strings.HasPrefix(name, "iqn") && !strings.HasPrefix(name, "eui") && !strings.HasPrefix(name, "naa") {
			c.Invalid(name, "must be valid format starting with iqn, eui, or naa")
		} else if !iscsiName().MatchString(name) {
			c.Invalid(name, "must be valid format")
		}
	}
	checkRequired(c, "targetPortal", portal)
	if c.At("iqn").NotEmpty(iqn) {
		checkName(c.At("iqn"), iqn)
	}
	inRange(c.At("lun"), lun, 0, 255)
	if lacksSecret {
		c.At("secretRef").Required("")
	}
	if initiator != nil {
		checkName(c.At("initiatorname"), *initiator)
	}
}

func checkISCSIName(volume Check, name, portal string, initiator *string) {
	if initiator != nil && len(name)+1+len(portal) > 64 {
		volume.At("name").Invalid(name, "Total length of <volume name>:<iscsi.targetPortal> must be under 64 characters if iscsi.initiatorName is specified.")
	}
}

func checkFlocker(c Check, s *corev1.FlockerVolumeSource) {
	switch countSet(s.DatasetName != "", s.DatasetUUID != "") {
	case 0:
		c.Required("one of datasetName and datasetUUID is required")
	case 2:
		c.Invalid("resource", "datasetName and datasetUUID can not be specified simultaneously")
	}
	if strings.Contains(s.DatasetName, "/") {
		c.At("datasetName").Invalid(s.DatasetName, "must not contain '/'")
	}
}

func checkMonitors(c Check, monitors []string) {
	if len(monitors) == 0 {
		c.At("monitors").Required("")
	}
}

func checkFlex(c Check, driver string, options map[string]string) {
	checkRequired(c, "driver", driver)
	for key := range options {
		domain, _, _ := strings.Cut(strings.ToLower(key), "/")
		if domain = "." + domain; strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io") {
			c.At("options").Key(key).Invalid(key, "kubernetes.io and k8s.io namespaces are reserved")
		}
	}
}

func checkQuobyte(c Check, s *corev1.QuobyteVolumeSource) {
	const pairs = "must be a host:port pair or multiple pairs separated by commas"
	switch {
	case !c.At("registry").NotEmptyBecause(s.Registry, pairs):
	case len(s.Tenant) > 64:
		c.At("tenant").Required("must be a UUID and may not exceed a length of 64 characters")
	default:
		for address := range strings.SplitSeq(s.Registry, ",") {
			if _, _, err := net.SplitHostPort(address); err != nil {
				c.At("registry").Invalid(s.Registry, pairs)
			}
		}
	}
	checkRequired(c, "volume", s.Volume)
}

func checkFibreChannel(c Check, s *corev1.FCVolumeSource) {
	switch countSet(len(s.TargetWWNs) > 0, len(s.WWIDs) > 0) {
	case 0:
		c.At("targetWWNs").Required("must specify either targetWWNs or wwids, but not both")
	case 2:
		c.At("targetWWNs").Invalid(s.TargetWWNs, "targetWWNs and wwids can not be specified simultaneously")
	}
	if len(s.TargetWWNs) > 0 && s.Lun == nil {
		c.At("lun").Required("lun is required if targetWWNs is specified")
	} else if len(s.TargetWWNs) > 0 {
		inRange(c.At("lun"), *s.Lun, 0, 255)
	}
}

func checkVsphere(c Check, s *corev1.VsphereVirtualDiskVolumeSource) {
	checkRequired(c, "volumePath", s.VolumePath)
}

func checkPhoton(c Check, s *corev1.PhotonPersistentDiskVolumeSource) {
	checkRequired(c, "pdID", s.PdID)
}

func checkPortworx(c Check, s *corev1.PortworxVolumeSource) { checkRequired(c, "volumeID", s.VolumeID) }

func checkAzureDisk(c Check, s *corev1.AzureDiskVolumeSource) {
	checkRequired(c, "diskName", s.DiskName, "diskURI", s.DataDiskURI)
	optionalOneOf(c.At("cachingMode"), s.CachingMode, corev1.AzureDataDiskCachingNone, corev1.AzureDataDiskCachingReadOnly, corev1.AzureDataDiskCachingReadWrite)
	optionalOneOf(c.At("kind"), s.Kind, corev1.AzureDedicatedBlobDisk, corev1.AzureManagedDisk, corev1.AzureSharedBlobDisk)
	prefix, form := "https://", "https://{account-name}.blob.core.windows.net/{container-name}/{disk-name}.vhd"
	if *orZero(s.Kind) == corev1.AzureManagedDisk {
		prefix, form = "/subscriptions/", "/subscriptions/{sub-id}/resourcegroups/{group-name}/providers/microsoft.compute/disks/{disk-id}"
	}
	if !strings.HasPrefix(s.DataDiskURI, prefix) {
		c.Add(field.NotSupported(c.At("diskURI").path, s.DataDiskURI, []string{form}))
	}
}

func checkStorageOS(c Check, name, namespace string) {
	if c.At("volumeName").NotEmpty(name) {
		c.At("volumeName").DNSLabel(name)
	}
	if namespace != "" {
		c.At("volumeNamespace").DNSLabel(namespace)
	}
}

func checkCSIDriverName(c Check, name string) {
	if c.NotEmpty(name) {
		c.MaxBytes(name, 63)
		c.Problems(name, validation.IsDNS1123Subdomain(strings.ToLower(name)))
	}
}
