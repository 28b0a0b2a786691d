// Package sandbox runs a command beside a throwaway cluster, in namespaces of their own.
//
// Nothing inside has a route out. When the command ends, or the caller is killed, every process,
// mount, link, cgroup and file of the cluster is gone, but for the cache of images' layers. It is no
// barrier against hostile code: the command administers the cluster, and sees the machine's files.
//
// The caller starts a janitor, which waits for the caller's end and cleans up, and the first
// process of node 1, which starts the other nodes, the cluster and the command. For a named sandbox,
// which has no command, a keeper in the background takes the caller's place.
package sandbox

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// MaxNodes is what the nodes' network has room for.
const MaxNodes = 200

// Options describe a sandbox.
type Options struct {
	// Command is by default the user's shell.
	Command []string
	// AsCaller runs it as the user who ran sudo, if one did.
	AsCaller bool
	// Wait is how long the workloads may take to be ready, before the command runs. 0 does not wait.
	Wait time.Duration
	// Nodes is how many to start. With none, there is an empty machine and no cluster.
	Nodes int
	// Images are archives to import on every node. "-" is standard input.
	Images []string
	// UpFlags are for "proa up", and NodeFlags for both that and "proa join".
	UpFlags, NodeFlags []string
	// Publish are TCP ports of node 1 that the caller's loopback leads to.
	Publish []Port
	// Offline keeps images from being pulled through the caller's network.
	Offline bool
	// InMemory keeps the cluster's data and images off the disk, and so uses no cache.
	InMemory bool
	// Verbose shows the nodes' logs.
	Verbose bool
}

func (o Options) check() error {
	if o.Nodes < 0 || o.Nodes > MaxNodes {
		return fmt.Errorf("a sandbox has 0 to %d nodes, not %d", MaxNodes, o.Nodes)
	}
	return nil
}

// Info describes a named sandbox.
type Info struct {
	Name string
	// State is starting, running or stopped.
	State              string `json:"-"`
	Nodes              int
	Created            time.Time
	Server, Kubeconfig string
}

// Port is one that is published.
type Port struct {
	Outside, Inside uint16
}

// ParsePort reads "OUTSIDE:INSIDE", or one number for both.
func ParsePort(text string) (Port, error) {
	var numbers []uint16
	for _, part := range strings.SplitN(text, ":", 2) {
		number, err := strconv.ParseUint(part, 10, 16)
		if err != nil || number == 0 {
			return Port{}, fmt.Errorf("%q is not a port from 1 to 65535; write 8080, or 8080:80", part)
		}
		numbers = append(numbers, uint16(number))
	}
	return Port{numbers[0], numbers[len(numbers)-1]}, nil
}
