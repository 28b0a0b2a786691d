// Package runtime is Proa's implementation of the Container Runtime Interface, called in process.
//
// It leaves isolation to an OCI runtime. A pod has no process of its own unless it shares its
// process namespace: its other namespaces are pinned by bind mounts. Containers outlive proa, and
// the next Open finds them. A setting that cannot be enforced fails the container with the reason.
// Statuses are shared, so copy one before editing it.
//
// It is empty on other systems than Linux.
package runtime

// DefaultRunDir holds what ends with a reboot.
const DefaultRunDir = "/run/proa"
