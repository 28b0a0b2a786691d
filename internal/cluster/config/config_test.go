package config_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/state"
	"github.com/proa-project/proa/internal/network"
)

func parse(t *testing.T, dir, file string, arguments ...string) (*config.Config, error) {
	t.Helper()
	path := filepath.Join(dir, "proa.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	set := pflag.NewFlagSet("up", pflag.ContinueOnError)
	flags := config.ServerFlags(set)
	if err := set.Parse(append(arguments, "--config", path)); err != nil {
		t.Fatal(err)
	}
	return flags.Config()
}

func TestFlagsOverrideTheFileWhosePathsStartFromIt(t *testing.T) {
	dir := t.TempDir()
	c, err := parse(t, dir, "\ufeffdataDir: data\r\nnode: {name: file, maxPods: 7}\r\nregistries: {hosts: {r.example: {caFile: ca.pem}}}\r\n",
		"--node-name", "flag", "--pod-range", "10.1.0.0/16")
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(c.Node.Name, c.Node.MaxPods, c.Listen, c.Network.Ranges, c.Kubeconfig, c.Registries.Hosts["r.example"].CAFile)
	want := fmt.Sprintln("flag 7 :6443 {[10.1.0.0/16] [10.96.0.0/12]}", filepath.Join(dir, "data", "admin.conf"), filepath.Join(dir, "ca.pem"))
	if got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestPodsAreGivenOnlyANameServerThatExists(t *testing.T) {
	for file, want := range map[string]string{
		"network: {forwarders: [192.0.2.1, '[2001:db8::1]:5353']}": "[10.96.0.10] [192.0.2.1:53 [2001:db8::1]:5353]",
		"network: {noDNS: true}":                                   "[] []",
		"network: {noDNS: true, nameServers: [10.96.0.53]}":        "[10.96.0.53] []",
	} {
		c, err := parse(t, t.TempDir(), file)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(c.Network.PodNameServers(), c.Network.Forwarders); got != want {
			t.Errorf("%s: got %s, want %s", file, got, want)
		}
	}
}

func TestAWrongSettingIsRefusedByName(t *testing.T) {
	for file, want := range map[string]string{
		"dataFolder: x":                                        `unknown field "dataFolder"`,
		"node: {maxPods: 0}":                                   "node.maxPods",
		"node: {name: A_b}":                                    "node.name",
		"node: {taints: [{key: a, effect: Never}]}":            "node.taints[0]: its effect must be",
		"node: {labels: {node-role.kubernetes.io/master: ''}}": "may not give itself this label",
		"network: {ranges: {pods: [10.96.0.0/16]}}":            "overlaps",
		"network: {domain: Not_a.domain}":                      "network.domain",
		"network: {forwarders: [dns.example]}":                 `"dns.example" is not a name server's address`,
		"network: {stubDomains: {corp.example: []}}":           "network.stubDomains.corp.example",
		"network: {noProxy: sometimes}":                        "noProxy",
		"network: {noDNS: true, forwarders: [192.0.2.1]}":      "network.noDNS",
		"registries: {mirror: mirror.example}":                 "starts with https://",
	} {
		if _, err := parse(t, t.TempDir(), file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}

func TestAServerWithASettingOfItsOwnInheritsTheRest(t *testing.T) {
	c, err := parse(t, t.TempDir(), "node: {name: b, externalCloud: true}\ncertificateNames: [b.example]\nnetwork: {forwarders: [192.0.2.53]}")
	if err != nil {
		t.Fatal(err)
	}
	ranges := network.Ranges{Pods: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}, Services: []netip.Prefix{netip.MustParsePrefix("10.2.0.0/16")}}
	c.Inherit(state.Common{
		Network:     network.Settings{Ranges: ranges, Domain: "example.internal", NoIngress: true},
		TokenIssuer: "https://issuer.example", CertificateNames: []string{"a.example"},
	})
	n := c.Network
	got := fmt.Sprintln(n.Ranges, n.Domain, n.NoIngress, c.TokenIssuer, n.Forwarders, n.NoLoadBalancer, c.CertificateNames)
	if want := "{[10.1.0.0/16] [10.2.0.0/16]} example.internal true https://issuer.example [192.0.2.53:53] true [b.example]\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}
