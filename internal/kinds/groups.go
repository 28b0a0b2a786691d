package kinds

// groupKinds are those served under /apis, with each group's preferred version first.
func groupKinds() []*Kind {
	return []*Kind{}
}
