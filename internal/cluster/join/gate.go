package join

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/proa-project/proa/internal/auth"
	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/tunnel"
)

// The routes that a server has for nodes.
const (
	caPath      = "/proa/v1/ca"
	joinPath    = "/proa/v1/join"
	tunnelPath  = "/proa/v1/tunnel"
	networkPath = "/proa/v1/network"
)

const (
	// certificateLife is short, as it bounds what a machine can do once it has been expelled.
	certificateLife = 24 * time.Hour
	// registrationTime is how long a name is held for a machine that has yet to create its Node.
	registrationTime = time.Minute
	maxMessage       = 64 << 10

	memberType     = corev1.SecretType("proa.io/node")
	fingerprintKey = "fingerprint"
)

// application asks for a node's certificate.
type application struct {
	// Request is a certificate request in DER, which shows that the sender has the key. Its common name is the node's.
	Request []byte `json:"request"`
	Token   string `json:"token,omitempty"`
}

// grant answers an application.
type grant struct {
	Certificate []byte           `json:"certificate"`
	Network     network.Settings `json:"network"`
}

// Gate is a server's end of joining.
type Gate struct {
	Client  client.Client
	Keys    *pki.Keys
	Network network.Settings
	Tunnels *tunnel.Hub
	// ServerNames are those at which clients reach the API.
	ServerNames []string
	// Local reports whether a name is that of the server's own node.
	Local func(name string) bool
	Log   *slog.Logger
}

// Mux is where routes are added: those of Handle are given a user, and those of HandleOpen are not.
type Mux interface {
	Handle(path string, h http.Handler)
	HandleOpen(path string, h http.Handler)
}

// Mount adds the gate's routes.
func (g *Gate) Mount(mux Mux) {
	mux.HandleOpen(caPath, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(g.Keys.CA.Certificate.Raw) }))
	mux.HandleOpen(joinPath, admitting(g.answer))
	mux.Handle(servingPath, g.forMembers(g.serveCertificate))
	mux.Handle(tunnelPath, g.forMembers(g.Tunnels.Accept))
	mux.Handle(networkPath+"/", g.forMembers(func(w http.ResponseWriter, r *http.Request, _ string) { serveView(w, r, g.Client) }))
}

// memberKey names the Secret that ties a node's name to its key.
func memberKey(node string) object.Key {
	name := "proa-node-" + node
	if len(name) > validation.DNS1123SubdomainMaxLength {
		name = "proa-node-" + digest([]byte(node))
	}
	return object.Key{Namespace: metav1.NamespaceSystem, Name: name}
}

func holds(member *corev1.Secret, key string) bool {
	return member != nil && member.Type == memberType && string(member.Data[fingerprintKey]) == key
}

// forMembers admits the machine that holds a node's name, for as long as it does.
func (g *Gate) forMembers(serve func(w http.ResponseWriter, r *http.Request, node string)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, _ := request.UserFrom(r.Context())
		ctx, expel := context.WithCancel(r.Context())
		defer expel()
		if node, isNode := auth.NodeName(who); isNode && r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			secrets, record, key := client.Secrets(g.Client), memberKey(node), fingerprint(r.TLS.PeerCertificates[0])
			err := secrets.Watch(ctx, object.Query{Namespace: record.Namespace, Name: record.Name}, func(_, after *corev1.Secret) {
				if !holds(after, key) {
					expel()
				}
			})
			if member, _ := secrets.Find(ctx, record); err == nil && holds(member, key) {
				serve(w, r.WithContext(ctx), node)
				return
			}
		}
		http.Error(w, "this route is for machines that have joined the cluster", http.StatusForbidden)
	})
}

// refusal is an answer that asking again will not change.
type refusal struct{ error }

// admitting serves a route at which strangers apply, in JSON.
func admitting[A, W any](admit func(*http.Request, A) (W, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var a A
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Minute))
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessage)).Decode(&a); err != nil {
			http.Error(w, "read the application: "+err.Error(), http.StatusBadRequest)
			return
		}
		switch welcome, err := admit(r, a); {
		case errors.As(err, &refusal{}):
			http.Error(w, err.Error(), http.StatusForbidden)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			_ = json.NewEncoder(w).Encode(welcome)
		}
	}
}

func (g *Gate) answer(r *http.Request, a application) (*grant, error) {
	certificate, err := g.admit(r.Context(), a)
	if err != nil {
		g.Log.Debug("did not let a machine join", "from", r.RemoteAddr, "error", err)
		return nil, err
	}
	return &grant{Certificate: certificate.Raw, Network: g.Network}, nil
}

func (g *Gate) admit(ctx context.Context, a application) (*x509.Certificate, error) {
	csr, err := x509.ParseCertificateRequest(a.Request)
	if err == nil {
		err = csr.CheckSignature()
	}
	if err != nil {
		return nil, refusal{fmt.Errorf("read the certificate request: %w", err)}
	}
	node, key := csr.Subject.CommonName, digest(csr.RawSubjectPublicKeyInfo)
	if faults := validation.IsDNS1123Subdomain(node); len(faults) > 0 {
		return nil, refusal{fmt.Errorf("%q cannot name a node: %s", node, strings.Join(faults, "; "))}
	}
	member, err := client.Secrets(g.Client).Find(ctx, memberKey(node))
	if err != nil {
		return nil, err
	}
	if !holds(member, key) {
		if err := checkToken(a.Token, g.Keys); err != nil {
			return nil, refusal{err}
		}
		if err := g.claim(ctx, node, key, member); err != nil {
			return nil, err
		}
		g.Log.Info("a machine joined", "node", node)
	}
	return g.Keys.CA.SignFor(pki.Client("system:node:"+node, user.NodesGroup), csr.PublicKey, certificateLife)
}

// claim gives a name to a key. earlier is the record of whoever had it last, if anyone did.
func (g *Gate) claim(ctx context.Context, node, key string, earlier *corev1.Secret) error {
	existing, err := client.Nodes(g.Client).Find(ctx, object.Key{Name: node})
	if err != nil {
		return err
	}
	if existing != nil || g.Local(node) {
		return refusal{fmt.Errorf("the name %s belongs to another machine; choose one with --node-name, or if that machine is gone run `kubectl delete node %[1]s`", node)}
	}
	busy := refusal{fmt.Errorf("another machine has just joined as %s; choose a name with --node-name, or try again in a minute", node)}
	secrets, record := client.Secrets(g.Client), memberKey(node)
	if earlier != nil {
		if earlier.Type != memberType {
			return refusal{fmt.Errorf("the Secret %s is in the way of the name %s; choose another with --node-name", record, node)}
		}
		if time.Since(earlier.CreationTimestamp.Time) < registrationTime {
			return busy
		}
		if err := secrets.Delete(ctx, earlier, metav1.DeleteOptions{}); err != nil {
			return err
		}
	}
	_, err = secrets.Create(ctx, &corev1.Secret{
		Namespace: record.Namespace, Name: record.Name,
		Type: memberType, Data: map[string][]byte{fingerprintKey: []byte(key)},
	})
	if apierrors.IsAlreadyExists(err) {
		return busy
	}
	return err
}
