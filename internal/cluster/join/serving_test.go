package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/object"
)

// certifier is a gate that is reached without a network, which a fake clock cannot wait for.
type certifier struct {
	client.Client
	keys   *pki.Keys
	caller *x509.Certificate
	down   bool
}

func (*certifier) List(context.Context, client.Resource, object.Query) ([]object.Object, error) {
	addresses := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.7"}}
	return []object.Object{&corev1.Node{Name: "a", Status: corev1.NodeStatus{Addresses: addresses}}}, nil
}

func (c *certifier) RoundTrip(r *http.Request) (*http.Response, error) {
	if c.down {
		return nil, errors.New("the server is down")
	}
	r, w := r.Clone(r.Context()), httptest.NewRecorder()
	r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{c.caller}}
	(&Gate{Client: c, Keys: c.keys}).serveCertificate(w, r, "a")
	return w.Result(), nil
}

func TestAJoinedNodesServingCertificateIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, err := pki.NewKeys()
		if err != nil {
			t.Fatal(err)
		}
		node, err := keys.CA.Issue(pki.Client("system:node:a"))
		if err != nil {
			t.Fatal(err)
		}
		server, transport := &certifier{keys: keys, caller: node.Certificate}, &http.Transport{}
		transport.RegisterProtocol("direct", server)
		source := (&Member{credentials: &credentials{
			identity: &identity{keys.CA.Certificate, node.Key}, server: &url.URL{Scheme: "direct", Host: "server"},
			transport: transport, renewAt: time.Now().Add(pki.Life),
		}}).Serving()

		var last *x509.Certificate
		for _, step := range []struct {
			when          string
			pause         time.Duration
			down, renewed bool
		}{
			{"at first", 0, false, true},
			{"early in its life", certificateLife / 3, false, false},
			{"late in its life, with the server down", certificateLife / 3, true, false},
			{"once the server is back", 0, false, true},
			{"after a sleep past its end", 2 * certificateLife, false, true},
		} {
			time.Sleep(step.pause)
			server.down = step.down
			certificate, err := source(t.Context())
			if err != nil {
				t.Fatalf("%s: %v", step.when, err)
			}
			if certificate.Leaf.Equal(last) == step.renewed {
				t.Errorf("%s: renewed is not %t", step.when, step.renewed)
			}
			last = certificate.Leaf
			if _, err := last.Verify(x509.VerifyOptions{Roots: keys.CA.Pool(), DNSName: "192.0.2.7"}); err != nil || !node.Key.PublicKey.Equal(last.PublicKey) {
				t.Errorf("%s: it is not good for the node's address and key: %v", step.when, err)
			}
		}
	})
}
