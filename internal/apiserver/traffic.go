package apiserver

import (
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	auditapi "k8s.io/apiserver/pkg/apis/audit"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/kinds"
)

// These say how a request was classified.
const schemaHeader, levelHeader = "X-Kubernetes-Pf-Flowschema-Uid", "X-Kubernetes-Pf-Prioritylevel-Uid"

// longRunning reports whether the request lasts for as long as its client likes.
func (x *exchange) longRunning() bool {
	return x.info.Verb == "watch" || x.info.Subresource != "" && slices.Contains([]string{"attach", "exec", "log", "portforward", "proxy"}, x.info.Subresource)
}

// takeSeat waits for the request's turn. A long-running one would never give its seat back, and takes none.
func (x *exchange) takeSeat() (err error) {
	if x.longRunning() {
		if x.streamer, err = x.streams.open(x.attributes.User, x.r.RemoteAddr); err != nil {
			return err
		}
	}
	class := x.gate.Classify(&x.attributes)
	if class == nil {
		return nil
	}
	x.Header()[schemaHeader], x.Header()[levelHeader] = class.SchemaUID, class.LevelUID
	if x.longRunning() {
		return nil
	}
	if err := class.Enter(x.r.Context(), &x.attributes); err != nil {
		x.metrics.rejected.WithLabelValues(class.Schema.Name, class.Level.Name, err.Error()).Inc()
		return apierrors.NewTooManyRequests("Too many requests, please try again later.", 1)
	}
	x.seat = class
	return nil
}

func (x *exchange) beginAudit() {
	if x.config.Audit != nil {
		x.audit, x.r = x.config.Audit.Begin(x.w, x.r, &x.attributes, x.received)
	}
}

func (x *exchange) auditList(k *kinds.Kind, list *api.List) {
	if !x.audit.WantsAnswers() {
		return
	}
	whole := &metav1.List{Kind: k.ListKind, APIVersion: k.Version.String(), ListMeta: list.Meta}
	for _, item := range list.Items {
		whole.Items = append(whole.Items, runtime.RawExtension{Object: item.Object})
	}
	x.audit.Answered(whole)
}

// account runs once the request has been answered, or broken off.
func (x *exchange) account() {
	if x.seat != nil {
		x.seat.Leave()
	}
	if x.streamer != nil {
		x.streams.close(*x.streamer)
	}
	if x.inFlight != nil {
		x.inFlight.Dec()
	}
	if x.info != nil {
		x.metrics.observe(x, time.Since(x.received))
	}
	x.audit.Stage(auditapi.StageResponseComplete, x.code)
}
