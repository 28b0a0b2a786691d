package auth

// addControllers adds the roles of Kubernetes' controllers. Cloud controller managers run as some of
// these accounts, and charts bind to others' roles.
func (p *policy) addControllers() {
	p.controller("attachdetach-controller",
		allow("list watch", "core", "persistentvolumeclaims persistentvolumes"),
		allow(read, "core", "nodes"),
		allow("patch update", "core", "nodes/status"),
		allow("list watch", "core", "pods"),
		recordEvents(),
		allow("create delete get list watch", "storage.k8s.io", "volumeattachments"),
		allow(read, "storage.k8s.io", "csidrivers"),
		allow(read, "storage.k8s.io", "csinodes"))
	p.controller("certificate-controller",
		allow("delete get list watch", "certificates.k8s.io", "certificatesigningrequests"),
		allow("update", "certificates.k8s.io", "certificatesigningrequests/approval certificatesigningrequests/status"),
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client-kubelet"),
		allow("sign", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client", "kubernetes.io/kube-apiserver-client-kubelet", "kubernetes.io/kubelet-serving", "kubernetes.io/legacy-unknown"),
		allow("create", "authorization.k8s.io", "subjectaccessreviews"),
		recordEvents())
	p.controller("clusterrole-aggregation-controller",
		allow("escalate get list patch update watch", "rbac.authorization.k8s.io", "clusterroles"))
	p.controller("cronjob-controller",
		allow("get list update watch", "batch", "cronjobs"),
		allow("create delete get list patch update watch", "batch", "jobs"),
		allow("update", "batch", "cronjobs/status"),
		allow("update", "batch", "cronjobs/finalizers"),
		allow("delete list watch", "core", "pods"),
		recordEvents())
	p.controller("daemon-set-controller",
		allow(read, "apps extensions", "daemonsets"),
		allow("update", "apps extensions", "daemonsets/status"),
		allow("update", "apps extensions", "daemonsets/finalizers"),
		allow("list watch", "core", "nodes"),
		allow("create delete list patch watch", "core", "pods"),
		allow("create", "core", "pods/binding"),
		allow("create delete get list patch update watch", "apps", "controllerrevisions"),
		recordEvents())
	p.controller("deployment-controller",
		allow("get list update watch", "apps extensions", "deployments"),
		allow("update", "apps extensions", "deployments/status"),
		allow("update", "apps extensions", "deployments/finalizers"),
		allow("create delete get list patch update watch", "apps extensions", "replicasets"),
		allow("get list update watch", "core", "pods"),
		recordEvents())
	p.controller("device-taint-eviction-controller",
		allow("delete get list watch", "core", "pods"),
		allow("patch update", "core", "pods/status"),
		allow(read, "resource.k8s.io", "resourceclaims"),
		allow(read, "resource.k8s.io", "resourceslices"),
		allow(read, "resource.k8s.io", "deviceclasses"),
		recordEvents(),
		allow("patch update", "resource.k8s.io", "devicetaintrules/status"),
		allow(read, "resource.k8s.io", "devicetaintrules"))
	p.controller("disruption-controller",
		allow(read, "apps extensions", "deployments"),
		allow(read, "apps extensions", "replicasets"),
		allow(read, "core", "replicationcontrollers"),
		allow(read, "policy", "poddisruptionbudgets"),
		allow(read, "apps", "statefulsets"),
		allow("update", "policy", "poddisruptionbudgets/status"),
		allow("patch update", "core", "pods/status"),
		allow("get", "*", "*/scale"),
		recordEvents())
	p.controller("endpoint-controller",
		allow(read, "core", "pods services"),
		allow("create delete get list update watch", "core", "endpoints"),
		allow("create", "core", "endpoints/restricted"),
		recordEvents())
	p.controller("endpointslice-controller",
		allow(read, "core", "nodes pods services"),
		allow("update", "core", "services/finalizers"),
		allow("create delete get list update watch", "discovery.k8s.io", "endpointslices"),
		recordEvents())
	p.controller("endpointslicemirroring-controller",
		allow(read, "core", "endpoints services"),
		allow("update", "core", "services/finalizers"),
		allow("update", "core", "endpoints/finalizers"),
		allow("create delete get list update watch", "discovery.k8s.io", "endpointslices"),
		recordEvents())
	p.controller("ephemeral-volume-controller",
		allow(read, "core", "pods"),
		allow("update", "core", "pods/finalizers"),
		allow("create get list watch", "core", "persistentvolumeclaims"),
		recordEvents())
	p.controller("expand-controller",
		allow("get list patch update watch", "core", "persistentvolumes"),
		allow("patch update", "core", "persistentvolumeclaims/status"),
		allow(read, "core", "persistentvolumeclaims"),
		recordEvents())
	p.controller("generic-garbage-collector", allow("delete get list patch update watch", "*", "*"), recordEvents())
	p.controller("horizontal-pod-autoscaler",
		allow(read, "autoscaling", "horizontalpodautoscalers"),
		allow("update", "autoscaling", "horizontalpodautoscalers/status"),
		allow("get update", "*", "*/scale"),
		allow("list watch", "core", "pods"),
		allow("list watch", "metrics.k8s.io", "pods"),
		allow(read, "custom.metrics.k8s.io", "*"),
		allow(read, "external.metrics.k8s.io", "*"),
		recordEvents())
	p.controller("job-controller",
		allow("get list patch update watch", "batch", "jobs"),
		allow("update", "batch", "jobs/status"),
		allow("update", "batch", "jobs/finalizers"),
		allow("create delete list patch watch", "core", "pods"),
		recordEvents())
	p.controller("kube-apiserver-serving-clustertrustbundle-publisher",
		allow("attest", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-serving"),
		allow("create delete list update watch", "certificates.k8s.io", "clustertrustbundles"),
		recordEvents())
	p.controller("legacy-service-account-token-cleaner",
		allow("get", "core", "configmaps", "kube-apiserver-legacy-service-account-token-tracking"),
		allow("delete patch", "core", "secrets"))
	p.controller("namespace-controller",
		allow("delete get list watch", "core", "namespaces"),
		allow("update", "core", "namespaces/finalize namespaces/status"),
		allow("delete deletecollection get list watch", "*", "*"))
	p.controller("node-controller",
		allow("delete get list patch update watch", "core", "nodes"),
		allow("patch update", "core", "nodes/status"),
		allow("patch update", "core", "pods/status"),
		allow("delete get list watch", "core", "pods"),
		allow(read, "coordination.k8s.io", "leases"),
		recordEvents())
	p.controller("persistent-volume-binder",
		allow("create delete get list update watch", "core", "persistentvolumes"),
		allow("update", "core", "persistentvolumes/status"),
		allow("get list update watch", "core", "persistentvolumeclaims"),
		allow("update", "core", "persistentvolumeclaims/status"),
		allow("create delete get list watch", "core", "pods"),
		allow(read, "storage.k8s.io", "storageclasses"),
		allow("list watch", "core", "nodes"),
		recordEvents(),
		allow("watch", "core", "events"))
	p.controller("pod-garbage-collector",
		allow("delete list watch", "core", "pods"),
		allow(read, "core", "nodes"),
		allow("patch", "core", "pods/status"))
	p.controller("podcertificaterequestcleaner", allow("delete get list watch", "certificates.k8s.io", "podcertificaterequests"))
	p.controller("pv-protection-controller", allow("get list update watch", "core", "persistentvolumes"), recordEvents())
	p.controller("pvc-protection-controller",
		allow("get list update watch", "core", "persistentvolumeclaims"),
		allow("update", "core", "persistentvolumeclaims/status"),
		allow(read, "core", "pods"),
		recordEvents())
	p.controller("replicaset-controller",
		allow("get list update watch", "apps extensions", "replicasets"),
		allow("update", "apps extensions", "replicasets/status"),
		allow("update", "apps extensions", "replicasets/finalizers"),
		allow("create delete list patch watch", "core", "pods"),
		recordEvents())
	p.controller("replication-controller",
		allow("get list update watch", "core", "replicationcontrollers"),
		allow("update", "core", "replicationcontrollers/status"),
		allow("update", "core", "replicationcontrollers/finalizers"),
		allow("create delete list patch watch", "core", "pods"),
		recordEvents())
	p.controller("resource-claim-controller",
		allow(read, "core", "pods"),
		allow("update", "core", "pods/finalizers"),
		allow("create delete get list watch", "resource.k8s.io", "resourceclaims"),
		allow("patch update", "resource.k8s.io", "resourceclaims resourceclaims/status"),
		allow("patch update", "core", "pods/status"),
		recordEvents(),
		allow("patch update", "resource.k8s.io", "resourceclaims/binding"))
	p.controller("resourcequota-controller", allow("list watch", "*", "*"), allow("update", "core", "resourcequotas/status"), recordEvents())
	p.controller("root-ca-cert-publisher", allow("create update", "core", "configmaps"), recordEvents())
	p.controller("route-controller", allow("list watch", "core", "nodes"), allow("patch", "core", "nodes/status"), recordEvents())
	p.controller("selinux-warning-controller",
		recordEvents(),
		allow(read, "core", "persistentvolumes"),
		allow(read, "core", "persistentvolumeclaims"),
		allow(read, "core", "pods"),
		allow(read, "storage.k8s.io", "csidrivers"))
	p.controller("service-account-controller", allow("create", "core", "serviceaccounts"), recordEvents())
	p.controller("service-cidrs-controller",
		allow("get list patch update watch", "networking.k8s.io", "servicecidrs"),
		allow("patch update", "networking.k8s.io", "servicecidrs/finalizers"),
		allow("patch update", "networking.k8s.io", "servicecidrs/status"),
		allow(read, "networking.k8s.io", "ipaddresses"),
		recordEvents())
	p.controller("service-controller",
		allow(read, "core", "services"),
		allow("patch update", "core", "services/status"),
		allow("list watch", "core", "nodes"),
		recordEvents())
	p.controller("statefulset-controller",
		allow("list watch", "core", "pods"),
		allow(read, "apps", "statefulsets"),
		allow("update", "apps", "statefulsets/status"),
		allow("update", "apps", "statefulsets/finalizers"),
		allow("create delete get patch update", "core", "pods"),
		allow("create delete get list patch update watch", "apps", "controllerrevisions"),
		allow("create get list watch", "core", "persistentvolumeclaims"),
		allow("delete update", "core", "persistentvolumeclaims"),
		allow("update", "core", "pods/finalizers"),
		recordEvents())
	p.controller("storage-version-migrator-controller",
		allow("list patch", "*", "*"),
		allow("get", "apiextensions.k8s.io", "customresourcedefinitions"),
		allow("patch", "apiextensions.k8s.io", "customresourcedefinitions/status"),
		allow("update", "storagemigration.k8s.io", "storageversionmigrations/status"))
	p.controller("ttl-after-finished-controller", allow("delete get list watch", "batch", "jobs"), recordEvents())
	p.controller("ttl-controller", allow("list patch update watch", "core", "nodes"), recordEvents())
	p.controller("validatingadmissionpolicy-status-controller",
		allow(read, "admissionregistration.k8s.io", "validatingadmissionpolicies"),
		allow("get patch update", "admissionregistration.k8s.io", "validatingadmissionpolicies/status"),
		recordEvents())
	p.controller("volumeattributesclass-protection-controller",
		allow(read, "core", "persistentvolumeclaims"),
		allow(read, "core", "persistentvolumes"),
		allow("get list update watch", "storage.k8s.io", "volumeattributesclasses"),
		recordEvents())
}
