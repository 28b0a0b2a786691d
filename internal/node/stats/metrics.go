package stats

import (
	"maps"
	"net/http"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const nano = 1e-9

// page is the samples of one scrape.
type page []prometheus.Metric

func (page) Describe(chan<- *prometheus.Desc) {}

func (p page) Collect(out chan<- prometheus.Metric) {
	for _, sample := range p {
		out <- sample
	}
}

// series adds the samples of one subject. A name that ends in _total is a counter's.
type series struct {
	page   *page
	labels prometheus.Labels
	// at is when the samples were taken, if that is to be shown.
	at time.Time
}

func (s series) add(name, help string, v float64) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	sample := prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), kind, v)
	if !s.at.IsZero() {
		sample = prometheus.NewMetricWithTimestamp(s.at, sample)
	}
	*s.page = append(*s.page, sample)
}

// scaled adds a sample if it was measured.
func (s series) scaled(name, help string, v *uint64, scale float64) {
	if v != nil {
		s.add(name, help, float64(*v)*scale)
	}
}

func (s series) with(name, value string) series {
	s.labels = maps.Clone(s.labels)
	s.labels[name] = value
	return s
}

// usage adds what every node, pod and container has, under names that begin with subject.
func (s series) usage(subject string, cpu *statsapi.CPUStats, memory *statsapi.MemoryStats) {
	if cpu != nil {
		s.at = cpu.Time.Time
		s.scaled(subject+"_cpu_usage_seconds_total", "Cumulative processor time, in core-seconds.", cpu.UsageCoreNanoSeconds, nano)
	}
	if memory != nil {
		s.at = memory.Time.Time
		s.scaled(subject+"_memory_working_set_bytes", "Current working set, in bytes.", memory.WorkingSetBytes, 1)
	}
}

func (s series) started(c *statsapi.ContainerStats) {
	s.add("container_start_time_seconds", "Start time of the container, in seconds since the epoch.", float64(c.StartTime.Unix()))
}

func serve(w http.ResponseWriter, r *http.Request, sources ...prometheus.Collector) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(sources...)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

// ServeResources is /metrics/resource, which metrics-server reads.
func (c *Collector) ServeResources(w http.ResponseWriter, r *http.Request) {
	var p page
	summary, err := c.Summary(r.Context(), true)
	failed := 1.0
	if err == nil {
		failed = 0
		series{page: &p}.usage("node", summary.Node.CPU, summary.Node.Memory)
		for _, pod := range summary.Pods {
			s := series{page: &p, labels: prometheus.Labels{"namespace": pod.PodRef.Namespace, "pod": pod.PodRef.Name}}
			s.usage("pod", pod.CPU, pod.Memory)
			for _, container := range pod.Containers {
				s := s.with("container", container.Name)
				s.usage("container", container.CPU, container.Memory)
				s.started(&container)
			}
		}
	}
	series{page: &p}.add("resource_scrape_error", "1 if the node could not be measured, and otherwise 0.", failed)
	serve(w, r, p)
}

// ServeContainers is /metrics/cadvisor: the series that dashboards and alerts commonly use.
func (c *Collector) ServeContainers(w http.ResponseWriter, r *http.Request) {
	summary, err := c.Summary(r.Context(), false)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	views := map[object.Key]*lifecycle.View{}
	for _, view := range c.Pods() {
		views[object.KeyOf(view.Pod)] = view
	}
	var p page
	subject := func(id, namespace, pod, container, image, name string) series {
		return series{page: &p, labels: prometheus.Labels{"id": id, "namespace": namespace, "pod": pod, "container": container, "image": image, "name": name}}
	}
	machine, node := series{page: &p}, summary.Node
	machine.add("machine_cpu_cores", "Number of logical processors.", float64(runtime.NumCPU()))
	machine.add("machine_memory_bytes", "Installed memory, in bytes.", float64(*node.Memory.AvailableBytes+*node.Memory.WorkingSetBytes))
	subject("/", "", "", "", "", "").cgroup(node.CPU, node.Memory, node.Network)
	for _, pod := range summary.Pods {
		ref := pod.PodRef
		view := views[object.Key{Namespace: ref.Namespace, Name: ref.Name}]
		if view == nil {
			continue
		}
		subject(view.Cgroup, ref.Namespace, ref.Name, "", "", "").cgroup(pod.CPU, pod.Memory, pod.Network)
		for _, container := range pod.Containers {
			status := view.Status(container.Name)
			if status == nil {
				continue
			}
			id := lifecycle.RuntimeID(status.ContainerID)
			s := subject(view.Cgroup+"/"+id, ref.Namespace, ref.Name, container.Name, status.Image, id)
			s.cgroup(container.CPU, container.Memory, nil)
			s.started(&container)
			s.add("container_last_seen", "When the container was last seen, in seconds since the epoch.", float64(time.Now().Unix()))
			s.scaled("container_fs_usage_bytes", "Bytes that the container has written to its root.", container.Rootfs.UsedBytes, 1)
			s.scaled("container_fs_limit_bytes", "Size of the file system that holds the container's root.", container.Rootfs.CapacityBytes, 1)
			s.limits(view.Pod, container.Name)
		}
	}
	serve(w, r, p)
}

func (s series) cgroup(cpu *statsapi.CPUStats, memory *statsapi.MemoryStats, network *statsapi.NetworkStats) {
	s.with("cpu", "total").usage("container", cpu, nil)
	if s.usage("container", nil, memory); memory != nil {
		s.scaled("container_memory_usage_bytes", "Memory in use, caches included, in bytes.", memory.UsageBytes, 1)
		s.scaled("container_memory_rss", "Anonymous memory, in bytes.", memory.RSSBytes, 1)
	}
	if network == nil {
		return
	}
	for _, link := range network.Interfaces {
		s := s.with("interface", link.Name)
		s.scaled("container_network_receive_bytes_total", "Cumulative bytes received.", link.RxBytes, 1)
		s.scaled("container_network_receive_errors_total", "Cumulative errors in receiving.", link.RxErrors, 1)
		s.scaled("container_network_transmit_bytes_total", "Cumulative bytes sent.", link.TxBytes, 1)
		s.scaled("container_network_transmit_errors_total", "Cumulative errors in sending.", link.TxErrors, 1)
	}
}

func (s series) limits(pod *corev1.Pod, container string) {
	for c := range translate.AllContainers(pod) {
		if c.Name != container {
			continue
		}
		r := translate.ContainerResources(pod, c, nil)
		s.add("container_spec_memory_limit_bytes", "The container's memory limit, or 0.", float64(r.MemoryLimitInBytes))
		s.add("container_spec_cpu_shares", "The container's processor shares.", float64(r.CpuShares))
		if s.add("container_spec_cpu_period", "The container's processor period, in microseconds.", float64(r.CpuPeriod)); r.CpuQuota > 0 {
			s.add("container_spec_cpu_quota", "The container's processor quota, in microseconds.", float64(r.CpuQuota))
		}
	}
}

// addClaims adds the figures of each claim once, however many pods use it.
func (c *Collector) addClaims(s series) {
	seen := map[statsapi.PVCReference]bool{}
	for _, view := range c.Pods() {
		for _, mounted := range view.Volumes {
			if mounted.Driven == nil {
				continue
			}
			v := mounted.Driven.Measure()
			if v == nil || v.PVCRef == nil || seen[*v.PVCRef] {
				continue
			}
			seen[*v.PVCRef] = true
			s := s.with("namespace", v.PVCRef.Namespace).with("persistentvolumeclaim", v.PVCRef.Name)
			s.scaled("kubelet_volume_stats_capacity_bytes", "Size of the volume, in bytes.", v.CapacityBytes, 1)
			s.scaled("kubelet_volume_stats_available_bytes", "Bytes left in the volume.", v.AvailableBytes, 1)
			s.scaled("kubelet_volume_stats_used_bytes", "Bytes used in the volume.", v.UsedBytes, 1)
			s.scaled("kubelet_volume_stats_inodes", "Inodes that the volume can have.", v.Inodes, 1)
			s.scaled("kubelet_volume_stats_inodes_free", "Inodes left in the volume.", v.InodesFree, 1)
			s.scaled("kubelet_volume_stats_inodes_used", "Inodes used in the volume.", v.InodesUsed, 1)
		}
	}
}

// ServeNode is /metrics.
func (c *Collector) ServeNode(w http.ResponseWriter, r *http.Request) {
	var p page
	var sandboxes, running, exited float64
	for _, view := range c.Pods() {
		if view.SandboxID != "" && !pods.Terminal(view.Pod) {
			sandboxes++
		}
		for container := range translate.AllContainers(view.Pod) {
			if s := view.Status(container.Name); s != nil && s.State.Running != nil {
				running++
			} else if s != nil && s.ContainerID != "" {
				exited++
			}
		}
	}
	s := series{page: &p, labels: prometheus.Labels{}}
	s.with("node", c.NodeName).add("kubelet_node_name", "The node's name. The value is always 1.", 1)
	s.add("kubelet_running_pods", "Number of pods that have a running sandbox.", sandboxes)
	for state, count := range map[string]float64{"running": running, "exited": exited} {
		s.with("container_state", state).add("kubelet_running_containers", "Number of containers in each state.", count)
	}
	c.addClaims(s)
	serve(w, r, p, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}
