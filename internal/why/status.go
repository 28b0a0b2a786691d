package why

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// Status is the cluster at a glance.
type Status struct {
	Server       string        `json:"server"`
	Version      string        `json:"version"`
	Nodes        []Node        `json:"nodes"`
	Workloads    []Workloads   `json:"workloads"`
	Certificates []Certificate `json:"certificates"`
	// Backup is nil if the cluster has no record of one.
	Backup *Backup `json:"backup,omitempty"`
	Report
}

// Node is one of a [Status].
type Node struct {
	Name     string `json:"name"`
	Ready    bool   `json:"ready"`
	Cordoned bool   `json:"cordoned,omitempty"`
	Address  string `json:"address"`
	Pods     int    `json:"pods"`
	Version  string `json:"version"`
}

// Workloads counts those of one kind.
type Workloads struct {
	Resource string `json:"resource"`
	Ready    int    `json:"ready"`
	Total    int    `json:"total"`
}

// Certificate is one that the caller's connection depends on.
type Certificate struct {
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

// Backup is the latest one.
type Backup struct {
	Time time.Time `json:"time,omitzero"`
	File string    `json:"file,omitempty"`
}

// Status surveys a namespace, or with none, the cluster.
func (c *Cluster) Status(ctx context.Context, namespace string) (*Status, error) {
	s, v := &Status{Server: c.config.Host}, c.view(ctx)
	expiring, err := c.greet(ctx, s)
	if err != nil {
		return nil, err
	}
	result := append(v.survey(namespace), expiring...)
	residents := map[string]int{}
	all, _ := list(v, client.Pods, object.Query{Namespace: namespace})
	for _, pod := range where(all, pods.Active) {
		residents[pod.Spec.NodeName]++
	}
	nodes, _ := list(v, client.Nodes, object.Query{})
	for _, node := range nodes {
		line := Node{Name: node.Name, Ready: nodeReady(node), Cordoned: node.Spec.Unschedulable, Pods: residents[node.Name], Version: node.Status.NodeInfo.KubeletVersion}
		if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
			line.Address = node.Status.Addresses[i].Address
		}
		s.Nodes = append(s.Nodes, line)
	}
	for _, r := range workloads() {
		if all := v.whole(r, namespace); all != nil && len(all.objects) > 0 && r != client.ReplicaSets(nil).Resource {
			ready := where(all.objects, func(o object.Object) bool { return progressOf(o).done })
			s.Workloads = append(s.Workloads, Workloads{r.Resource, len(ready), len(all.objects)})
		}
	}
	if record, _ := get(v, client.ConfigMaps, metav1.NamespaceSystem, "proa-backup"); record != nil {
		s.Backup = &Backup{File: record.Data["file"]}
		s.Backup.Time, _ = time.Parse(time.RFC3339, record.Data["time"]) // none has succeeded yet
		if failure := record.Data["error"]; failure != "" {
			result = append(result, found("BackupFailed", "the latest backup failed").given(failure).remedy("see to what the message names")...)
		}
	}
	report, err := v.report(subjectOf(namespace), result)
	if err == nil {
		s.Report = *report
	}
	return s, err
}

// greet fills in the server's version and the certificates, and returns those that are about to expire.
func (c *Cluster) greet(ctx context.Context, s *Status) (expiring findings, err error) {
	const notice = 14 * 24 * time.Hour
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.discovery.RESTClient().Get().AbsPath("/version").URL().String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := c.connection.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var info version.Info
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(&info) != nil {
		return nil, fmt.Errorf("ask %s for its version: %s", s.Server, response.Status)
	}
	s.Version = info.GitVersion
	note := func(name, remedy string, certificate *x509.Certificate) {
		s.Certificates = append(s.Certificates, Certificate{name, certificate.NotAfter})
		// One that is meant to be short-lived is not news until late in its life.
		if left := time.Until(certificate.NotAfter); left < min(notice, certificate.NotAfter.Sub(certificate.NotBefore)/10) {
			expiring = append(expiring, found("CertificateExpires", "the %s certificate expires on %s", name, certificate.NotAfter.Format(time.DateOnly)).remedy("%s", remedy)...)
		}
	}
	if tls := response.TLS; tls != nil && len(tls.PeerCertificates) > 0 {
		note("server", "see the server's log for why it has not renewed it", tls.PeerCertificates[0])
		if len(tls.VerifiedChains) > 0 {
			note("CA", "replace the cluster's CA", tls.VerifiedChains[0][len(tls.VerifiedChains[0])-1])
		}
	}
	if config := rest.CopyConfig(c.config); rest.LoadTLSFiles(config) == nil {
		if own, err := cert.ParseCertsPEM(config.CertData); err == nil {
			note("kubeconfig", "fetch a fresh kubeconfig", own[0])
		}
	}
	return expiring, nil
}
