package proatest

import "log/slog"

// An Option adds to a cluster. A path is a YAML or JSON file, or a folder of them.
type Option func(*settings)

type settings struct {
	crds, manifests, webhooks []string
	converted                 []string
	workloads                 bool
	nodes                     int
	log                       *slog.Logger
}

// WithCRDs installs the CustomResourceDefinitions in some paths, and passes over all else in them.
// They are served by the time that the cluster is returned.
func WithCRDs(paths ...string) Option {
	return func(s *settings) { s.crds = append(s.crds, paths...) }
}

// WithManifests applies every object in some paths: after the CRDs, and before the webhooks.
func WithManifests(paths ...string) Option {
	return func(s *settings) { s.manifests = append(s.manifests, paths...) }
}

// WithWebhooks installs the mutating and validating webhook configurations in some paths, and passes
// over all else in them. Every webhook is pointed at [Cluster.Webhook], with its path kept. So are
// the conversion webhooks that the definitions of [WithCRDs] declare.
func WithWebhooks(paths ...string) Option {
	return func(s *settings) { s.webhooks = append(s.webhooks, paths...) }
}

// WithConversion has some definitions of [WithCRDs], such as "widgets.example.com", converted by
// [Cluster.Webhook]. The path is /convert, unless the definition gives one.
func WithConversion(names ...string) Option {
	return func(s *settings) { s.converted = append(s.converted, names...) }
}

// WithWorkloads runs the scheduler and all the controllers, so that a Deployment makes pods.
func WithWorkloads() Option {
	return func(s *settings) { s.workloads = true }
}

// WithNodes is [WithWorkloads] with simulated nodes, named node-1, node-2 and so on. A pod on one
// runs nothing, but turns Running and Ready at once, and goes when it is deleted. A test may edit
// its status in between, to have it fail or succeed.
func WithNodes(count int) Option {
	return func(s *settings) { s.workloads, s.nodes = true, count }
}

// WithLog receives the cluster's log, which is otherwise dropped.
func WithLog(log *slog.Logger) Option {
	return func(s *settings) { s.log = log }
}
