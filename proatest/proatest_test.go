package proatest_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/proa-project/proa/proatest"
)

var (
	create = metav1.CreateOptions{}
	get    = metav1.GetOptions{}
	list   = metav1.ListOptions{}
)

// must ends the test, by a panic that names the line, if a call failed.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
	if err != nil {
		t.Fatalf("never saw that %s", what)
	}
}

func gone[T any](_ T, err error) bool { return apierrors.IsNotFound(err) }

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Name: name}
}

func TestNamespacesDeleteAndOwnedObjectsAreCollected(t *testing.T) {
	core, ctx := kubernetes.NewForConfigOrDie(proatest.Start(t)).CoreV1(), t.Context()
	ns := must(core.Namespaces().Create(ctx, &corev1.Namespace{Name: "doomed"}, create))
	must(core.ConfigMaps("doomed").Create(ctx, configMap("inside"), create))
	owned := configMap("owned")
	owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: ns.Name, UID: ns.UID}}
	must(core.ConfigMaps("default").Create(ctx, owned, create))
	check(core.Namespaces().Delete(ctx, "doomed", metav1.DeleteOptions{}))
	eventually(t, "all three are gone", func() bool {
		return gone(core.Namespaces().Get(ctx, "doomed", get)) &&
			gone(core.ConfigMaps("doomed").Get(ctx, "inside", get)) && gone(core.ConfigMaps("default").Get(ctx, "owned", get))
	})
}

func TestAPodCanFollowItsNamespaceAtOnce(t *testing.T) {
	core := kubernetes.NewForConfigOrDie(proatest.Start(t)).CoreV1()
	for range 50 {
		ns := must(core.Namespaces().Create(t.Context(), &corev1.Namespace{GenerateName: "test-"}, create))
		must(core.Pods(ns.Name).Create(t.Context(), newPod("p"), create))
	}
}

func TestUsersCanDoWhatRBACAllows(t *testing.T) {
	c := proatest.New(t, proatest.WithManifests("testdata/reader.yaml"))
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(c.WriteKubeconfig(path))
	for name, user := range map[string]struct {
		config  *rest.Config
		allowed bool
	}{
		"reader":     {must(c.User("ada", "readers")), true},
		"stranger":   {must(c.User("bob")), false},
		"kubeconfig": {must(clientcmd.BuildConfigFromFlags("", path)), true},
	} {
		_, err := kubernetes.NewForConfigOrDie(user.config).CoreV1().ConfigMaps("default").List(t.Context(), list)
		if user.allowed && err != nil || !user.allowed && !apierrors.IsForbidden(err) {
			t.Errorf("the %s got %v", name, err)
		}
	}
}

func widgets(config *rest.Config, version string) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Group: "example.com", Version: version, Resource: "widgets"}).Namespace("default")
}

func redWidget() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": "w"}, "colour": "red"}}
}

// answering serves a review that edit completes.
func answering[Review any](edit func(*Review)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review Review
		check(json.NewDecoder(r.Body).Decode(&review))
		edit(&review)
		w.Header().Set("Content-Type", "application/json")
		check(json.NewEncoder(w).Encode(review))
	}
}

func serveWebhooks(at proatest.WebhookServer) *httptest.Server {
	routes := http.NewServeMux()
	routes.Handle("/validate", answering(func(review *admissionv1.AdmissionReview) {
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Message: "widgets are forever"}}
	}))
	routes.Handle("/convert", answering(func(review *apiextensionsv1.ConversionReview) {
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, o := range review.Request.Objects {
			converted := strings.NewReplacer(`"apiVersion":"example.com/v1"`, `"apiVersion":"example.com/v2"`, `"colour"`, `"hue"`).Replace(string(o.Raw))
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Raw: []byte(converted)})
		}
	}))
	server := &httptest.Server{
		Listener: must(new(net.ListenConfig).Listen(context.Background(), "tcp", at.Address())),
		Config:   &http.Server{Handler: routes},
		TLS:      &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(filepath.Join(at.CertDir, "tls.crt"), filepath.Join(at.CertDir, "tls.key")))}},
	}
	server.StartTLS()
	return server
}

func TestWebhooksAreCalledAndLeaveNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	c := must(proatest.Run(t.Context(), proatest.WithCRDs("testdata/crds"), proatest.WithWebhooks("testdata/webhook"), proatest.WithConversion("widgets.example.com")))
	defer serveWebhooks(c.Webhook).Close()
	must(widgets(c.Config, "v1").Create(t.Context(), redWidget(), create))
	if got := must(widgets(c.Config, "v2").Get(t.Context(), "w", get)); got.Object["hue"] != "red" {
		t.Errorf("converted to %v", got.Object)
	}
	if err := widgets(c.Config, "v1").Delete(t.Context(), "w", metav1.DeleteOptions{}); err == nil || !strings.Contains(err.Error(), "widgets are forever") {
		t.Errorf("deleting gave %v", err)
	}
	check(c.Stop())
	if _, err := os.Stat(c.Webhook.CertDir); !os.IsNotExist(err) {
		t.Errorf("the certificates' folder is still there: %v", err)
	}
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for want, option := range map[string]proatest.Option{
		"missing":                           proatest.WithCRDs("testdata/missing"),
		"holds no CustomResourceDefinition": proatest.WithCRDs("testdata/webhook"),
		"gadgets.example.com":               proatest.WithConversion("gadgets.example.com"),
		"-1 nodes":                          proatest.WithNodes(-1),
		`namespaces "system" not found`:     proatest.WithManifests("testdata/webhook"),
	} {
		if _, err := proatest.Run(t.Context(), option); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAHundredClustersAreSeparateAndLeaveNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	var group errgroup.Group
	group.SetLimit(10)
	for i := range 100 {
		group.Go(func() error {
			var options []proatest.Option
			if i%10 == 0 {
				options = append(options, proatest.WithNodes(2), proatest.WithCRDs("testdata/crds"))
			}
			c, err := proatest.Run(t.Context(), options...)
			if err != nil {
				return err
			}
			maps := kubernetes.NewForConfigOrDie(c.Config).CoreV1().ConfigMaps("default")
			if _, err := maps.Create(t.Context(), configMap("same-name"), create); err != nil {
				return fmt.Errorf("cluster %d: %w", i, err)
			}
			changes := must(maps.Watch(t.Context(), list)) // which must not hold the cluster up
			defer changes.Stop()
			return c.Stop()
		})
	}
	check(group.Wait())
}
