package runtime_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/image"
	"github.com/proa-project/proa/internal/runtime/imagetest"
	"github.com/proa-project/proa/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

var toolbox = sync.OnceValues(imagetest.Toolbox)

// loopbackOnly is a network that connects a pod to nothing.
type loopbackOnly struct{ attached sync.Map }

func (n *loopbackOnly) Attach(_ context.Context, id, path string, _ *cri.PodSandboxConfig) ([]netip.Addr, error) {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return nil, err
	}
	inside, err := netlink.NewHandleAt(namespace)
	if err := errors.Join(err, namespace.Close()); err != nil {
		return nil, err
	}
	defer inside.Close()
	n.attached.Store(id, true)
	return []netip.Addr{netip.MustParseAddr("127.0.0.2")}, inside.LinkSetUp(&netlink.Device{Index: 1})
}

func (n *loopbackOnly) Detach(_ context.Context, id string) error {
	n.attached.Delete(id)
	return nil
}

// node is a runtime that has the image "tool".
type node struct {
	*runtime.Runtime
	t       testing.TB
	ctx     context.Context
	config  runtime.Config
	network loopbackOnly
	serial  atomic.Int32
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newNode(t testing.TB) *node {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	n := &node{t: t, ctx: ctx}
	n.config = runtime.Config{DataDir: must(os.MkdirTemp("/var/lib/proa", "a,b")), RunDir: runtime.DefaultRunDir, Network: &n.network}
	if program := os.Getenv("PROA_TEST_OCI_RUNTIME"); program != "" {
		n.config.Handlers = map[string]string{"": program}
	}
	n.Runtime = must(runtime.Open(ctx, n.config))
	t.Cleanup(func() {
		defer cancel()
		n.check(errors.Join(n.Close(ctx), runtime.Reset(ctx, n.config.RunDir), os.RemoveAll(n.config.DataDir)))
	})
	n.addImage("tool", v1.Config{})
	return n
}

func (n *node) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

// addImage imports the toolbox, beneath more layers.
func (n *node) addImage(name string, config v1.Config, layers ...v1.Layer) {
	config.Entrypoint = []string{"/bin/tool"}
	store := must(runtime.OpenImages(n.config.DataDir, image.Options{}))
	img := imagetest.Image(config, append([]v1.Layer{must(toolbox())}, layers...)...)
	must(store.Import(n.ctx, bytes.NewReader(imagetest.Save(name, img))))
	n.check(store.Close())
}

func (n *node) reopen(meanwhile func()) {
	n.check(n.Close(n.ctx))
	meanwhile()
	n.Runtime = must(runtime.Open(n.ctx, n.config))
}

type (
	podEdit       = func(*cri.PodSandboxConfig, *cri.NamespaceOption)
	containerEdit = func(*cri.ContainerConfig, *cri.LinuxContainerSecurityContext)
)

func (n *node) tryPod(edits ...podEdit) (string, error) {
	name := fmt.Sprint("pod", n.serial.Add(1))
	options := &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER}
	config := &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: name}, Hostname: "pod", LogDirectory: filepath.Join(n.config.DataDir, "logs"),
		Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: options}},
	}
	for _, edit := range edits {
		edit(config, options)
	}
	return n.RunPodSandbox(n.ctx, config, "")
}

func (n *node) pod(edits ...podEdit) string {
	n.t.Helper()
	id, err := n.tryPod(edits...)
	n.check(err)
	return id
}

func (n *node) tryStart(pod, steps string, edits ...containerEdit) (string, error) {
	name := fmt.Sprint("c", n.serial.Add(1))
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name}, Image: &cri.ImageSpec{Image: "tool"}, Args: strings.Fields(steps), LogPath: name + ".log",
		Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{}},
	}
	for _, edit := range edits {
		edit(config, config.Linux.SecurityContext)
	}
	id, err := n.CreateContainer(n.ctx, pod, config, nil)
	if err != nil {
		return "", err
	}
	return id, n.StartContainer(n.ctx, id)
}

func (n *node) start(pod, steps string, edits ...containerEdit) string {
	n.t.Helper()
	id, err := n.tryStart(pod, steps, edits...)
	n.check(err)
	return id
}

func (n *node) status(id string) *cri.ContainerStatus {
	return must(n.ContainerStatus(n.ctx, id, false)).Status
}

func (n *node) eventually(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.After(time.Minute); !holds(); {
		select {
		case <-deadline:
			n.t.Fatal("gave up waiting until", what)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (n *node) exited(id string) *cri.ContainerStatus {
	n.t.Helper()
	n.eventually("the container exits", func() bool { return n.status(id).State == cri.ContainerState_CONTAINER_EXITED })
	return n.status(id)
}

// output returns the text in a container's log.
func (n *node) output(id string) string {
	var text strings.Builder
	for line := range strings.Lines(string(must(os.ReadFile(n.status(id).LogPath)))) {
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 {
			text.WriteString(fields[3])
		}
	}
	return text.String()
}

func (n *node) awaitOutput(id, text string) {
	n.t.Helper()
	n.eventually("the log has "+text, func() bool { return strings.Contains(n.output(id), text) })
}

// run returns a container's output, or else why it could not start.
func (n *node) run(pod, steps string, edits ...containerEdit) string {
	n.t.Helper()
	id, err := n.tryStart(pod, steps, edits...)
	if err != nil {
		return err.Error()
	}
	n.exited(id)
	return n.output(id)
}

func (n *node) wantText(got, want string) {
	n.t.Helper()
	if !strings.Contains(got, want) {
		n.t.Errorf("got %q, which lacks %q", got, want)
	}
}

// processes returns the PIDs of those whose command line has the given word.
func processes(word string) (pids []int) {
	for _, file := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if line, _ := os.ReadFile(file); strings.Contains("\x00"+string(line), "\x00"+word+"\x00") {
			var pid int
			must(fmt.Sscanf(file, "/proc/%d/", &pid))
			pids = append(pids, pid)
		}
	}
	return pids
}
