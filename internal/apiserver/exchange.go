package apiserver

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/apiserver/auditlog"
	"github.com/proa-project/proa/internal/apiserver/fairness"
	"github.com/proa-project/proa/internal/store"
)

const (
	// StallLimit is how long a client may take to send a body, or to accept one part of an answer.
	StallLimit = time.Minute
	// Past warningBudget bytes of warnings, each is cut to shortWarning; past twice that, no more are sent.
	warningBudget, shortWarning = 4096, 256
)

// exchange is one request and its answer. It holds all that they need, so that it is one allocation.
// As an http.ResponseWriter it notes the status code.
type exchange struct {
	*Server
	w http.ResponseWriter
	r *http.Request

	info       *request.RequestInfo
	attributes authorizer.AttributesRecord
	req        api.Request
	format     format
	values     url.Values
	timeout    time.Duration
	code       int

	received time.Time
	seat     *fairness.Class
	streamer *streamer
	inFlight prometheus.Gauge
	audit    *auditlog.Entry
	stall    *time.Timer

	mu          sync.Mutex // guards the rest
	blocked     bool
	warnings    []string
	warningSize int
}

func (x *exchange) query() url.Values {
	if x.values == nil && x.r.URL.RawQuery != "" {
		x.values = x.r.URL.Query()
	}
	return x.values
}

// header is Header.Get for a name that is already canonical.
func (x *exchange) header(name string) string {
	if values := x.r.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (x *exchange) Header() http.Header         { return x.w.Header() }
func (x *exchange) Unwrap() http.ResponseWriter { return x.w }
func (x *exchange) Flush()                      { _ = http.NewResponseController(x.w).Flush() }

func (x *exchange) WriteHeader(code int) {
	if x.code == 0 && code >= http.StatusOK {
		x.started(code)
	}
	x.w.WriteHeader(code)
}

func (x *exchange) started(code int) {
	if x.code = code; x.audit != nil && x.longRunning() {
		x.audit.Stage(auditapi.StageResponseStarted, code)
	}
}

func (x *exchange) Write(p []byte) (int, error) {
	if x.code == 0 {
		x.started(http.StatusOK)
	}
	return x.w.Write(p)
}

func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(x.w).Hijack()
	if err == nil {
		x.started(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

// waitOnClient begins a read or write that may last StallLimit, and doneWaiting ends it. A timer
// costs less than a deadline, which in HTTP/2 is a message to the connection's goroutine.
func (x *exchange) waitOnClient() {
	x.mu.Lock()
	x.blocked = true
	x.mu.Unlock()
	if x.stall == nil {
		x.stall = time.AfterFunc(StallLimit, x.cutOff)
	} else {
		x.stall.Reset(StallLimit)
	}
}

func (x *exchange) doneWaiting() {
	x.stall.Stop()
	x.mu.Lock()
	x.blocked = false
	x.mu.Unlock()
}

func (x *exchange) cutOff() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.blocked { // and so the handler has not returned, after which x.w may not be used
		c, past := http.NewResponseController(x.w), time.Unix(1, 0)
		_ = c.SetReadDeadline(past)
		_ = c.SetWriteDeadline(past)
	}
}

// send writes part of an answer.
func (x *exchange) send(p []byte, flush bool) error {
	x.waitOnClient()
	defer x.doneWaiting()
	_, err := x.Write(p)
	if err == nil && flush {
		err = http.NewResponseController(x.w).Flush()
	}
	return err
}

func (x *exchange) readBody() ([]byte, error) {
	const limit = store.MaxObjectBytes
	tooLarge := func() error { return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", limit)) }
	switch length := x.r.ContentLength; {
	case length == 0:
		return nil, nil
	case length > limit:
		return nil, tooLarge()
	}
	// The declared length is trusted only so far: declaring one costs the client nothing.
	body := bytes.NewBuffer(make([]byte, 0, min(max(x.r.ContentLength, 0), 64<<10)+bytes.MinRead))
	x.waitOnClient()
	_, err := body.ReadFrom(http.MaxBytesReader(x.w, x.r.Body, limit))
	x.doneWaiting()
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge()
	} else if err != nil {
		return nil, apierrors.NewBadRequest("cannot read the request's body: " + err.Error())
	}
	return body.Bytes(), nil
}

// AddWarning implements warning.Recorder. Webhooks call it concurrently.
func (x *exchange) AddWarning(_, text string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.warningSize+len(text) > warningBudget {
		text = fmt.Sprintf("%.*s", shortWarning, text)
	}
	if text != "" && x.warningSize < 2*warningBudget && !slices.Contains(x.warnings, text) {
		x.warnings, x.warningSize = append(x.warnings, text), x.warningSize+len(text)
	}
}

// begin sends the headers of an answer that this server makes.
func (x *exchange) begin(code int, contentType string) {
	h := x.Header()
	values := []string{contentType, "no-cache, private"}
	h["Content-Type"] = values[:1:1]
	if h["Cache-Control"] == nil {
		h["Cache-Control"] = values[1:]
	}
	x.mu.Lock()
	for _, text := range x.warnings {
		if value, err := utilnet.NewWarningHeader(299, "", text); err == nil {
			h["Warning"] = append(h["Warning"], value)
		}
	}
	x.mu.Unlock()
	x.WriteHeader(code)
}

// fail answers with an error, or breaks off an answer that has begun.
func (x *exchange) fail(err error) {
	if x.code != 0 {
		panic(http.ErrAbortHandler)
	}
	if errors.Is(err, errNoPage) {
		http.NotFound(x, x.r)
		return
	}
	status := statusOf(err)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		x.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	_ = x.replyValue(int(status.Code), status) // the client has gone
}

// Error implements proxy.ErrorResponder.
func (x *exchange) Error(_ http.ResponseWriter, _ *http.Request, err error) { x.fail(err) }

var statusType = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}

func statusOf(err error) *metav1.Status {
	status := metav1.Status{Message: err.Error()}
	if known := apierrors.APIStatus(nil); errors.As(err, &known) {
		status = known.Status()
	} else if errors.Is(err, context.DeadlineExceeded) {
		status = apierrors.NewTimeoutError("request did not complete within the allotted timeout", 0).ErrStatus
	}
	status.TypeMeta, status.Status = statusType, metav1.StatusFailure
	if status.Code < http.StatusOK || status.Code > 599 {
		status.Code = http.StatusInternalServerError
	}
	return &status
}

func statusError(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Reason: reason, Message: message, Details: &metav1.StatusDetails{}}}
}

func errNoResource() error {
	return statusError(http.StatusNotFound, metav1.StatusReasonNotFound, "the server could not find the requested resource")
}

func errNoMethod() error {
	return statusError(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "the server does not allow this method on the requested resource")
}
