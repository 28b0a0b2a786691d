package autoscaler

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

const (
	resourceMetrics = "metrics.k8s.io"
	customMetrics   = "custom.metrics.k8s.io"
	externalMetrics = "external.metrics.k8s.io"
)

// metricsAPI reads the three groups of metrics, each in whichever version the server prefers.
type metricsAPI struct{ client *rest.RESTClient }

// sample has the fields that are needed of an item of any of the groups, which no version changes.
type sample struct {
	// Of a pod's resources:
	Metadata   metav1.ObjectMeta `json:"metadata"`
	Timestamp  metav1.Time       `json:"timestamp"`
	Window     json.RawMessage   `json:"window"`
	Containers []struct {
		Name  string              `json:"name"`
		Usage corev1.ResourceList `json:"usage"`
	} `json:"containers"`

	// Of the others:
	DescribedObject corev1.ObjectReference `json:"describedObject"`
	Value           resource.Quantity      `json:"value"`
}

func newMetricsAPI(loopback func() (*rest.Config, error)) (*metricsAPI, error) {
	config, err := loopback()
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer, config.QPS, config.Timeout = scheme.Codecs.WithoutConversion(), -1, Period
	config.ContentType, config.AcceptContentTypes = "application/json", "application/json"
	client, err := rest.UnversionedRESTClientFor(config)
	return &metricsAPI{client}, err
}

// list returns at least one sample. Either selector may be nil.
func (m *metricsAPI) list(ctx context.Context, group, namespace string, objects, series labels.Selector, path ...string) ([]sample, error) {
	var served metav1.APIGroup
	var list struct {
		Items []sample `json:"items"`
	}
	err := decode(ctx, m.client.Get().AbsPath("apis", group), &served)
	if err == nil {
		request := m.client.Get().AbsPath("apis", group, served.PreferredVersion.Version, "namespaces", namespace).Suffix(path...)
		for parameter, selector := range map[string]labels.Selector{"labelSelector": objects, "metricLabelSelector": series} {
			if selector != nil {
				request.Param(parameter, selector.String())
			}
		}
		err = decode(ctx, request, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("unable to fetch metrics from %s: %w", group, err)
	}
	if len(list.Items) == 0 {
		return nil, fmt.Errorf("no metrics returned from %s", group)
	}
	return list.Items, nil
}

func decode[T any](ctx context.Context, request *rest.Request, into *T) error {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into)
}
