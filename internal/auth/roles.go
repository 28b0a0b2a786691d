package auth

import (
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
)

// nodeRules are shared, and so are copied before they are stored.
var nodeRules = sync.OnceValue(func() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "localsubjectaccessreviews subjectaccessreviews"),
		allow(read, "core", "services"),
		allow("create get list watch", "core", "nodes"),
		allow("patch update", "core", "nodes/status"),
		allow("patch update", "core", "nodes"),
		recordEvents(),
		allow(read, "core", "pods"),
		allow("create delete", "core", "pods"),
		allow("patch update", "core", "pods/status"),
		allow("create", "core", "pods/eviction"),
		allow(read, "core", "configmaps secrets"),
		allow("get", "core", "persistentvolumeclaims persistentvolumes"),
		allow("get", "core", "endpoints"),
		allow("create get list watch", "certificates.k8s.io", "certificatesigningrequests"),
		allow("create delete get patch update", "coordination.k8s.io", "leases"),
		allow("get", "storage.k8s.io", "volumeattachments"),
		allow("create", "core", "serviceaccounts/token"),
		allow("get patch update", "core", "persistentvolumeclaims/status"),
		allow(read, "storage.k8s.io", "csidrivers"),
		allow("create delete get patch update", "storage.k8s.io", "csinodes"),
		allow(read, "node.k8s.io", "runtimeclasses"),
		allow("get", "resource.k8s.io", "resourceclaims"),
		allow("deletecollection", "resource.k8s.io", "resourceslices"),
		allow(read, "certificates.k8s.io", "clustertrustbundles"),
		allow("get", "core", "serviceaccounts"),
		allow("create get list watch", "certificates.k8s.io", "podcertificaterequests"),
	}
})

// addStandard adds the roles that every Kubernetes cluster has.
func (p *policy) addStandard() {
	p.clusterRole("cluster-admin", allow("*", "*", "*"), paths("*", "*"))
	admin := p.clusterRole("system:aggregate-to-admin",
		allow("create", "authorization.k8s.io", "localsubjectaccessreviews"),
		allow("create delete deletecollection get list patch update watch", "rbac.authorization.k8s.io", "rolebindings roles"))
	edit := p.clusterRole("system:aggregate-to-edit",
		allow(read, "core", "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy"),
		allow("impersonate", "core", "serviceaccounts"),
		allow("create delete deletecollection patch update", "core", "pods pods/attach pods/exec pods/portforward pods/proxy"),
		allow("create", "core", "pods/eviction"),
		allow("create delete deletecollection patch update", "core", "configmaps persistentvolumeclaims replicationcontrollers replicationcontrollers/scale secrets serviceaccounts services services/proxy"),
		allow("create", "core", "serviceaccounts/token"),
		allow("create delete deletecollection patch update", "core events.k8s.io", "events"),
		allow("create delete deletecollection patch update", "apps", "daemonsets deployments deployments/rollback deployments/scale replicasets replicasets/scale statefulsets statefulsets/scale"),
		allow("create delete deletecollection patch update", "autoscaling", "horizontalpodautoscalers"),
		allow("create delete deletecollection patch update", "batch", "cronjobs jobs"),
		allow("create delete deletecollection patch update", "extensions", "daemonsets deployments deployments/rollback deployments/scale ingresses networkpolicies replicasets replicasets/scale replicationcontrollers/scale"),
		allow("create delete deletecollection patch update", "policy", "poddisruptionbudgets"),
		allow("create delete deletecollection patch update", "networking.k8s.io", "ingresses networkpolicies"),
		allow("create delete deletecollection get list patch update watch", "coordination.k8s.io", "leases"),
		allow("create delete deletecollection patch update", "resource.k8s.io", "resourceclaims resourceclaimtemplates"))
	view := p.clusterRole("system:aggregate-to-view",
		allow(read, "core", "configmaps endpoints persistentvolumeclaims persistentvolumeclaims/status pods replicationcontrollers replicationcontrollers/scale serviceaccounts services services/status"),
		allow(read, "core", "bindings limitranges namespaces/status pods/log pods/status replicationcontrollers/status resourcequotas resourcequotas/status"),
		allow(read, "core", "namespaces"),
		allow(read, "core events.k8s.io", "events"),
		allow(read, "discovery.k8s.io", "endpointslices"),
		allow(read, "apps", "controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status replicasets replicasets/scale replicasets/status statefulsets statefulsets/scale statefulsets/status"),
		allow(read, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"),
		allow(read, "batch", "cronjobs cronjobs/status jobs jobs/status"),
		allow(read, "extensions", "daemonsets daemonsets/status deployments deployments/scale deployments/status ingresses ingresses/status networkpolicies replicasets replicasets/scale replicasets/status replicationcontrollers/scale"),
		allow(read, "policy", "poddisruptionbudgets poddisruptionbudgets/status"),
		allow(read, "networking.k8s.io", "ingresses ingresses/status networkpolicies"),
		allow(read, "resource.k8s.io", "resourceclaims resourceclaims/status resourceclaimtemplates"))
	p.clusterRole("system:auth-delegator",
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "subjectaccessreviews"))
	p.clusterRole("system:basic-user",
		allow("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
		allow("create", "authentication.k8s.io", "selfsubjectreviews"))
	p.clusterRole("system:certificates.k8s.io:certificatesigningrequests:nodeclient",
		allow("create", "certificates.k8s.io", "certificatesigningrequests/nodeclient"))
	p.clusterRole("system:certificates.k8s.io:certificatesigningrequests:selfnodeclient",
		allow("create", "certificates.k8s.io", "certificatesigningrequests/selfnodeclient"))
	p.clusterRole("system:certificates.k8s.io:kube-apiserver-client-approver",
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client"))
	p.clusterRole("system:certificates.k8s.io:kube-apiserver-client-kubelet-approver",
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client-kubelet"))
	p.clusterRole("system:certificates.k8s.io:kubelet-serving-approver",
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kubelet-serving"))
	p.clusterRole("system:certificates.k8s.io:legacy-unknown-approver",
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/legacy-unknown"))
	p.clusterRole("system:cluster-trust-bundle-discovery", allow(read, "certificates.k8s.io", "clustertrustbundles"))
	p.clusterRole("system:discovery", paths("get", "/api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/"))
	p.clusterRole("system:heapster", allow(read, "core", "events namespaces nodes pods"), allow(read, "extensions", "deployments"))
	p.clusterRole("system:kube-aggregator", allow(read, "core", "endpoints services"))
	p.clusterRole("system:kube-controller-manager",
		recordEvents(),
		allow("create", "coordination.k8s.io", "leases"),
		allow("get update", "coordination.k8s.io", "leases", "kube-controller-manager"),
		allow("create", "core", "secrets serviceaccounts"),
		allow("delete", "core", "secrets"),
		allow("get", "core", "configmaps namespaces secrets serviceaccounts"),
		allow("update", "core", "secrets serviceaccounts"),
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "subjectaccessreviews"),
		allow("list watch", "*", "*"),
		allow("create", "core", "serviceaccounts/token"))
	p.clusterRole("system:kube-dns", allow("list watch", "core", "endpoints services"))
	p.clusterRole("system:kube-scheduler",
		recordEvents(),
		allow("create", "coordination.k8s.io", "leases"),
		allow("get list update watch", "coordination.k8s.io", "leases", "kube-scheduler"),
		allow("create delete deletecollection get list patch update watch", "coordination.k8s.io", "leasecandidates"),
		allow(read, "core", "nodes"),
		allow("delete get list watch", "core", "pods"),
		allow("create", "core", "bindings pods/binding"),
		allow("patch update", "core", "pods/status"),
		allow(read, "core", "replicationcontrollers services"),
		allow(read, "apps extensions", "replicasets"),
		allow(read, "apps", "statefulsets"),
		allow(read, "policy", "poddisruptionbudgets"),
		allow(read, "core", "persistentvolumeclaims persistentvolumes"),
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "subjectaccessreviews"),
		allow(read, "storage.k8s.io", "csinodes"),
		allow(read, "storage.k8s.io", "volumeattachments"),
		allow(read, "core", "namespaces"),
		allow(read, "storage.k8s.io", "csidrivers"),
		allow(read, "storage.k8s.io", "csistoragecapacities"),
		allow(read, "resource.k8s.io", "deviceclasses"),
		allow("get list patch update watch", "resource.k8s.io", "resourceclaims"),
		allow("get list patch update watch", "resource.k8s.io", "resourceclaims/status"),
		allow("update", "core", "pods/finalizers"),
		allow(read, "resource.k8s.io", "resourceslices"),
		allow("create delete", "resource.k8s.io", "resourceclaims"),
		allow(read, "resource.k8s.io", "devicetaintrules"),
		allow("patch update", "resource.k8s.io", "resourceclaims/binding"))
	p.clusterRole("system:kubelet-api-admin",
		allow(read, "core", "nodes"),
		allow("proxy", "core", "nodes"),
		allow("*", "core", "nodes/log nodes/metrics nodes/proxy nodes/stats"),
		allow("*", "core", "nodes/configz nodes/healthz nodes/pods"))
	p.clusterRole("system:monitoring",
		paths("get", "/flagz /healthz /healthz/* /livez /livez/* /metrics /metrics/slis /readyz /readyz/* /statusz"),
		allow("get", "core", "nodes/metrics"))
	p.clusterRole("system:node", nodeRules()...)
	p.clusterRole("system:node-bootstrapper", allow("create get list watch", "certificates.k8s.io", "certificatesigningrequests"))
	p.clusterRole("system:node-problem-detector", allow("get", "core", "nodes"), allow("patch", "core", "nodes/status"), recordEvents())
	p.clusterRole("system:node-proxier",
		allow("list watch", "core", "endpoints services"),
		allow(read, "core", "nodes"),
		recordEvents(),
		allow("list watch", "networking.k8s.io", "servicecidrs"),
		allow("list watch", "discovery.k8s.io", "endpointslices"))
	p.clusterRole("system:persistent-volume-provisioner",
		allow("create delete get list watch", "core", "persistentvolumes"),
		allow("get list update watch", "core", "persistentvolumeclaims"),
		allow(read, "storage.k8s.io", "storageclasses"),
		allow("watch", "core", "events"),
		recordEvents())
	p.clusterRole("system:public-info-viewer", paths("get", "/healthz /livez /readyz /version /version/"))
	p.clusterRole("system:service-account-issuer-discovery",
		paths("get", "/.well-known/openid-configuration /.well-known/openid-configuration/ /openid/v1/jwks /openid/v1/jwks/"))
	p.clusterRole("system:volume-scheduler",
		allow("get list patch update watch", "core", "persistentvolumes"),
		allow(read, "storage.k8s.io", "storageclasses"),
		allow("get list patch update watch", "core", "persistentvolumeclaims"))
	p.aggregate("admin", admin, p.aggregate("edit", edit, p.aggregate("view", view)))

	p.bindEverywhere("cluster-admin", group("system:masters"))
	p.bindEverywhere("system:basic-user", group("system:authenticated"))
	p.bindEverywhere("system:cluster-trust-bundle-discovery", group("system:serviceaccounts"))
	p.bindEverywhere("system:discovery", group("system:authenticated"))
	p.bindEverywhere("system:kube-controller-manager", person("system:kube-controller-manager"))
	p.bindEverywhere("system:kube-dns", systemAccount("kube-dns"))
	p.bindEverywhere("system:kube-scheduler", person("system:kube-scheduler"))
	p.bindEverywhere("system:monitoring", group("system:monitoring"))
	p.bindEverywhere("system:node")
	p.bindEverywhere("system:node-proxier", person("system:kube-proxy"))
	p.bindEverywhere("system:public-info-viewer", group("system:authenticated"), group("system:unauthenticated"))
	p.bindEverywhere("system:service-account-issuer-discovery", group("system:serviceaccounts"))
	p.bindEverywhere("system:volume-scheduler", person("system:kube-scheduler"))

	p.role("kube-public", "system:controller:bootstrap-signer",
		allow(read, "core", "configmaps"),
		allow("update", "core", "configmaps", "cluster-info"),
		recordEvents())
	p.role("kube-system", "extension-apiserver-authentication-reader", allow(read, "core", "configmaps", "extension-apiserver-authentication"))
	p.role("kube-system", "system::leader-locking-kube-controller-manager",
		allow("create get list update watch", "coordination.k8s.io", "leases"),
		allow("create get list update watch", "coordination.k8s.io", "leasecandidates"))
	p.role("kube-system", "system::leader-locking-kube-scheduler",
		allow("create get list update watch", "coordination.k8s.io", "leases"),
		allow("create get list update watch", "coordination.k8s.io", "leasecandidates"))
	p.role("kube-system", "system:controller:bootstrap-signer", allow(read, "core", "secrets"))
	p.role("kube-system", "system:controller:cloud-provider", allow("create get list watch", "core", "configmaps"))
	p.role("kube-system", "system:controller:token-cleaner", allow("delete get list watch", "core", "secrets"), recordEvents())
	p.bind("kube-public", "system:controller:bootstrap-signer", "system:controller:bootstrap-signer",
		systemAccount("bootstrap-signer"))
	p.bind("kube-system", "system::extension-apiserver-authentication-reader", "extension-apiserver-authentication-reader",
		person("system:kube-controller-manager"), person("system:kube-scheduler"))
	p.bind("kube-system", "system::leader-locking-kube-controller-manager", "system::leader-locking-kube-controller-manager",
		person("system:kube-controller-manager"), systemAccount("kube-controller-manager"), systemAccount("leader-election-controller"))
	p.bind("kube-system", "system::leader-locking-kube-scheduler", "system::leader-locking-kube-scheduler",
		person("system:kube-scheduler"), systemAccount("kube-scheduler"))
	p.bind("kube-system", "system:controller:bootstrap-signer", "system:controller:bootstrap-signer",
		systemAccount("bootstrap-signer"))
	p.bind("kube-system", "system:controller:cloud-provider", "system:controller:cloud-provider",
		systemAccount("cloud-provider"))
	p.bind("kube-system", "system:controller:token-cleaner", "system:controller:token-cleaner",
		systemAccount("token-cleaner"))
}
