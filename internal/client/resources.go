package client

import (
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/object"
)

// The built-in resources, each a function from a [Client] to its [Typed] form.
var (
	ConfigMaps             = For[*corev1.ConfigMap](corev1.SchemeGroupVersion, "configmaps")
	Endpoints              = For[*corev1.Endpoints](corev1.SchemeGroupVersion, "endpoints")
	Events                 = For[*corev1.Event](corev1.SchemeGroupVersion, "events")
	LimitRanges            = For[*corev1.LimitRange](corev1.SchemeGroupVersion, "limitranges")
	Namespaces             = For[*corev1.Namespace](corev1.SchemeGroupVersion, "namespaces")
	Nodes                  = For[*corev1.Node](corev1.SchemeGroupVersion, "nodes")
	PersistentVolumes      = For[*corev1.PersistentVolume](corev1.SchemeGroupVersion, "persistentvolumes")
	PersistentVolumeClaims = For[*corev1.PersistentVolumeClaim](corev1.SchemeGroupVersion, "persistentvolumeclaims")
	Pods                   = For[*corev1.Pod](corev1.SchemeGroupVersion, "pods")
	PodTemplates           = For[*corev1.PodTemplate](corev1.SchemeGroupVersion, "podtemplates")
	ReplicationControllers = For[*corev1.ReplicationController](corev1.SchemeGroupVersion, "replicationcontrollers")
	ResourceQuotas         = For[*corev1.ResourceQuota](corev1.SchemeGroupVersion, "resourcequotas")
	Secrets                = For[*corev1.Secret](corev1.SchemeGroupVersion, "secrets")
	Services               = For[*corev1.Service](corev1.SchemeGroupVersion, "services")
	ServiceAccounts        = For[*corev1.ServiceAccount](corev1.SchemeGroupVersion, "serviceaccounts")

	ControllerRevisions = For[*appsv1.ControllerRevision](appsv1.SchemeGroupVersion, "controllerrevisions")
	DaemonSets          = For[*appsv1.DaemonSet](appsv1.SchemeGroupVersion, "daemonsets")
	Deployments         = For[*appsv1.Deployment](appsv1.SchemeGroupVersion, "deployments")
	ReplicaSets         = For[*appsv1.ReplicaSet](appsv1.SchemeGroupVersion, "replicasets")
	StatefulSets        = For[*appsv1.StatefulSet](appsv1.SchemeGroupVersion, "statefulsets")

	HorizontalPodAutoscalers = For[*autoscalingv2.HorizontalPodAutoscaler](autoscalingv2.SchemeGroupVersion, "horizontalpodautoscalers")

	CronJobs = For[*batchv1.CronJob](batchv1.SchemeGroupVersion, "cronjobs")
	Jobs     = For[*batchv1.Job](batchv1.SchemeGroupVersion, "jobs")

	CertificateSigningRequests = For[*certificatesv1.CertificateSigningRequest](certificatesv1.SchemeGroupVersion, "certificatesigningrequests")
	ClusterTrustBundles        = For[*certificatesv1.ClusterTrustBundle](certificatesv1.SchemeGroupVersion, "clustertrustbundles")
	PodCertificateRequests     = For[*certificatesv1.PodCertificateRequest](certificatesv1.SchemeGroupVersion, "podcertificaterequests")

	Leases = For[*coordinationv1.Lease](coordinationv1.SchemeGroupVersion, "leases")

	EndpointSlices = For[*discoveryv1.EndpointSlice](discoveryv1.SchemeGroupVersion, "endpointslices")

	IPAddresses     = For[*networkingv1.IPAddress](networkingv1.SchemeGroupVersion, "ipaddresses")
	Ingresses       = For[*networkingv1.Ingress](networkingv1.SchemeGroupVersion, "ingresses")
	IngressClasses  = For[*networkingv1.IngressClass](networkingv1.SchemeGroupVersion, "ingressclasses")
	NetworkPolicies = For[*networkingv1.NetworkPolicy](networkingv1.SchemeGroupVersion, "networkpolicies")
	ServiceCIDRs    = For[*networkingv1.ServiceCIDR](networkingv1.SchemeGroupVersion, "servicecidrs")

	RuntimeClasses = For[*nodev1.RuntimeClass](nodev1.SchemeGroupVersion, "runtimeclasses")

	PodDisruptionBudgets = For[*policyv1.PodDisruptionBudget](policyv1.SchemeGroupVersion, "poddisruptionbudgets")

	ClusterRoles        = For[*rbacv1.ClusterRole](rbacv1.SchemeGroupVersion, "clusterroles")
	ClusterRoleBindings = For[*rbacv1.ClusterRoleBinding](rbacv1.SchemeGroupVersion, "clusterrolebindings")
	Roles               = For[*rbacv1.Role](rbacv1.SchemeGroupVersion, "roles")
	RoleBindings        = For[*rbacv1.RoleBinding](rbacv1.SchemeGroupVersion, "rolebindings")

	DeviceClasses          = For[*resourcev1.DeviceClass](resourcev1.SchemeGroupVersion, "deviceclasses")
	DeviceTaintRules       = For[*resourcev1.DeviceTaintRule](resourcev1.SchemeGroupVersion, "devicetaintrules")
	ResourceClaims         = For[*resourcev1.ResourceClaim](resourcev1.SchemeGroupVersion, "resourceclaims")
	ResourceClaimTemplates = For[*resourcev1.ResourceClaimTemplate](resourcev1.SchemeGroupVersion, "resourceclaimtemplates")
	ResourceSlices         = For[*resourcev1.ResourceSlice](resourcev1.SchemeGroupVersion, "resourceslices")

	PriorityClasses = For[*schedulingv1.PriorityClass](schedulingv1.SchemeGroupVersion, "priorityclasses")

	CSIDrivers              = For[*storagev1.CSIDriver](storagev1.SchemeGroupVersion, "csidrivers")
	CSINodes                = For[*storagev1.CSINode](storagev1.SchemeGroupVersion, "csinodes")
	CSIStorageCapacities    = For[*storagev1.CSIStorageCapacity](storagev1.SchemeGroupVersion, "csistoragecapacities")
	StorageClasses          = For[*storagev1.StorageClass](storagev1.SchemeGroupVersion, "storageclasses")
	VolumeAttachments       = For[*storagev1.VolumeAttachment](storagev1.SchemeGroupVersion, "volumeattachments")
	VolumeAttributesClasses = For[*storagev1.VolumeAttributesClass](storagev1.SchemeGroupVersion, "volumeattributesclasses")
)

// For declares a resource whose objects have type T.
func For[T object.Object](version schema.GroupVersion, plural string) func(Client) Typed[T] {
	resource := version.WithResource(plural)
	return func(c Client) Typed[T] { return Typed[T]{c, resource} }
}
