package volume

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/object"
)

// credential is a token, or a key with its certificates, that is renewed before it expires.
type credential struct {
	secret, chain      string
	refreshAt, expires time.Time
	// request names the PodCertificateRequest that awaits its signer, for requestKey.
	request, requestKey string
}

func (c *credential) renewToken(ctx context.Context, api client.Client, pod *corev1.Pod, spec *corev1.ServiceAccountTokenProjection) error {
	now := time.Now()
	if now.Before(c.refreshAt) {
		return nil
	}
	token, err := source.Token(ctx, api, pod, spec.Audience, spec.ExpirationSeconds)
	if err != nil {
		return fmt.Errorf("failed to fetch token: %w", err)
	}
	// The life is counted on this machine's clock, which may not be the server's.
	life := time.Duration(ptr.Deref(token.Spec.ExpirationSeconds, 3600)) * time.Second
	if granted := token.Status.ExpirationTimestamp.Sub(now); granted > time.Minute {
		life = min(life, granted)
	}
	c.secret, c.expires, c.refreshAt = token.Status.Token, now.Add(life), now.Add(min(life*4/5, 24*time.Hour))
	return nil
}

func (c *credential) renewCertificate(ctx context.Context, sources *source.Follower, node *corev1.Node, pod *corev1.Pod, spec *corev1.PodCertificateProjection) error {
	if time.Now().Before(c.refreshAt) {
		return nil
	}
	if c.request == "" {
		if err := c.requestCertificate(ctx, sources.Client(), node, pod, spec); err != nil {
			return fmt.Errorf("request a pod certificate: %w", err)
		}
	}
	key := object.Key{Namespace: pod.Namespace, Name: c.request}
	forget := func() {
		sources.Forget(client.PodCertificateRequests(nil).Resource, key)
		c.request, c.requestKey = "", ""
	}
	request, err := source.Get(ctx, sources, client.PodCertificateRequests, key)
	if apierrors.IsNotFound(err) {
		forget()
	}
	if err != nil {
		return err
	}
	for _, condition := range request.Status.Conditions {
		switch status := &request.Status; condition.Type {
		case certificatesv1.PodCertificateRequestConditionTypeDenied, certificatesv1.PodCertificateRequestConditionTypeFailed:
			return fmt.Errorf("PodCertificateRequest %q was %s: reason=%q message=%q", key, strings.ToLower(condition.Type), condition.Reason, condition.Message)
		case certificatesv1.PodCertificateRequestConditionTypeIssued:
			c.secret, c.chain = c.requestKey, status.CertificateChain
			c.refreshAt = ptr.Deref(status.BeginRefreshAt, metav1.Time{}).Time
			c.expires = ptr.Deref(status.NotAfter, metav1.Time{}).Time
			if soonest := time.Now().Add(time.Minute); c.refreshAt.Before(soonest) {
				c.refreshAt = soonest // a signer must not be able to make the node spin
			}
			forget()
			return nil
		}
	}
	return fmt.Errorf("credential bundle is not issued yet: PodCertificateRequest %q awaits the signer %s", key, spec.SignerName)
}

func (c *credential) requestCertificate(ctx context.Context, api client.Client, node *corev1.Node, pod *corev1.Pod, spec *corev1.PodCertificateProjection) error {
	account, err := client.ServiceAccounts(api).Get(ctx, object.Key{Namespace: pod.Namespace, Name: pod.Spec.ServiceAccountName})
	if err != nil {
		return err
	}
	key, err := generateKey(spec.KeyType)
	if err != nil {
		return err
	}
	proof, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return err
	}
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	spec = spec.DeepCopy()
	request, err := client.PodCertificateRequests(api).Create(ctx, &certificatesv1.PodCertificateRequest{
		Namespace: pod.Namespace, GenerateName: "req-",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
		Spec: certificatesv1.PodCertificateRequestSpec{
			SignerName: spec.SignerName, PodName: pod.Name, PodUID: pod.UID,
			ServiceAccountName: account.Name, ServiceAccountUID: account.UID,
			NodeName: types.NodeName(node.Name), NodeUID: node.UID,
			MaxExpirationSeconds: spec.MaxExpirationSeconds, StubPKCS10Request: proof, UnverifiedUserAnnotations: spec.UserAnnotations,
		},
	})
	if err != nil {
		return err
	}
	c.request, c.requestKey = request.Name, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
	return nil
}

func generateKey(kind string) (crypto.Signer, error) {
	switch kind {
	case "RSA3072":
		return rsa.GenerateKey(rand.Reader, 3072)
	case "RSA4096":
		return rsa.GenerateKey(rand.Reader, 4096)
	case "ECDSAP256":
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case "ECDSAP384":
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case "ECDSAP521":
		return ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	case "ED25519":
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return key, err
	}
	return nil, fmt.Errorf("unknown key type %q", kind)
}

// trustAnchors returns the certificates of the selected bundles, each once, in an order that does
// not depend on theirs.
func trustAnchors(ctx context.Context, sources *source.Follower, spec *corev1.ClusterTrustBundleProjection) (string, error) {
	optional := ptr.Deref(spec.Optional, false)
	var bundles []*certificatesv1.ClusterTrustBundle
	if spec.Name != nil {
		bundle, err := source.Get(ctx, sources, client.ClusterTrustBundles, object.Key{Name: *spec.Name})
		if err != nil {
			return "", source.Missing(err, "ClusterTrustBundle", *spec.Name, optional)
		}
		bundles = append(bundles, bundle)
	} else {
		selector, err := metav1.LabelSelectorAsSelector(spec.LabelSelector)
		if err != nil {
			return "", err
		}
		if bundles, err = source.List(ctx, sources, client.ClusterTrustBundles, object.Query{Labels: selector}); err != nil {
			return "", err
		}
		bundles = slices.DeleteFunc(bundles, func(b *certificatesv1.ClusterTrustBundle) bool {
			return b.Spec.SignerName != ptr.Deref(spec.SignerName, "")
		})
		if len(bundles) == 0 && !optional {
			return "", errors.New("combination of signerName and labelSelector matched zero ClusterTrustBundles")
		}
	}
	anchors := map[string]bool{}
	for _, bundle := range bundles {
		for block, rest := pem.Decode([]byte(bundle.Spec.TrustBundle)); block != nil; block, rest = pem.Decode(rest) {
			anchors[string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes}))] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(anchors)), ""), nil
}
