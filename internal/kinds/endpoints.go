package kinds

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"
)

func endpoints() *Kind {
	return Def[*corev1.Endpoints]{
		Version: corev1.SchemeGroupVersion, Plural: "endpoints", Short: []string{"ep"}, Namespaced: true,
		CreateOnUpdate: true,
		Deprecation:    "v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice",
		Default: func(e *corev1.Endpoints) {
			for _, subset := range e.Subsets {
				for i := range subset.Ports {
					orValue(&subset.Ports[i].Protocol, corev1.ProtocolTCP)
				}
			}
		},
		Validate: func(c Check, e, _ *corev1.Endpoints) {
			for i := range e.Subsets {
				checkEndpointSubset(c.At("subsets").Index(i), &e.Subsets[i])
			}
		},
		Table: Table[*corev1.Endpoints]{Columns: []Column[*corev1.Endpoints]{
			textColumn("Endpoints", "The first few ready addresses.", summarizeEndpoints),
		}},
	}.Build()
}

func checkEndpointSubset(c Check, s *corev1.EndpointSubset) {
	if len(s.Addresses) == 0 && len(s.NotReadyAddresses) == 0 {
		c.Required("must specify `addresses` or `notReadyAddresses`")
	}
	checkSubsetAddresses(c.At("addresses"), s.Addresses)
	checkSubsetAddresses(c.At("notReadyAddresses"), s.NotReadyAddresses)
	for i, port := range s.Ports {
		c := c.At("ports").Index(i)
		if port.Name != "" {
			c.At("name").DNSLabel(port.Name)
		} else if len(s.Ports) > 1 {
			c.At("name").Required("")
		}
		c.At("port").Port(port.Port)
		checkPortProtocol(c.At("protocol"), port.Protocol)
		if port.AppProtocol != nil {
			c.At("appProtocol").LabelKey(*port.AppProtocol)
		}
	}
}

func checkSubsetAddresses(c Check, addresses []corev1.EndpointAddress) {
	for i, a := range addresses {
		c := c.Index(i)
		c.At("ip").IP(a.IP)
		c.At("ip").WarnIP(a.IP)
		if a.Hostname != "" {
			c.At("hostname").DNSLabel(a.Hostname)
		}
		if a.NodeName != nil {
			c.At("nodeName").DNSSubdomain(*a.NodeName)
		}
		checkEndpointIP(c.At("ip"), a.IP)
	}
}

func checkPortProtocol(c Check, p corev1.Protocol) {
	requiredOneOf(c, p, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
}

// checkEndpointIP refuses the addresses that would let a Service reach into the node that proxies it.
func checkEndpointIP(c Check, value string) {
	switch ip := netutils.ParseIPSloppy(value); {
	case ip == nil:
		c.Invalid(value, "must be a valid IP address")
	case ip.IsUnspecified():
		c.Invalidf(value, "may not be unspecified (%v)", value)
	case ip.IsLoopback():
		c.Invalid(value, "may not be in the loopback range (127.0.0.0/8, ::1/128)")
	case ip.IsLinkLocalUnicast():
		c.Invalid(value, "may not be in the link-local range (169.254.0.0/16, fe80::/10)")
	case ip.IsLinkLocalMulticast():
		c.Invalid(value, "may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)")
	}
}

func summarizeEndpoints(e *corev1.Endpoints) string {
	const most = 3
	if len(e.Subsets) == 0 {
		return "<none>"
	}
	var shown []string
	total := 0
	for _, s := range e.Subsets {
		for i := range max(len(s.Ports), 1) {
			total += len(s.Addresses)
			for _, a := range s.Addresses[:min(len(s.Addresses), most-len(shown))] {
				if len(s.Ports) == 0 {
					shown = append(shown, a.IP)
				} else {
					shown = append(shown, net.JoinHostPort(a.IP, strconv.Itoa(int(s.Ports[i].Port))))
				}
			}
		}
	}
	if total > most {
		return fmt.Sprintf("%s + %d more...", strings.Join(shown, ","), total-most)
	}
	return strings.Join(shown, ",")
}
