package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/rand"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/object"
)

const (
	isolatedVariable = "PROA_TEST_ISOLATED"
	nodeName         = "here"
	// servedPort is where every host of a test answers, over TCP and UDP.
	servedPort = 8080
	// silence is how long a test listens for an answer that should not come.
	silence = 150 * time.Millisecond
)

// TestMain runs the tests again in a network namespace that has no way out.
func TestMain(m *testing.M) {
	if os.Getenv(isolatedVariable) != "" || os.Geteuid() != 0 {
		os.Exit(m.Run())
	}
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), isolatedVariable+"=1"), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := again.Run(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// rig is a dual-stack node, and a machine outside the cluster on the same link.
type rig struct {
	*testing.T
	api     client.Client
	config  Config
	network *Network
	stop    func()

	node, outside *host
}

// host is a network namespace that answers with its name and the address that its caller came from.
type host struct {
	rig       *rig
	name      string
	namespace netns.NsHandle
	addrs     []netip.Addr
	pod       *corev1.Pod
}

// eventually waits for a condition that the kernel announces to nobody.
func eventually(t testing.TB, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		<-time.After(5 * time.Millisecond)
	}
}

func newRig(t *testing.T, adjust ...func(*Config)) *rig {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		t.Skip("needs root, to make network namespaces")
	}
	ranges := Ranges{Pods: prefixes("10.244.0.0/16", "fd00:244::/56"), Services: prefixes("10.96.0.0/12", "fd00:96::/108")}
	cluster := clustertest.InMemory(t, ranges.Services...)
	r := &rig{T: t, api: cluster.Client, config: Config{
		Client: cluster.Client, Log: cluster.Log, NodeName: nodeName, NodeIPs: addrs("192.0.2.1", "2001:db8::1"),
		RunDir: t.TempDir(), Settings: Settings{Ranges: ranges, Forwarders: []Upstream{{netip.MustParseAddrPort("127.0.0.53:53")}}},
	}}
	for _, f := range adjust {
		f(&r.config)
	}
	own, err := netns.Get()
	check(t, err)
	r.node, r.outside = r.serve("node", own), r.serve("outside", r.newNamespace())
	r.node.addrs, r.outside.addrs = r.config.NodeIPs, addrs("192.0.2.2", "2001:db8::2")
	uplink := &netlink.Veth{Name: "uplink", MTU: 1500, PeerName: "uplink", PeerNamespace: netlink.NsFd(r.outside.namespace)}
	check(t, netlink.LinkAdd(uplink))
	t.Cleanup(func() {
		check(t, Reset(), netlink.LinkDel(uplink), netlink.ConntrackTableFlush(netlink.ConntrackTable))
	})
	r.node.plugIn(r.outside)
	r.outside.plugIn(r.node)

	background(t, func(ctx context.Context) error { return RunControllers(ctx, r.api, r.config.Settings, cluster.Log) })
	addNode(t, r.api, nodeName, r.node.addrs...)
	r.start()
	return r
}

func (r *rig) start() {
	r.Helper()
	var err error
	r.network, err = New(r.config)
	check(r, err)
	ended := make(chan struct{})
	r.stop = background(r.T, func(ctx context.Context) error { defer close(ended); return r.network.Run(ctx) })
	select {
	case <-r.network.Ready():
	case <-ended:
		r.FailNow()
	}
}

func (r *rig) newNamespace() netns.NsHandle {
	made := make(chan netns.NsHandle)
	go func() {
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		own, _ := netns.Get()
		namespace, err := netns.New()
		if err := errors.Join(err, netns.Set(own), own.Close()); err != nil {
			r.Error(err)
		}
		made <- namespace
	}()
	return <-made
}

// inside runs f on a thread in the host's namespace. The sockets that it opens stay there.
func (h *host) inside(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := netns.Get()
	if err != nil {
		return err
	}
	if err := netns.Set(h.namespace); err != nil {
		return err
	}
	return errors.Join(f(), netns.Set(own), own.Close())
}

// plugIn gives the uplink the host's addresses, and routes everything through the other end.
func (h *host) plugIn(router *host) {
	check(h.rig, h.inside(func() error {
		link, err := netlink.LinkByName("uplink")
		if err != nil {
			return err
		}
		errs := []error{writeSysctl("ipv6/conf/uplink/accept_dad", "0"), netlink.LinkSetUp(link), netlink.LinkSetUp(&netlink.Device{Index: 1})}
		for i, addr := range h.addrs {
			errs = append(errs, netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(addr, addr.BitLen()-8)), Flags: syscall.IFA_F_NODAD}),
				netlink.RouteAdd(&netlink.Route{Gw: router.addrs[i].AsSlice()}))
		}
		return errors.Join(errs...)
	}))
}

func (r *rig) serve(name string, namespace netns.NsHandle) *host {
	h := &host{rig: r, name: name, namespace: namespace}
	answer := func(from net.Addr) []byte {
		return fmt.Append(nil, name, " ", netip.MustParseAddrPort(from.String()).Addr().Unmap())
	}
	var tcp net.Listener
	var udp net.PacketConn
	check(r, h.inside(func() error {
		// Package net asks once whether the machine has IPv6, and needs loopback to find that it does.
		err := netlink.LinkSetUp(&netlink.Device{Index: 1})
		var tcpErr, udpErr error
		tcp, tcpErr = net.Listen("tcp", fmt.Sprint(":", servedPort))
		udp, udpErr = net.ListenPacket("udp", fmt.Sprint(":", servedPort))
		return errors.Join(err, tcpErr, udpErr)
	}))
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			_, _ = conn.Write(answer(conn.RemoteAddr()))
			_ = conn.Close()
		}
	})
	serving.Go(func() {
		for _, from, err := udp.ReadFrom(make([]byte, 1)); err == nil; _, from, err = udp.ReadFrom(make([]byte, 1)) {
			_, _ = udp.WriteTo(answer(from), from)
		}
	})
	r.Cleanup(func() {
		check(r, tcp.Close(), udp.Close(), namespace.Close())
		serving.Wait()
	})
	return h
}

// pod makes a pod that is labelled app=name, and attaches it. A name may start with "namespace/".
func (r *rig) pod(name string, ports ...*runtimeapi.PortMapping) *host {
	r.Helper()
	namespace := metav1.NamespaceDefault
	if before, after, found := strings.Cut(name, "/"); found {
		namespace, name = before, after
	}
	h := r.serve(name, r.newNamespace())
	_, _ = client.Namespaces(r.api).Create(r.Context(), &corev1.Namespace{Name: namespace})
	_, _ = client.ServiceAccounts(r.api).Create(r.Context(), &corev1.ServiceAccount{Namespace: namespace, Name: "default"})
	pod, err := client.Pods(r.api).Create(r.Context(), &corev1.Pod{
		Namespace: namespace, Name: name, Labels: map[string]string{"app": name},
		Spec: corev1.PodSpec{NodeName: nodeName, Containers: []corev1.Container{
			{Name: "main", Image: "none", Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: servedPort}}},
		}},
	})
	check(r, err)
	h.pod = pod
	h.addrs = h.attach(ports...)
	_, err = client.Pods(r.api).ModifyStatus(r.Context(), object.KeyOf(pod), func(pod *corev1.Pod) bool {
		pod.Status.PodIP = h.addrs[0].String()
		for _, addr := range h.addrs {
			pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: addr.String()})
		}
		return true
	})
	check(r, err)
	return h
}

func (h *host) attach(ports ...*runtimeapi.PortMapping) []netip.Addr {
	h.rig.Helper()
	given, err := h.rig.network.Attach(h.rig.Context(), string(h.pod.UID), fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), h.namespace), &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Namespace: h.pod.Namespace, Name: h.pod.Name, Uid: string(h.pod.UID)},
		Labels:   h.pod.Labels, PortMappings: ports,
	})
	check(h.rig, err)
	return given
}

func (h *host) detach() { check(h.rig, h.rig.network.Detach(h.rig.Context(), string(h.pod.UID))) }

// service makes a dual-stack Service on port 80, of TCP and UDP, with these pods behind it.
func (r *rig) service(name string, spec corev1.ServiceSpec, behind ...*host) *corev1.Service {
	r.Helper()
	spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	spec.Ports = []corev1.ServicePort{
		{Name: "tcp", Port: 80, TargetPort: intstr.FromInt32(servedPort)},
		{Name: "udp", Port: 80, TargetPort: intstr.FromInt32(servedPort), Protocol: corev1.ProtocolUDP},
	}
	s, err := client.Services(r.api).Create(r.Context(), &corev1.Service{Namespace: metav1.NamespaceDefault, Name: name, Spec: spec})
	check(r, err)
	r.endpoints(s, discoveryv1.EndpointConditions{}, behind...)
	return s
}

// endpoints puts exactly these hosts behind a Service. Those that are not pods count as another node's.
func (r *rig) endpoints(s *corev1.Service, conditions discoveryv1.EndpointConditions, behind ...*host) {
	r.Helper()
	for i, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		slice := &discoveryv1.EndpointSlice{
			Namespace: s.Namespace, Name: fmt.Sprint(s.Name, "-", i), Labels: map[string]string{discoveryv1.LabelServiceName: s.Name},
			AddressType: family,
		}
		for _, p := range s.Spec.Ports {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Protocol: &p.Protocol, Port: new(int32(servedPort))})
		}
		for _, h := range behind {
			node := nodeName
			if h.pod == nil {
				node = "elsewhere"
			}
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{h.addrs[i].String()}, Hostname: &h.name, NodeName: &node, Conditions: conditions})
		}
		_, err := client.EndpointSlices(r.api).Update(r.Context(), slice.DeepCopy())
		if apierrors.IsNotFound(err) {
			_, err = client.EndpointSlices(r.api).Create(r.Context(), slice.DeepCopy())
		}
		check(r, err)
	}
}

func (h *host) dial(protocol string, addr netip.Addr, port int32, patience time.Duration) (conn net.Conn, err error) {
	err = h.inside(func() (err error) {
		conn, err = net.DialTimeout(protocol, netip.AddrPortFrom(addr, uint16(port)).String(), patience)
		return err
	})
	return conn, err
}

func converse(conn net.Conn, patience time.Duration) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, datagrams := conn.(*net.UDPConn); !datagrams {
		answer, err := io.ReadAll(conn)
		return string(answer), err
	}
	if _, err := conn.Write([]byte(rand.String(1))); err != nil {
		return "", err
	}
	answer := make([]byte, 100)
	n, err := conn.Read(answer)
	return string(answer[:n]), err
}

// call returns "NAME SOURCE" from whoever answers, or else "refused" or "dropped".
func (h *host) call(protocol string, addr netip.Addr, port int32, patience time.Duration) string {
	var answer string
	conn, err := h.dial(protocol, addr, port, patience)
	if err == nil {
		answer, err = converse(conn, patience)
		_ = conn.Close()
	}
	timeout, _ := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		return answer
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refused"
	case timeout != nil && timeout.Timeout(), errors.Is(err, syscall.EPERM):
		return "dropped"
	}
	return err.Error()
}

// gets waits until a call ends as wanted: a host's name, that with a source address, "refused" or "dropped".
func (h *host) gets(want, protocol string, addr netip.Addr, port int32) {
	h.rig.Helper()
	patience := silence
	eventually(h.rig, func() error {
		if got := h.call(protocol, addr, port, patience); got != want && !strings.HasPrefix(got, want+" ") {
			patience = min(patience*5/4, time.Second)
			return fmt.Errorf("%s calling %s port %d/%s: got %q, want %q", h.name, addr, port, protocol, got, want)
		}
		return nil
	})
}

// seen is what h answers to a caller with this address.
func (h *host) seen(source netip.Addr) string { return h.name + " " + source.String() }
