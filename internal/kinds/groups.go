package kinds

import "slices"

// groupKinds are those served under /apis, in the order of discovery, with each group's preferred version first.
func groupKinds() []*Kind {
	return slices.Concat(
		[]*Kind{apiServices()},
		[]*Kind{controllerRevisions(), daemonSets(), deployments(), replicaSets(), statefulSets()},
		[]*Kind{groupEvents()},
		authenticationReviews(),
		authorizationReviews(),
		[]*Kind{autoscalers(), autoscalersV1()},
		[]*Kind{cronJobs(), jobs()},
		[]*Kind{certificateSigningRequests(), clusterTrustBundles(), podCertificateRequests()},
		[]*Kind{ingressClasses(), ingresses(), ipAddresses(), networkPolicies(), serviceCIDRs()},
		[]*Kind{disruptionBudgets()},
		[]*Kind{clusterRoleBindings(), clusterRoles(), roleBindings(), roles()},
		[]*Kind{csiDrivers(), csiNodes(), csiStorageCapacities(), storageClasses(), volumeAttachments(), volumeAttributesClasses()},
		[]*Kind{
			mutatingAdmissionPolicies(), mutatingAdmissionPolicyBindings(), mutatingWebhookConfigurations(),
			validatingAdmissionPolicies(), validatingAdmissionPolicyBindings(), validatingWebhookConfigurations(),
		},
		[]*Kind{customResourceDefinitions()},
		[]*Kind{priorityClasses()},
		[]*Kind{leases()},
		[]*Kind{runtimeClasses()},
		[]*Kind{endpointSlices()},
		[]*Kind{deviceClasses(), deviceTaintRules(), resourceClaims(), resourceClaimTemplates(), resourceSlices()},
		[]*Kind{flowSchemas(), priorityLevelConfigurations()},
		[]*Kind{storageVersionMigrations()},
	)
}
