package translate

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// What resolvers accept.
const (
	mostServers     = 3
	mostSearches    = 32
	mostSearchBytes = 2048
)

// ParseResolvConf reads a resolv.conf. As in the C library, the last search line wins.
func ParseResolvConf(text string) *runtimeapi.DNSConfig {
	config := &runtimeapi.DNSConfig{}
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			config.Servers = append(config.Servers, words[1])
		case "search":
			config.Searches = nil
			for _, domain := range words[1:] {
				if domain != "." {
					config.Searches = append(config.Searches, strings.TrimSuffix(domain, "."))
				}
			}
		case "options":
			for _, option := range words[1:] {
				config.Options = withOption(config.Options, option)
			}
		}
	}
	return config
}

// withOption adds an option such as ndots:2, in place of any other of its name.
func withOption(options []string, option string) []string {
	name, _, _ := strings.Cut(option, ":")
	options = slices.DeleteFunc(options, func(o string) bool { return o == name || strings.HasPrefix(o, name+":") })
	return append(options, option)
}

// DNS returns a pod's resolv.conf, and a warning for each limit that it was cut to.
func DNS(pod *corev1.Pod, machine *runtimeapi.DNSConfig, clusterServers []string, clusterDomain string) (*runtimeapi.DNSConfig, []string) {
	config := &runtimeapi.DNSConfig{}
	policy := pod.Spec.DNSPolicy
	switch inCluster := policy == corev1.DNSClusterFirstWithHostNet || policy == corev1.DNSClusterFirst && !pod.Spec.HostNetwork; {
	case inCluster && len(clusterServers) > 0:
		config.Servers, config.Options = slices.Clone(clusterServers), []string{"ndots:5"}
		config.Searches = append([]string{pod.Namespace + ".svc." + clusterDomain, "svc." + clusterDomain, clusterDomain}, machine.Searches...)
	case policy != corev1.DNSNone:
		config.Servers, config.Searches, config.Options = slices.Clone(machine.Servers), slices.Clone(machine.Searches), slices.Clone(machine.Options)
	}
	if own := pod.Spec.DNSConfig; own != nil {
		config.Servers, config.Searches = append(config.Servers, own.Nameservers...), append(config.Searches, own.Searches...)
		for _, option := range own.Options {
			if option.Value != nil && *option.Value != "" {
				option.Name += ":" + *option.Value
			}
			config.Options = withOption(config.Options, option.Name)
		}
	}
	config.Servers, config.Searches = distinct(config.Servers), distinct(config.Searches)

	var warnings []string
	if len(config.Servers) > mostServers {
		config.Servers = config.Servers[:mostServers]
		warnings = append(warnings, fmt.Sprintf("Nameserver limits were exceeded, some nameservers have been omitted, the applied nameserver line is: %s",
			strings.Join(config.Servers, " ")))
	}
	asked := len(config.Searches)
	for len(config.Searches) > mostSearches || len(strings.Join(config.Searches, " ")) > mostSearchBytes {
		config.Searches = config.Searches[:len(config.Searches)-1]
	}
	if len(config.Searches) < asked {
		warnings = append(warnings, fmt.Sprintf("Search Line limits were exceeded, some search paths have been omitted, the applied search line is: %s",
			strings.Join(config.Searches, " ")))
	}
	return config, warnings
}

func distinct(all []string) []string {
	var kept []string
	for _, s := range all {
		if !slices.Contains(kept, s) {
			kept = append(kept, s)
		}
	}
	return kept
}
