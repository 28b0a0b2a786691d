package proatest

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/manifest"
)

const loopback = "127.0.0.1"

// WebhookServer is where a cluster calls its webhooks. The fields are those of controller-runtime's
// webhook.Options.
type WebhookServer struct {
	Host string
	// Port was free when the cluster started.
	Port int
	// CertDir holds tls.crt and tls.key, which are good for Host and signed by the cluster's CA.
	CertDir string

	caBundle string
}

// Address is the host and port together.
func (w *WebhookServer) Address() string { return net.JoinHostPort(w.Host, strconv.Itoa(w.Port)) }

func (w *WebhookServer) prepare(ca *pki.Pair) error {
	serving, err := ca.Issue(pki.Server("webhook", loopback, "localhost"))
	if err != nil {
		return err
	}
	probe, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
	if err != nil {
		return err
	}
	w.Host, w.Port = loopback, probe.Addr().(*net.TCPAddr).Port
	w.caBundle = base64.StdEncoding.EncodeToString(ca.CertificatePEM())
	if err := probe.Close(); err != nil {
		return err
	}
	if w.CertDir, err = os.MkdirTemp("", "proatest-"); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(w.CertDir, "tls.crt"), serving.CertificatePEM(), 0o600),
		os.WriteFile(filepath.Join(w.CertDir, "tls.key"), pki.KeyPEM(serving.Key), 0o600),
	)
}

// redirect replaces the clientConfig of a webhook with one that names this server, and keeps its path.
func (w *WebhookServer) redirect(webhook map[string]any, defaultPath string) {
	path, _, _ := unstructured.NestedString(webhook, "clientConfig", "service", "path")
	written, _, _ := unstructured.NestedString(webhook, "clientConfig", "url")
	if address, err := url.Parse(written); err == nil {
		path = cmp.Or(path, address.Path)
	}
	address := url.URL{Scheme: "https", Host: w.Address(), Path: cmp.Or(path, defaultPath)}
	webhook["clientConfig"] = map[string]any{"url": address.String(), "caBundle": w.caBundle}
}

// redirectAdmission leaves whatever is malformed for the API to refuse by name.
func (w *WebhookServer) redirectAdmission(configurations []manifest.Manifest) {
	for _, m := range configurations {
		webhooks, _ := m.Object["webhooks"].([]any)
		for _, each := range webhooks {
			if webhook, ok := each.(map[string]any); ok {
				w.redirect(webhook, "")
			}
		}
	}
}

// redirectConversion covers the definitions that are named, and those that declare a webhook.
func (w *WebhookServer) redirectConversion(definitions []manifest.Manifest, names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(definitions, func(m manifest.Manifest) bool { return m.GetName() == name }) {
			return fmt.Errorf("WithConversion names %s, which is not among the definitions of WithCRDs", name)
		}
	}
	for _, m := range definitions {
		webhook, declared, _ := unstructured.NestedMap(m.Object, "spec", "conversion", "webhook")
		if !declared {
			if !slices.Contains(names, m.GetName()) {
				continue
			}
			webhook = map[string]any{"conversionReviewVersions": []any{"v1"}}
		}
		w.redirect(webhook, "/convert")
		if err := unstructured.SetNestedMap(m.Object, map[string]any{"strategy": "Webhook", "webhook": webhook}, "spec", "conversion"); err != nil {
			return fmt.Errorf("%s: %w", m.File, err)
		}
	}
	return nil
}
