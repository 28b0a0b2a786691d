package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/object"
)

const servingPath = "/proa/v1/serving"

// serveCertificate certifies a member's key for its node's addresses. The CA is the one that clients
// trust for the API, so the certificate has no names, and no address at which they could mean another.
func (g *Gate) serveCertificate(w http.ResponseWriter, r *http.Request, name string) {
	nodes, err := client.Nodes(g.Client).List(r.Context(), object.Query{})
	claimed := map[bool][]string{} // by whether the node is the member's
	for _, node := range nodes {
		for _, address := range node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP {
				claimed[node.Name == name] = append(claimed[node.Name == name], address.Address)
			}
		}
	}
	own := slices.DeleteFunc(claimed[true], func(text string) bool {
		address, err := netip.ParseAddr(text)
		same := func(other string) bool { parsed, _ := netip.ParseAddr(other); return parsed == address }
		return err != nil || address.Is4In6() || !address.IsGlobalUnicast() || slices.ContainsFunc(slices.Concat(claimed[false], g.ServerNames), same) ||
			slices.ContainsFunc(g.Network.Ranges.Services, func(p netip.Prefix) bool { return p.Contains(address) })
	})
	var certificate *x509.Certificate
	if err == nil {
		certificate, err = g.Keys.CA.SignFor(pki.Server("system:node:"+name, own...), r.TLS.PeerCertificates[0].PublicKey, certificateLife)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = w.Write(certificate.Raw)
}

// CA returns the cluster's.
func (m *Member) CA() *x509.Certificate { return m.credentials.ca }

// Serving returns a source of a certificate for the node's API, which asks the server for the first
// when it is needed, and for another whenever the last is half through its life.
func (m *Member) Serving() func(context.Context) (*tls.Certificate, error) {
	c := m.credentials
	var mu sync.Mutex
	var current *tls.Certificate
	return func(ctx context.Context) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if current != nil && time.Until(current.Leaf.NotAfter) > certificateLife/2 {
			return current, nil
		}
		der, err := call(ctx, c, http.MethodPost, c.server.JoinPath(servingPath), nil)
		var leaf *x509.Certificate
		if err == nil {
			leaf, err = x509.ParseCertificate(der)
		}
		switch {
		case err == nil && len(leaf.IPAddresses) == 0:
			return nil, fmt.Errorf("the cluster certifies no address of node %s: each is missing from its status, or is another's too", c.node)
		case err == nil:
			current = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: c.key, Leaf: leaf}
		case current == nil:
			return nil, err
		}
		return current, nil
	}
}
