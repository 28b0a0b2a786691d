// Command cloud is a cloud controller manager for the fake cloud of k8s.io/cloud-provider. In the
// folder CLOUD_DIR, "routes" lists the routes, and a file "gone" says that silent nodes' machines are.
package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/fake"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	"k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"
)

func main() {
	settings, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Fatal(err)
	}
	os.Exit(cli.Run(app.NewCloudControllerManagerCommand(settings, newCloud, app.DefaultInitFuncConstructors, names.CCMControllerAliases(), flag.NamedFlagSets{}, wait.NeverStop)))
}

func newCloud(*config.CompletedConfig) cloudprovider.Interface {
	cloud := &fake.Cloud{EnableInstancesV2: true, ExistsByProviderID: true, ExternalIP: net.ParseIP("192.0.2.80"), RouteMap: map[string]*fake.Route{}}
	cloud.OverrideInstanceMetadata = func(_ context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
		addresses := []corev1.NodeAddress{node.Status.Addresses[0], {Type: corev1.NodeExternalIP, Address: "192.0.2.1"}}
		return &cloudprovider.InstanceMetadata{ProviderID: "fake://" + node.Name, Zone: "north-1", Region: "north", NodeAddresses: addresses}, nil
	}
	dir := os.Getenv("CLOUD_DIR")
	go wait.Forever(func() {
		var routes []byte
		cloud.Lock.Lock()
		for _, r := range cloud.RouteMap {
			routes = fmt.Appendln(routes, r.Route.TargetNode, r.Route.DestinationCIDR)
		}
		cloud.Lock.Unlock()
		_, absent := os.Stat(filepath.Join(dir, "gone"))
		cloud.ExistsByProviderID = absent != nil
		_ = os.WriteFile(filepath.Join(dir, "routes"), routes, 0o644)
	}, 200*time.Millisecond)
	return cloud
}
