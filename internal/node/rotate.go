package node

import (
	"context"
	"os"
	"time"

	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/runtime/rotation"
)

// rotateLogs does for a runtime in another process what ours does by itself.
func (n *Node) rotateLogs(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(10 * time.Second):
		}
		for _, view := range n.pods.Load().Pods() {
			for c := range translate.AllContainers(view.Pod) {
				status := view.Status(c.Name)
				if status == nil || status.State.Running == nil {
					continue
				}
				path := lifecycle.LogPath(view.LogDir, c.Name, uint32(status.RestartCount))
				if info, err := os.Stat(path); err == nil && info.Size() < rotation.Size {
					continue
				}
				rotation.SetAside(path)
				if err := n.Runtime.ReopenContainerLog(ctx, lifecycle.RuntimeID(status.ContainerID)); err != nil {
					n.Log.Warn("cannot rotate a container's log", "log", path, "error", err)
				}
			}
		}
	}
}
