package kinds

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

type endpointSlice = discoveryv1.EndpointSlice

func endpointSlices() *Kind {
	return Def[*endpointSlice]{
		Version: discoveryv1.SchemeGroupVersion, Plural: "endpointslices", Namespaced: true,
		Default: func(s *endpointSlice) {
			for i := range s.Ports {
				orDefault(&s.Ports[i].Name, "")
				orDefault(&s.Ports[i].Protocol, corev1.ProtocolTCP)
			}
		},
		Prepare: func(s, _ *endpointSlice) {
			for i := range s.Endpoints {
				s.Endpoints[i].DeprecatedTopology = nil
			}
		},
		Generation: func(s, old *endpointSlice) bool {
			content := func(s *endpointSlice) *endpointSlice {
				return &endpointSlice{AddressType: s.AddressType, Endpoints: s.Endpoints, Ports: s.Ports}
			}
			return !maps.Equal(s.Labels, old.Labels) || !same(content(s), content(old))
		},
		Validate: checkEndpointSlice,
		Table: Table[*endpointSlice]{Columns: []Column[*endpointSlice]{
			textColumn("AddressType", "The family of the addresses.", func(s *endpointSlice) discoveryv1.AddressType { return s.AddressType }),
			textColumn("Ports", "The ports of each endpoint.", func(s *endpointSlice) string {
				return cmp.Or(firstFew(mapped(s.Ports, slicePortText)), "<unset>")
			}),
			textColumn("Endpoints", "The addresses of the endpoints.", func(s *endpointSlice) string {
				var addresses []string
				for i := range s.Endpoints {
					addresses = append(addresses, s.Endpoints[i].Addresses...)
				}
				return cmp.Or(firstFew(addresses), "<unset>")
			}),
		}},
	}.Build()
}

func slicePortText(p discoveryv1.EndpointPort) string {
	if p.Port != nil {
		return strconv.Itoa(int(*p.Port))
	}
	return ptr.Deref(p.Name, "*")
}

func checkEndpointSlice(c Check, s, old *endpointSlice) {
	requiredOneOf(c.At("addressType"), s.AddressType, discoveryv1.AddressTypeFQDN, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6)
	if old != nil {
		c.At("addressType").immutable(s.AddressType, old.AddressType)
	}
	if old == nil && s.AddressType == discoveryv1.AddressTypeFQDN {
		c.Warn("spec.addressType: FQDN endpoints are deprecated")
	}
	if (old == nil || !c.sameGeneration && !same(s.Endpoints, old.Endpoints)) && c.At("endpoints").MaxItems(len(s.Endpoints), 1000) {
		for i := range s.Endpoints {
			checkSliceEndpoint(c.At("endpoints").Index(i), &s.Endpoints[i], s.AddressType)
		}
	}
	if c.At("ports").MaxItems(len(s.Ports), 20000) {
		checkSlicePorts(c.At("ports"), s.Ports)
	}
}

func checkSliceEndpoint(c Check, e *discoveryv1.Endpoint, addressType discoveryv1.AddressType) {
	if len(e.Addresses) == 0 {
		c.At("addresses").Required("")
	}
	c.At("addresses").MaxItems(len(e.Addresses), 100)
	for i, address := range e.Addresses {
		checkSliceAddress(c.At("addresses"), i, address, addressType)
	}
	if e.NodeName != nil {
		c.At("nodeName").DNSSubdomain(*e.NodeName)
	}
	if e.Hostname != nil {
		c.At("hostname").DNSLabel(*e.Hostname)
	}
	if e.Hints == nil {
		return
	}
	zones := mapped(e.Hints.ForZones, func(z discoveryv1.ForZone) string { return z.Name })
	if checkSliceHints(c.At("hints", "forZones"), zones, Check.LabelValue) {
		nodes := mapped(e.Hints.ForNodes, func(n discoveryv1.ForNode) string { return n.Name })
		checkSliceHints(c.At("hints", "forNodes"), nodes, Check.DNSSubdomain)
	}
}

func checkSliceAddress(list Check, i int, address string, addressType discoveryv1.AddressType) {
	c := list.Index(i)
	switch addressType {
	case discoveryv1.AddressTypeFQDN:
		c.Add(validation.IsFullyQualifiedDomainName(c.Path(), address)...)
	case discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6:
		before := c.Errors()
		if addressType == discoveryv1.AddressTypeIPv4 {
			c.IP(address)
		} else {
			c.Add(validation.IsValidIP(c.Path(), address)...)
		}
		if c.Errors() > before {
			return
		}
		if strings.Contains(address, ":") != (addressType == discoveryv1.AddressTypeIPv6) {
			list.Invalidf(address, "must be an %s address", addressType)
		}
		checkEndpointIP(c, address)
	}
}

// checkSliceHints reports whether the list is short enough.
func checkSliceHints(c Check, names []string, valid func(Check, string)) bool {
	if !c.MaxItems(len(names), 8) {
		return false
	}
	var hinted seen[string]
	for i, name := range names {
		c := c.Index(i).At("name")
		if hinted.again(name) {
			c.Duplicate(name)
		}
		valid(c, name)
	}
	return true
}

func checkSlicePorts(c Check, ports []discoveryv1.EndpointPort) {
	var names seen[string]
	for i, p := range ports {
		c := c.Index(i)
		if *p.Name != "" {
			c.At("name").DNSLabel(*p.Name)
		}
		if names.again(*p.Name) {
			c.At("name").Duplicate(*p.Name)
		}
		oneOf(c.At("protocol"), *p.Protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
		if p.AppProtocol != nil {
			c.At("appProtocol").LabelKey(*p.AppProtocol)
		}
	}
}
