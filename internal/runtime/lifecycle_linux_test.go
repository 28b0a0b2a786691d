package runtime_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/imagetest"
)

func TestAContainersLifeIsAnnouncedInOrder(t *testing.T) {
	n := newNode(t)
	events, subscribed := make(chan *cri.ContainerEventResponse, 100), make(chan struct{})
	go func() {
		_ = n.GetContainerEvents(n.ctx, events, func(cri.RuntimeService_GetContainerEventsClient) { close(subscribed) })
	}()
	<-subscribed
	pod := n.pod()
	id := n.start(pod, "echo hello , exit 3")
	if got := n.exited(id); got.ExitCode != 3 || got.Reason != "Error" || got.StartedAt == 0 || n.output(id) != "hello\n" {
		t.Errorf("got %v with the output %q", got, n.output(id))
	}
	n.check(n.RemovePodSandbox(n.ctx, pod))
	for _, want := range []string{"pod CREATED", "pod STARTED", "app CREATED", "app STARTED", "app STOPPED", "pod STOPPED", "app DELETED", "pod DELETED"} {
		e := <-events
		if got := map[string]string{pod: "pod", id: "app"}[e.ContainerId] + " " + strings.Split(e.ContainerEventType.String(), "_")[1]; got != want {
			t.Errorf("got the event %s, want %s", got, want)
		}
	}
	n.check(errors.Join(n.StopContainer(n.ctx, id, 0), n.RemoveContainer(n.ctx, id), n.StopPodSandbox(n.ctx, pod), n.RemovePodSandbox(n.ctx, pod)))
}

func TestAMissingProgramIsAStartError(t *testing.T) {
	n := newNode(t)
	id, err := n.tryStart(n.pod(), "", func(c *cri.ContainerConfig, _ *cri.LinuxContainerSecurityContext) { c.Command = []string{"/missing"} })
	n.wantText(fmt.Sprint(err), "/missing")
	if got := n.status(id); got.Reason != "StartError" || got.ExitCode != 128 {
		t.Errorf("got %v", got)
	}
}

func withImage(name string) containerEdit {
	return func(c *cri.ContainerConfig, _ *cri.LinuxContainerSecurityContext) { c.Image.Image = name }
}

func TestStoppingSendsTheImagesSignalAndThenKills(t *testing.T) {
	n := newNode(t)
	n.addImage("usr1", v1.Config{StopSignal: "SIGUSR1"})
	polite, stubborn := n.start(n.pod(), "echo up , wait", withImage("usr1")), n.start(n.pod(), "echo up , wait , wait")
	n.awaitOutput(polite, "up")
	n.awaitOutput(stubborn, "up")
	n.check(errors.Join(n.StopContainer(n.ctx, polite, 600), n.StopContainer(n.ctx, stubborn, 1)))
	n.wantText(n.output(polite), "got user defined signal 1")
	if a, b := n.status(polite).ExitCode, n.status(stubborn).ExitCode; a != 0 || b != 137 {
		t.Errorf("got the exit codes %d and %d, want 0 and 137", a, b)
	}
}

func TestLayersMakeTheRoot(t *testing.T) {
	n := newNode(t)
	file := imagetest.File
	n.addImage("layered", v1.Config{Env: []string{"A=image", "B=image"}, WorkingDir: "/a", User: "app", Volumes: map[string]struct{}{"/data": {}}},
		imagetest.Layer(file("a/gone", ""), file("a/kept", ""), file("b/old", ""), imagetest.Dir("data", 0o777), file("data/seed", "")),
		imagetest.Layer(file("a/.wh.gone", ""), file("b/.wh..wh..opq", ""), file("b/new", ""), file("tmp/x", "")))
	got := n.run(n.pod(), "ls . , ls /b , stat /tmp , env A , env B , env HOME , id , write /data/more x , ls /data", withImage("layered"),
		func(c *cri.ContainerConfig, s *cri.LinuxContainerSecurityContext) {
			c.Envs, s.ReadonlyRootfs = []*cri.KeyValue{{Key: "B", Value: []byte("pod")}}, true
		})
	n.wantText(got, "kept\nnew\n0:0 1777\nimage\npod\n/home/app\n1000 2000 [2000 3000]\nmore seed\n")
}

func TestARemovedImageServesItsContainers(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	id := n.start(pod, "wait")
	n.check(n.RemoveImage(n.ctx, &cri.ImageSpec{Image: "tool"}))
	n.reopen(func() {})
	_, _, err := n.ExecSync(n.ctx, id, []string{"tool", "cat", "/etc/group"}, 0)
	n.check(errors.Join(err, n.RemovePodSandbox(n.ctx, pod)))
	n.eventually("the layers are deleted", func() bool { return len(must(os.ReadDir(n.config.DataDir+"/runtime/images/layers"))) == 0 })
}

func killSupervisor(n *node) {
	old := processes("supervisor")
	for _, pid := range old {
		n.check(unix.Kill(pid, unix.SIGKILL))
	}
	n.eventually("the supervisor is gone", func() bool {
		return !slices.ContainsFunc(processes("supervisor"), func(pid int) bool { return slices.Contains(old, pid) })
	})
}

func (n *node) pid(id string) (pid int) {
	info := must(n.ContainerStatus(n.ctx, id, true)).Info["info"]
	return must(strconv.Atoi(strings.TrimSuffix(info[strings.LastIndex(info, ":")+1:], "}")))
}

func TestContainersOutliveProaAndTheSupervisor(t *testing.T) {
	for name, fault := range map[string]func(n *node, meanwhile func()){
		"proa":       func(n *node, meanwhile func()) { n.reopen(meanwhile) },
		"supervisor": func(n *node, meanwhile func()) { killSupervisor(n); meanwhile() },
		"both":       func(n *node, meanwhile func()) { n.reopen(func() { killSupervisor(n); meanwhile() }) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			pod := n.pod()
			ticker, failing := n.start(pod, "tick"), n.start(pod, "echo up , wait , exit 7")
			n.awaitOutput(failing, "up")
			tickerPid, failingPid := n.pid(ticker), n.pid(failing)
			fault(n, func() {
				n.check(unix.Kill(failingPid, unix.SIGTERM))
				n.eventually("it has ended", func() bool { return unix.Kill(failingPid, 0) != nil })
			})
			got := n.exited(failing)
			if lost := got.Reason == "ContainerStatusUnknown" && got.ExitCode == 137; got.ExitCode != 7 && (!lost || name == "proa") {
				t.Errorf("got %v", got)
			}
			if name == "proa" { // a FIFO that nobody holds open forgets what is in it
				n.wantText(n.output(failing), "got terminated")
			}
			lines := strings.Count(n.output(ticker), "\n")
			n.eventually("the log goes on", func() bool { return strings.Count(n.output(ticker), "\n") > lines+2 })
			if status := must(n.PodSandboxStatus(n.ctx, pod, false)).Status; n.pid(ticker) != tickerPid || status.State != cri.PodSandboxState_SANDBOX_READY || status.Network.Ip != "127.0.0.2" {
				t.Errorf("got the PID %d for %d, in %v", n.pid(ticker), tickerPid, status)
			}
			n.wantText(n.run(pod, "echo new"), "new")
			n.check(n.RemovePodSandbox(n.ctx, pod))
		})
	}
}

func TestARebootEndsPodsAndKeepsExitCodes(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	done, running := n.start(pod, "exit 0"), n.start(pod, "wait")
	n.exited(done)
	n.reopen(func() { killSupervisor(n); n.check(runtime.Reset(n.ctx, n.config.RunDir)) })
	if a, b := n.status(done), n.status(running); a.Reason != "Completed" || b.Reason != "ContainerStatusUnknown" {
		t.Errorf("got %v and %v", a, b)
	}
	if got := must(n.PodSandboxStatus(n.ctx, pod, false)).Status.State; got != cri.PodSandboxState_SANDBOX_NOTREADY {
		t.Errorf("the sandbox is %v", got)
	}
	n.check(n.RemovePodSandbox(n.ctx, pod))
}

func TestOnlyOneRuntimeIsOpen(t *testing.T) {
	n := newNode(t)
	_, err := runtime.Open(n.ctx, n.config)
	if reset := runtime.Reset(n.ctx, n.config.RunDir); !errors.Is(err, runtime.ErrRunning) || !errors.Is(reset, runtime.ErrRunning) {
		t.Errorf("got %v and %v", err, reset)
	}
}

// footprint counts everything that a pod could leave behind.
func footprint(n *node) string {
	count := func(root string) (entries int) {
		_ = filepath.WalkDir(root, func(string, fs.DirEntry, error) error { entries++; return nil })
		return entries
	}
	attached := 0
	n.network.attached.Range(func(_, _ any) bool { attached++; return true })
	return fmt.Sprintf("mounts %d, cgroups %d, run %d, data %d, descriptors %d and %d, processes %d, networks %d",
		strings.Count(string(must(os.ReadFile("/proc/self/mountinfo"))), "\n"), count("/sys/fs/cgroup"), count(n.config.RunDir),
		count(n.config.DataDir+"/runtime"), count("/proc/self/fd"), count(fmt.Sprintf("/proc/%d/fd", processes("supervisor")[0])),
		len(must(filepath.Glob("/proc/[0-9]*"))), attached)
}

func TestPodsLeaveNothing(t *testing.T) {
	n := newNode(t)
	churn := func(pods int) {
		var group errgroup.Group
		group.SetLimit(4)
		for i := range pods {
			group.Go(func() error {
				pod, err := n.tryPod(func(_ *cri.PodSandboxConfig, o *cri.NamespaceOption) { o.Pid = cri.NamespaceMode(i % 3) })
				if err != nil {
					return err
				}
				id, err := n.tryStart(pod, "spawn 1 , wait")
				_, _, execErr := n.ExecSync(n.ctx, id, []string{"tool", "echo"}, 0)
				if _, err := n.tryStart(pod, "", withImage("missing")); err == nil {
					return errors.New("a missing image ran")
				}
				return errors.Join(err, execErr, n.RemovePodSandbox(n.ctx, pod))
			})
		}
		n.check(group.Wait())
	}
	churn(3)
	var before string
	same := 0
	n.eventually("the footprint is steady", func() bool {
		if now := footprint(n); now != before {
			before, same = now, 0
		}
		same++
		return same > 20
	})
	churn(12)
	defer func() { t.Logf("before: %s\nafter: %s", before, footprint(n)) }()
	n.eventually("the footprint is as before", func() bool { return footprint(n) == before })
}

func TestLimitsHoldAndHarmNobodyElse(t *testing.T) {
	n := newNode(t)
	bystander := n.start(n.pod(), "tick")
	greedy := n.start(n.pod(), "eat 200", func(c *cri.ContainerConfig, _ *cri.LinuxContainerSecurityContext) {
		c.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: 40 << 20}
	})
	if got := n.exited(greedy); got.Reason != "OOMKilled" || got.ExitCode != 137 {
		t.Errorf("got %v", got)
	}

	n.check(n.Cgroups().Apply("forker", nil, 40))
	forker := n.start(n.pod(func(p *cri.PodSandboxConfig, _ *cri.NamespaceOption) {
		p.Linux.CgroupParent = n.Cgroups().Parent("forker")
	}), "spawn 100")
	if n.exited(forker).ExitCode == 0 {
		t.Error("100 processes fitted in a limit of 40")
	}

	flooder := n.exited(n.start(n.pod(), "flood 70"))
	logs, size := must(filepath.Glob(flooder.LogPath+"*")), int64(0)
	for _, log := range logs {
		size += must(os.Stat(log)).Size()
	}
	if flooder.ExitCode != 0 || len(logs) != 5 || size > 51<<20 {
		t.Errorf("the flooder ended with %d, and left %d bytes in %v", flooder.ExitCode, size, logs)
	}

	n.check(n.StopContainer(n.ctx, bystander, 600))
	for i, line := range strings.Fields(n.output(bystander)) {
		if line != strconv.Itoa(i+1) {
			t.Fatalf("line %d of the bystander's log is %q", i+1, line)
		}
	}
}

func TestResizingChangesTheCgroup(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	id := n.start(pod, "wait", func(c *cri.ContainerConfig, _ *cri.LinuxContainerSecurityContext) {
		c.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: 50 << 20, CpuShares: 100}
	})
	n.check(n.UpdateContainerResources(n.ctx, id, &cri.ContainerResources{Linux: &cri.LinuxContainerResources{MemoryLimitInBytes: 80 << 20}}))
	n.reopen(func() {})
	if got := n.status(id).Resources.Linux; got.MemoryLimitInBytes != 80<<20 || got.CpuShares != 100 {
		t.Errorf("the status has %v", got)
	}
	stats := must(n.PodSandboxStats(n.ctx, pod)).Linux.Containers[0]
	if m := stats.Memory; m.AvailableBytes.GetValue()+m.WorkingSetBytes.Value != 80<<20 || stats.Cpu.UsageCoreNanoSeconds.Value == 0 || stats.WritableLayer == nil {
		t.Errorf("the stats are %v", stats)
	}
}

func BenchmarkPodStart(b *testing.B) {
	n := newNode(b)
	for b.Loop() {
		n.start(n.pod(), "wait")
	}
}
