//go:build linux

package proxy

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/object"
)

// nodeHealthPort is where load balancers ask whether a node's proxy works, for Services whose
// traffic may go to any node.
const nodeHealthPort = 10256

// health answers load balancers' checks. A port is open only while some Service needs it.
type health struct {
	log     *slog.Logger
	serving sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	ports   map[object.Key]int32
	servers map[int32]*healthServer
}

type healthServer struct {
	http *http.Server // nil if the port could not be opened
	// endpoints counts the local endpoints of each Service that is checked on this port.
	endpoints map[object.Key]int
}

func newHealth(log *slog.Logger) *health {
	return &health{log: log, ports: map[object.Key]int32{}, servers: map[int32]*healthServer{}}
}

func (h *health) update(key object.Key, entry catalog.Entry, place Place) {
	var port int32
	if s := entry.Service; s != nil && s.Spec.Type == corev1.ServiceTypeLoadBalancer {
		if port = s.Spec.HealthCheckNodePort; port == 0 {
			port = nodeHealthPort
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if old := h.ports[key]; old != 0 && old != port {
		server := h.servers[old]
		delete(h.ports, key)
		if delete(server.endpoints, key); len(server.endpoints) == 0 {
			server.close()
			delete(h.servers, old)
		}
	}
	if port == 0 || h.closed {
		return
	}
	server := h.servers[port]
	if server == nil {
		server = &healthServer{endpoints: map[object.Key]int{}}
		h.servers[port] = server
	}
	if server.http == nil {
		h.listen(port, server)
	}
	local := map[netip.Addr]bool{}
	families := entry.ClusterIPs()
	for e := range entry.Endpoints() {
		if e.Ready() && place.holds(e) && len(families) > 0 && e.Addr.Is4() == families[0].Is4() {
			local[e.Addr] = true
		}
	}
	h.ports[key], server.endpoints[key] = port, len(local)
}

func (h *health) listen(port int32, server *healthServer) {
	listener, err := net.Listen("tcp", fmt.Sprint(":", port))
	if err != nil {
		h.log.Warn("cannot answer a load balancer's health checks", "error", err)
		return
	}
	web := &http.Server{ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	web.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if port == nodeHealthPort {
			_, _ = fmt.Fprintln(w, `{"healthy":true}`)
		} else {
			h.answer(w, server)
		}
	})
	server.http = web
	h.serving.Go(func() { _ = web.Serve(listener) })
}

func (h *health) answer(w http.ResponseWriter, server *healthServer) {
	var report struct {
		Service struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"service"`
		LocalEndpoints      int  `json:"localEndpoints"`
		ServiceProxyHealthy bool `json:"serviceProxyHealthy"`
	}
	report.ServiceProxyHealthy = true
	h.mu.Lock()
	for key, count := range server.endpoints {
		report.Service.Namespace, report.Service.Name, report.LocalEndpoints = key.Namespace, key.Name, count
	}
	h.mu.Unlock()
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(report.LocalEndpoints))
	if report.LocalEndpoints == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(report)
}

func (s *healthServer) close() {
	if s.http != nil {
		_ = s.http.Close()
	}
}

func (h *health) close() {
	h.mu.Lock()
	h.closed = true
	for _, server := range h.servers {
		server.close()
	}
	h.mu.Unlock()
	h.serving.Wait()
}
