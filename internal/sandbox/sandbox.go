// Package sandbox runs a command beside a throwaway cluster, in namespaces of their own.
//
// Nothing inside has a route out. When the command ends, or the caller is killed, every process,
// mount, link, cgroup and file of the cluster is gone. It is no barrier against hostile code: the
// command is root, and sees the machine's files.
//
// The caller starts a janitor, which waits for the caller's end and cleans up, and the first
// process of node 1, which starts the other nodes, the cluster and the command.
package sandbox

// MaxNodes is what the nodes' network has room for.
const MaxNodes = 200

// Options describe a sandbox.
type Options struct {
	Command []string
	// Nodes is how many to start. With none, there is an empty machine and no cluster.
	Nodes int
	// Images are archives to import on every node.
	Images []string
	// UpFlags are for "proa up", and NodeFlags for both that and "proa join".
	UpFlags, NodeFlags []string
	// Offline keeps images from being pulled through the caller's network.
	Offline bool
	// InMemory keeps the cluster's data and images off the disk.
	InMemory bool
	// Verbose shows the nodes' logs.
	Verbose bool
}
