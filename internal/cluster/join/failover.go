package join

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/object"
)

const (
	serversFile = "servers.json"
	maxServers  = 16
	// headStart is how long one server is waited for before the next is tried too.
	headStart = 500 * time.Millisecond
	// moveEvery keeps a node from hopping about while all servers are in trouble.
	moveEvery = 3 * time.Second
)

// servers is where a node's connections go. It stays with one server for as long as that serves.
type servers struct {
	path string
	log  *slog.Logger

	mu        sync.Mutex
	addresses []string // in the order in which they are tried
	conns     map[*trackedConn]struct{}
	several   bool // the addresses are not all one server's
	movedAt   time.Time
}

// loadServers starts from the address that the user gave, followed by those learnt before.
func loadServers(path, given string, log *slog.Logger) *servers {
	var learnt []string
	if data, err := os.ReadFile(path); err == nil {
		_ = json.Unmarshal(data, &learnt) // they are learnt again
	}
	return &servers{path: path, log: log, addresses: first(given, learnt), conns: map[*trackedConn]struct{}{}}
}

func first(address string, all []string) []string {
	return append([]string{address}, slices.DeleteFunc(slices.Clone(all), func(other string) bool { return other == address })...)
}

// follow learns of servers from the endpoints of the Service "kubernetes". Whoever can edit those
// gains nothing, as a server must still show the cluster's certificate.
func (s *servers) follow(ctx context.Context, c client.Client) error {
	return client.EndpointSlices(c).Watch(ctx, object.Query{Name: "kubernetes"}, func(_, slice *discoveryv1.EndpointSlice) {
		if slice == nil || slice.Namespace != metav1.NamespaceDefault || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
			return
		}
		s.mu.Lock()
		s.several = s.several || len(slice.Endpoints) > 1
		s.mu.Unlock()
		for _, endpoint := range slice.Endpoints {
			for _, host := range endpoint.Addresses {
				s.learn(net.JoinHostPort(host, strconv.Itoa(int(*slice.Ports[0].Port))))
			}
		}
	})
}

func (s *servers) learn(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.addresses, address) {
		return
	}
	s.addresses = slices.Insert(slices.Clone(s.addresses[:min(len(s.addresses), maxServers-1)]), 1, address)
	data, _ := json.Marshal(s.addresses) // text cannot fail
	if err := pki.WritePrivate(s.path, data); err != nil {
		s.log.Warn("cannot note the servers' addresses for the next start", "error", err)
	}
}

// route has a transport reach whichever server answers, whatever a request's URL says.
func (s *servers) route(transport *http.Transport) *http.Transport {
	transport.DialTLSContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, transport.TLSHandshakeTimeout)
		defer cancel()
		return s.dial(ctx, transport.TLSClientConfig)
	}
	return transport
}

func (s *servers) dial(ctx context.Context, config *tls.Config) (net.Conn, error) {
	type result struct {
		address string
		conn    net.Conn
		err     error
	}
	s.mu.Lock()
	addresses := s.addresses
	s.mu.Unlock()
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	var failures []error
	for started := 0; len(failures) < len(addresses); {
		var next <-chan time.Time
		if started < len(addresses) {
			go func(address string) {
				conn, err := s.connect(ctx, address, config)
				select {
				case results <- result{address, conn, err}:
				case <-over:
					if err == nil {
						_ = conn.Close()
					}
				}
			}(addresses[started])
			started, next = started+1, time.After(headStart)
		}
		select {
		case <-next:
		case r := <-results:
			if r.err == nil {
				s.prefer(r.address)
				return r.conn, nil
			}
			failures = append(failures, r.err)
		}
	}
	if len(failures) > 1 { // a stranger at one old address is no reason to give up on the others
		return nil, errors.New(errors.Join(failures...).Error())
	}
	return nil, failures[0]
}

func (s *servers) connect(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	raw, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	tracked := &trackedConn{raw, s}
	s.mu.Lock()
	s.conns[tracked] = struct{}{}
	s.mu.Unlock()
	conn := tls.Client(tracked, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = tracked.Close()
		return nil, err
	}
	return conn, nil
}

func (s *servers) prefer(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.addresses[0] != address {
		s.log.Info("moved to another server", "address", address)
		s.addresses = first(address, s.addresses)
	}
}

// moveOn leaves a server that is in reach and cannot serve, such as one that is cut off from etcd.
func (s *servers) moveOn() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.several || time.Since(s.movedAt) < moveEvery {
		return
	}
	s.movedAt, s.addresses = time.Now(), slices.Concat(s.addresses[1:], s.addresses[:1])
	for conn := range s.conns {
		_ = conn.Conn.Close()
	}
}

type trackedConn struct {
	net.Conn
	servers *servers
}

func (c *trackedConn) Close() error {
	c.servers.mu.Lock()
	delete(c.servers.conns, c)
	c.servers.mu.Unlock()
	return c.Conn.Close()
}
