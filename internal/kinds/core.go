package kinds

// coreKinds are those served under /api/v1.
func coreKinds() []*Kind {
	return []*Kind{
		Binding(), configMaps(), endpoints(), coreEvents(), namespaces(), nodes(), pods(), podTemplates(),
		secrets(), serviceAccounts(), services(), componentStatuses(), limitRanges(), persistentVolumeClaims(), persistentVolumes(),
		replicationControllers(), resourceQuotas(),
	}
}
