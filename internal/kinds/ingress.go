package kinds

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"
)

type ingress = networkingv1.Ingress

const ingressClassAnnotation = "kubernetes.io/ingress.class"

func ingresses() *Kind {
	return Def[*ingress]{
		Version: networkingv1.SchemeGroupVersion, Plural: "ingresses", Short: []string{"ing"}, Namespaced: true,
		Generation: specChanged[*ingress],
		Validate:   checkIngress,
		Status:     &Sub[*ingress]{Validate: checkIngressStatus},
		Table: Table[*ingress]{Columns: []Column[*ingress]{
			textColumn("Class", "The IngressClass that serves it.", func(i *ingress) string { return ptr.Deref(i.Spec.IngressClassName, "<none>") }),
			textColumn("Hosts", "The host names that it matches.", func(i *ingress) string {
				hosts := mapped(i.Spec.Rules, func(r networkingv1.IngressRule) string { return r.Host })
				return cmp.Or(firstFew(slices.DeleteFunc(hosts, func(host string) bool { return host == "" })), "*")
			}),
			textColumn("Address", "Where it is reached.", ingressAddresses),
			textColumn("Ports", "The ports that it is reached on.", func(i *ingress) string {
				if len(i.Spec.TLS) > 0 {
					return "80, 443"
				}
				return "80"
			}),
		}},
	}.Build()
}

func ingressAddresses(i *ingress) string {
	var addresses []string
	for _, point := range i.Status.LoadBalancer.Ingress {
		if address := cmp.Or(point.IP, point.Hostname); address != "" {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return strings.Join(slices.Compact(addresses), ",")
}

func checkIngress(root Check, in, old *ingress) {
	c, s := root.At("spec"), &in.Spec
	if len(s.Rules) == 0 && s.DefaultBackend == nil {
		c.Invalid(s.Rules, "either `defaultBackend` or `rules` must be specified")
	}
	if s.DefaultBackend != nil {
		checkIngressBackend(c.At("defaultBackend"), s.DefaultBackend)
	}
	for i := range s.Rules {
		checkIngressRule(c.At("rules").Index(i), &s.Rules[i])
	}
	for i, tls := range s.TLS {
		c := c.At("tls").Index(i)
		for j, host := range tls.Hosts {
			checkIngressHost(c.At("hosts").Index(j), host)
		}
		if tls.SecretName != "" {
			c.At("secretName").DNSSubdomain(tls.SecretName)
		}
	}
	if s.IngressClassName != nil {
		c.At("ingressClassName").DNSSubdomain(*s.IngressClassName)
	}
	switch class, annotated := in.Annotations[ingressClassAnnotation]; {
	case old != nil || !annotated:
	case s.IngressClassName == nil:
		root.Warn("annotation %q is deprecated, please use 'spec.ingressClassName' instead", ingressClassAnnotation)
	case class != *s.IngressClassName:
		root.At("annotations", ingressClassAnnotation).Invalid(class, "must match `ingressClassName` when both are specified")
	}
}

func checkIngressHost(c Check, host string) {
	if strings.Contains(host, "*") {
		c.Problems(host, validation.IsWildcardDNS1123Subdomain(host))
	} else {
		c.DNSSubdomain(host)
	}
}

func checkNotAnIP(c Check, host string) {
	if netutils.ParseIPSloppy(host) != nil {
		c.Invalid(host, "must be a DNS name, not an IP address")
	}
}

func checkIngressRule(c Check, r *networkingv1.IngressRule) {
	if r.Host != "" {
		checkNotAnIP(c.At("host"), r.Host)
		checkIngressHost(c.At("host"), r.Host)
	}
	if r.HTTP == nil {
		return
	}
	c = c.At("http", "paths")
	if len(r.HTTP.Paths) == 0 {
		c.Required("")
	}
	for i := range r.HTTP.Paths {
		checkIngressPath(c.Index(i), &r.HTTP.Paths[i])
	}
}

func checkIngressPath(c Check, p *networkingv1.HTTPIngressPath) {
	if p.PathType == nil {
		c.At("pathType").Required("pathType must be specified")
		return
	}
	path, free := c.At("path"), *p.PathType == networkingv1.PathTypeImplementationSpecific
	known := oneOf(c.At("pathType"), *p.PathType,
		networkingv1.PathTypeExact, networkingv1.PathTypeImplementationSpecific, networkingv1.PathTypePrefix)
	if known && !strings.HasPrefix(p.Path, "/") && (p.Path != "" || !free) {
		path.Invalid(p.Path, "must be an absolute path")
	}
	if known && !free {
		for _, part := range []string{"//", "/./", "/../", "%2f", "%2F"} {
			if strings.Contains(p.Path, part) {
				path.Invalidf(p.Path, "must not contain '%s'", part)
			}
		}
		for _, end := range []string{"/..", "/."} {
			if strings.HasSuffix(p.Path, end) {
				path.Invalidf(p.Path, "cannot end with '%s'", end)
			}
		}
	}
	checkIngressBackend(c.At("backend"), &p.Backend)
}

func checkIngressBackend(c Check, b *networkingv1.IngressBackend) {
	switch s := b.Service; {
	case b.Resource != nil && s != nil:
		c.Invalid("", "cannot set both resource and service backends")
	case b.Resource != nil:
		checkIngressReference(c.At("resource"), b.Resource)
	case s == nil:
		c.Invalid("", "resource or service backend is required")
	default:
		if c := c.At("service", "name"); c.NotEmpty(s.Name) {
			c.DNSLabel(s.Name)
		}
		switch {
		case s.Port.Name != "" && s.Port.Number != 0:
			c.Invalid("", "cannot set both port name & port number")
		case s.Port.Name != "":
			c.At("service", "port", "name").PortName(s.Port.Name)
		case s.Port.Number != 0:
			c.At("service", "port", "number").Port(s.Port.Number)
		default:
			c.Required("port name or number is required")
		}
	}
}

func checkIngressReference(c Check, r *corev1.TypedLocalObjectReference) {
	if r.APIGroup != nil {
		c.At("apiGroup").DNSSubdomain(*r.APIGroup)
	}
	c.At("kind").requiredPathSegment(r.Kind)
	c.At("name").requiredPathSegment(r.Name)
}

func checkIngressStatus(c Check, in, _ *ingress) {
	for i, point := range in.Status.LoadBalancer.Ingress {
		c := c.At("status", "loadBalancer", "ingress").Index(i)
		if point.IP != "" {
			c.At("ip").IP(point.IP)
			c.WarnIP(point.IP)
		}
		if point.Hostname != "" {
			c.At("hostname").DNSSubdomain(point.Hostname)
			checkNotAnIP(c.At("hostname"), point.Hostname)
		}
	}
}
