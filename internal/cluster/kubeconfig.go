package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/moby/sys/atomicwriter"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/proa-project/proa/internal/cluster/pki"
)

// Config returns the means to reach the API over TLS as a user, with a certificate of its own.
func (s *Server) Config(name string, groups ...string) (*rest.Config, error) {
	return s.configFor(pki.Client(name, groups...), pki.Life)
}

func (s *Server) configFor(template *x509.Certificate, life time.Duration) (*rest.Config, error) {
	holder, err := s.Keys.CA.IssueFor(template, life)
	if err != nil {
		return nil, err
	}
	return &rest.Config{
		Host:   "https://" + s.localEndpoint().String(),
		QPS:    -1,
		CAData: s.Keys.CA.CertificatePEM(), CertData: holder.CertificatePEM(), KeyData: pki.KeyPEM(holder.Key),
	}, nil
}

// KeepKubeconfig writes the administrator's file, and again whenever its certificate is half through its life.
func (s *Server) KeepKubeconfig(path string) error {
	var written x509.Certificate
	write := func() error {
		now := time.Now().Round(0) // by the wall clock, which goes on while the machine sleeps
		admin, err := s.Config(Administrator.GetName(), user.SystemPrivilegedGroup)
		if err == nil {
			err = WriteKubeconfig(path, admin)
		}
		if err == nil {
			written.NotBefore, written.NotAfter = now.Add(-time.Minute), now.Add(pki.Life)
		}
		return err
	}
	err := write()
	if _, absent := os.Stat(path); absent == nil && errors.Is(err, syscall.ENOSPC) {
		err = nil // the old file serves until there is room
	}
	if err != nil {
		return err
	}
	s.Go(func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(time.Minute):
			}
			if pki.Due(&written) {
				if err := write(); err != nil {
					s.options.Log.Warn("cannot renew the kubeconfig", "error", err)
				}
			}
		}
	})
	return nil
}

// WriteKubeconfig saves a result of [Server.Config] as the current context, named proa, of a file
// that its owner alone can read. The file keeps whatever other contexts it has.
func WriteKubeconfig(path string, config *rest.Config) error {
	const name = "proa"
	file, err := clientcmd.LoadFromFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = clientcmdapi.NewConfig(), nil
	}
	if err != nil {
		return fmt.Errorf("read the kubeconfig %s: %w", path, err)
	}
	file.CurrentContext = name
	if file.Contexts[name] == nil { // or else it may hold the user's choice of namespace
		file.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	file.Clusters[name] = &clientcmdapi.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
	file.AuthInfos[name] = &clientcmdapi.AuthInfo{ClientCertificateData: config.CertData, ClientKeyData: config.KeyData}
	data, err := clientcmd.Write(*file)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err == nil {
		err = atomicwriter.WriteFile(path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("write the kubeconfig: %w", err)
	}
	return nil
}
