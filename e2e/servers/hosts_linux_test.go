// Package servers tests real servers as processes that are killed, paused and cut off. Each has a
// network namespace of its own within a sandbox, and no node.
package servers

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/proa-project/proa/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

func program() string {
	path, _ := filepath.Abs(filepath.Join(cmp.Or(os.Getenv("PROA_BIN"), "../../bin"), "proa"))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually tries until there is no error.
func eventually(t *testing.T, try func(context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		err := try(ctx)
		if cancel(); err == nil || time.Now().After(deadline) {
			must(t, err)
			return
		}
	}
}

var (
	hostCount atomic.Int32
	bridge    = sync.OnceValues(func() (netlink.Link, error) {
		link := &netlink.Bridge{Name: "servers", HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 254}}
		if err := netlink.LinkAdd(link); err != nil {
			return nil, err
		}
		return link, errors.Join(netlink.AddrAdd(link, addressOf(254)), netlink.LinkSetUp(link))
	})
)

func addressOf(n int32) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: net.IPv4(10, 250, 0, byte(n)).To4(), Mask: net.CIDRMask(24, 32)}}
}

// host is a machine that may run a server.
type host struct {
	t         *testing.T
	name, dir string
	ip        net.IP
	network   netns.NsHandle
	links     *netlink.Handle
	logPath   string
	process   *exec.Cmd
	config    *rest.Config
	*kubernetes.Clientset
}

// onThread runs a step on a thread that is then thrown away, with whatever namespace it has entered.
func onThread(step func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- step()
	}()
	return <-done
}

func newHost(t *testing.T) *host {
	if _, err := os.Stat(program()); err != nil && os.Getenv("PROA_BIN") == "" {
		t.Skip("this test needs the program from `make build`")
	}
	n := hostCount.Add(1)
	h := &host{t: t, name: fmt.Sprint("host", n), dir: t.TempDir(), ip: addressOf(n).IP, logPath: filepath.Join(t.TempDir(), "log")}
	master, err := bridge()
	must(t, errors.Join(err, onThread(func() (err error) {
		h.network, err = netns.New()
		return err
	})))
	h.links, err = netlink.NewHandleAt(h.network, unix.NETLINK_ROUTE)
	must(t, err)
	outer := netlink.NewLinkAttrs()
	outer.Name, outer.MasterIndex, outer.Flags = h.name, master.Attrs().Index, net.FlagUp
	veth := netlink.NewVeth(outer)
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(h.network)
	must(t, netlink.LinkAdd(veth))
	inner, errInner := h.links.LinkByName("eth0")
	loopback, errLoopback := h.links.LinkByName("lo")
	must(t, errors.Join(errInner, errLoopback))
	must(t, errors.Join(h.links.AddrAdd(inner, addressOf(n)), h.links.LinkSetUp(inner), h.links.LinkSetUp(loopback)))
	t.Cleanup(func() {
		if h.kill(); t.Failed() {
			t.Logf("the log of %s:\n%s", h.name, h.log())
		}
	})
	return h
}

func (h *host) url() string { return fmt.Sprintf("https://%s:6443", h.ip) }

func (h *host) log() string {
	text, _ := os.ReadFile(h.logPath)
	return string(text)
}

func (h *host) launch(cmd *exec.Cmd) {
	must(h.t, onThread(func() error { return errors.Join(netns.Set(h.network), cmd.Start()) }))
}

// try runs a command to its end, and returns all that it printed.
func (h *host) try(args ...string) (string, error) {
	var output bytes.Buffer
	ctx, cancel := context.WithTimeout(h.t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program(), append(args, "--data-dir", h.dir)...)
	cmd.Stdout, cmd.Stderr = &output, &output
	h.launch(cmd)
	err := cmd.Wait()
	return strings.TrimSpace(output.String()), err
}

func (h *host) run(args ...string) string {
	h.t.Helper()
	output, err := h.try(args...)
	if err != nil {
		h.t.Fatalf("proa %s: %v: %s", args[0], err, output)
	}
	return output
}

// refuses checks that a command fails, and says why.
func (h *host) refuses(why string, args ...string) {
	h.t.Helper()
	if output, err := h.try(args...); err == nil || !strings.Contains(output, why) {
		h.t.Fatalf("proa %s: want a refusal with %q, got %v: %s", args[0], why, err, output)
	}
}

func (h *host) serverArgs(args ...string) []string {
	return append(args, "--no-node", "--node-name", h.name, "--node-ip", h.ip.String())
}

// begin starts a server, and returns a wait for it to be ready.
func (h *host) begin(args ...string) (ready func()) {
	log, err := os.OpenFile(h.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(h.t, err)
	defer func() { _ = log.Close() }()
	process := exec.Command(program(), append(h.serverArgs(args...), "--data-dir", h.dir)...)
	process.Stderr, h.process = log, process
	output, err := process.StdoutPipe()
	must(h.t, err)
	h.launch(process)
	return func() {
		h.t.Helper()
		defer time.AfterFunc(2*time.Minute, func() { _ = process.Process.Signal(syscall.SIGQUIT) }).Stop()
		if line, _ := bufio.NewReader(output).ReadString('\n'); !strings.HasPrefix(line, "ready") {
			h.t.Fatalf("%s did not get ready", h.name)
		}
		if h.config == nil {
			h.config, err = clientcmd.BuildConfigFromFlags(h.url(), filepath.Join(h.dir, "admin.conf"))
			must(h.t, err)
			h.config.QPS = -1
			h.Clientset = kubernetes.NewForConfigOrDie(h.config)
		}
	}
}

func (h *host) up(flags ...string) *host {
	h.t.Helper()
	h.begin(append([]string{"up"}, flags...)...)()
	return h
}

func (h *host) join(other *host) *host {
	h.t.Helper()
	h.begin("join", other.url(), "--server", "--token", other.run("token", "--server"))()
	return h
}

func (h *host) signal(s syscall.Signal) { must(h.t, h.process.Process.Signal(s)) }

func (h *host) wait() error {
	defer func() { h.process = nil }()
	return h.process.Wait()
}

func (h *host) stop() {
	h.t.Helper()
	h.signal(syscall.SIGTERM)
	must(h.t, h.wait())
}

func (h *host) kill() {
	if h.process != nil {
		h.signal(syscall.SIGKILL)
		_ = h.wait()
	}
}

// cutOff keeps a host from the others, but not from the test, until heal is called.
func (h *host) cutOff(others []*host) (heal func()) {
	each := func(edit func(*netlink.Handle, *netlink.Route) error) {
		to := func(target *host) *netlink.Route {
			return &netlink.Route{Dst: netlink.NewIPNet(target.ip), Type: unix.RTN_BLACKHOLE}
		}
		for _, other := range others {
			if other != h {
				must(h.t, errors.Join(edit(h.links, to(other)), edit(other.links, to(h))))
			}
		}
	}
	each((*netlink.Handle).RouteAdd)
	return func() { each((*netlink.Handle).RouteDel) }
}

func threeServers(t *testing.T, flags ...string) []*host {
	first := newHost(t).up(flags...)
	return []*host{first, newHost(t).join(first), newHost(t).join(first)}
}

// leader returns the servers with the one that leads first.
func leader(t *testing.T, all []*host) (ordered []*host) {
	eventually(t, func(context.Context) error {
		listing, err := all[0].try("server", "list")
		for i, h := range all {
			if strings.Contains(strings.Join(strings.Fields(listing), " "), h.name+" leading") {
				ordered = append(append(ordered, all[i:]...), all[:i]...)
				return nil
			}
		}
		return fmt.Errorf("nobody leads: %v: %s", err, listing)
	})
	return ordered
}
