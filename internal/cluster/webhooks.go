package cluster

import (
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/apiserver"
	"github.com/proa-project/proa/internal/cluster/pki"
)

func (s *Server) webhookResolver() webhook.ServiceResolver {
	return apiserver.ServiceResolver{Store: s.store}
}

// webhookConnect has webhooks reached as everything else in the cluster is.
func (s *Server) webhookConnect(inner webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	dialing := func(config *rest.Config, err error) (*rest.Config, error) {
		if err == nil {
			config.Dial = s.dial
		}
		return config, err
	}
	return &webhook.AuthenticationInfoResolverDelegator{
		ClientConfigForFunc: func(host string) (*rest.Config, error) { return dialing(inner.ClientConfigFor(host)) },
		ClientConfigForServiceFunc: func(name, namespace string, port int) (*rest.Config, error) {
			return dialing(inner.ClientConfigForService(name, namespace, port))
		},
	}
}

// loopback reaches the API over TLS, for the libraries that can only do that.
func (s *Server) loopback() (*rest.Config, error) {
	return s.configFor(pki.Client(serverUser.Name, serverUser.Groups...), pki.Timeless)
}
