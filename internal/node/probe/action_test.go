package probe

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestRedirectToAnotherHostPassesWithAWarning(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("http://127.0.0.2/", http.StatusFound))
	defer server.Close()
	_, port, err := net.SplitHostPort(server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	var warning string
	target := Target{PodIP: "127.0.0.1", Container: &corev1.Container{}, Warn: func(text string) { warning = text }}
	err = target.Check(t.Context(), &corev1.Probe{HTTPGet: &corev1.HTTPGetAction{Port: intstr.Parse(port)}})
	if err != nil || !strings.HasPrefix(warning, "Probe terminated redirects") {
		t.Errorf("got %v and the warning %q", err, warning)
	}
}
