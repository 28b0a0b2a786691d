//go:build linux

// Command csidriver is the CSI driver of the tests. Its volumes are folders, or files behind loop
// devices, in a pool that every node can see. It refuses calls that come out of order, registers
// itself with its node, and can play the external attacher.
//
// It writes each call to the file "calls" in the pool. While the pool has a file "hold-METHOD",
// such a call is carried out but not answered, and a file "held" says so.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	registrationapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const name = "pool.csi.example.com"

type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer
	registrationapi.UnimplementedRegistrationServer
	pool, node, socket string
	mu                 sync.Mutex
}

func main() {
	d := &driver{}
	flag.StringVar(&d.pool, "pool", "/pool", "the folder of the volumes")
	flag.StringVar(&d.node, "node", "node", "this node's name")
	flag.StringVar(&d.socket, "socket", "/csi/csi.sock", "where to serve")
	registry := flag.String("registry", "", "the node's plugins_registry, to register in")
	attacher := flag.Bool("attacher", false, "carry out VolumeAttachments")
	flag.Parse()

	server := grpc.NewServer(grpc.UnaryInterceptor(d.intercept))
	csi.RegisterIdentityServer(server, d)
	csi.RegisterControllerServer(server, d)
	csi.RegisterNodeServer(server, d)
	registrationapi.RegisterRegistrationServer(server, d)
	serve := func(socket string) {
		_ = os.Remove(socket)
		listener, err := net.Listen("unix", socket)
		if err != nil {
			log.Fatal(err)
		}
		go func() { log.Fatal(server.Serve(listener)) }()
	}
	if serve(d.socket); *registry != "" {
		serve(filepath.Join(*registry, name+"-reg.sock"))
	}
	if *attacher {
		log.Fatal(d.runAttacher(context.Background()))
	}
	select {}
}

func (d *driver) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (answer any, err error) {
	d.record(path.Base(info.FullMethod), request.(proto.Message), func() { answer, err = handle(ctx, request) })
	return answer, err
}

func (d *driver) record(method string, request proto.Message, call func()) {
	d.mu.Lock()
	if calls, err := os.OpenFile(filepath.Join(d.pool, "calls"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644); err == nil {
		text, _ := protojson.Marshal(request)
		_, _ = fmt.Fprintln(calls, d.node, method, strings.ReplaceAll(string(text), ", ", ",")) // protojson varies its spaces on purpose
		_ = calls.Close()
	}
	call()
	d.mu.Unlock()
	if hold := filepath.Join(d.pool, "hold-"+method); exists(hold) {
		_ = os.WriteFile(filepath.Join(d.pool, "held"), []byte(method+"\n"), 0o644)
		for exists(hold) {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (d *driver) GetInfo(context.Context, *registrationapi.InfoRequest) (*registrationapi.PluginInfo, error) {
	return &registrationapi.PluginInfo{Type: registrationapi.CSIPlugin, Name: name, Endpoint: d.socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*driver) NotifyRegistrationStatus(context.Context, *registrationapi.RegistrationStatus) (*registrationapi.RegistrationStatusResponse, error) {
	return &registrationapi.RegistrationStatusResponse{}, nil
}

func (*driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: name, VendorVersion: "1.0.0"}, nil
}

func (*driver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (*driver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{
		{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}}},
		{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}}},
	}}, nil
}
