package kinds

import "slices"

// groupKinds are those served under /apis, with each group's preferred version first.
func groupKinds() []*Kind {
	return slices.Concat(
		[]*Kind{controllerRevisions(), daemonSets(), deployments(), replicaSets(), statefulSets()},
		authenticationReviews(),
		authorizationReviews(),
		[]*Kind{cronJobs(), jobs()},
		[]*Kind{ipAddresses(), serviceCIDRs()},
		[]*Kind{disruptionBudgets()},
		[]*Kind{clusterRoleBindings(), clusterRoles(), roleBindings(), roles()},
		[]*Kind{priorityClasses()},
		[]*Kind{leases()},
		[]*Kind{endpointSlices()},
	)
}
