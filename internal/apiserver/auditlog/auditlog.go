// Package auditlog records the API's requests in a file, a line of JSON for each stage, in as much
// detail as an audit policy says. A line is written before the request goes on or its answer ends.
// A nil *Entry records nothing.
package auditlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	logbackend "k8s.io/apiserver/plugin/pkg/audit/log"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/api/limits"
	"github.com/proa-project/proa/internal/manifest"
)

// Settings are the part of the configuration file that is about auditing.
type Settings struct {
	// Policy is a file of kind Policy, in audit.k8s.io/v1. With none, nothing is audited.
	Policy string `json:"policy"`
	// Log is the file that is written.
	Log string `json:"log"`
	// MaxMegabytes is the size at which it is rotated, and MaxFiles how many old ones are kept.
	MaxMegabytes int `json:"maxMegabytes"`
	MaxFiles     int `json:"maxFiles"`
}

// Log is safe for concurrent use.
type Log struct {
	io.Closer
	policy  audit.PolicyRuleEvaluator
	sink    audit.Sink
	objects runtime.NegotiatedSerializer
}

// Open returns nil if the settings have no policy.
func Open(s Settings) (*Log, error) {
	if s.Policy == "" {
		return nil, nil
	}
	if s.MaxMegabytes < 0 || s.MaxFiles < 0 {
		return nil, errors.New("the audit log's maxMegabytes and maxFiles must not be negative")
	}
	text, err := manifest.ReadText(s.Policy)
	if err != nil {
		return nil, err
	}
	rules, err := policy.LoadPolicyFromBytes(text)
	if err != nil {
		return nil, fmt.Errorf("read the audit policy %s: %w", s.Policy, err)
	}
	file := &lumberjack.Logger{Filename: s.Log, MaxSize: cmp.Or(s.MaxMegabytes, 100), MaxBackups: cmp.Or(s.MaxFiles, 10)}
	if _, err := file.Write(nil); err != nil { // opens it, for its owner alone
		return nil, fmt.Errorf("open the audit log: %w", err)
	}
	return &Log{
		Closer: file,
		policy: policy.NewPolicyRuleEvaluator(rules),
		sink:   logbackend.NewBackend(file, logbackend.FormatJson, auditv1.SchemeGroupVersion),
		objects: runtime.NewSimpleNegotiatedSerializer(runtime.SerializerInfo{
			MediaType: runtime.ContentTypeJSON, Serializer: json.NewSerializerWithOptions(nil, nil, nil, json.SerializerOptions{}),
		}),
	}, nil
}

// Entry is the record of one request.
type Entry struct {
	log   *Log
	ctx   context.Context
	event *audit.AuditContext
}

// Begin records that a request has arrived, if the policy says so. attributes have no user if its
// credentials were refused. The request to go on with carries the entry, for admission to annotate.
func (l *Log) Begin(w http.ResponseWriter, r *http.Request, attributes authorizer.Attributes, received time.Time) (*Entry, *http.Request) {
	config := l.policy.EvaluatePolicyRule(attributes)
	if config.Level == auditapi.LevelNone {
		return nil, r
	}
	ctx := audit.WithAuditContext(r.Context())
	id := cmp.Or(types.UID(r.Header.Get(auditapi.HeaderAuditID)), uuid.NewUUID())
	audit.WithAuditID(ctx, id)
	w.Header().Set(auditapi.HeaderAuditID, string(id))
	r.Header.Set(auditapi.HeaderAuditID, string(id)) // for an extension's own log
	e := &Entry{l, ctx, audit.AuditContextFrom(ctx)}
	_ = e.event.Init(config, l.sink) // fails only the second time
	audit.LogRequestMetadata(ctx, r, received, attributes)
	e.event.ProcessEventStage(ctx, auditapi.StageRequestReceived)
	return e, r.WithContext(ctx)
}

// Impersonating records whom the request is served as.
func (e *Entry) Impersonating(who user.Info) {
	if e != nil {
		e.event.LogImpersonatedUser(who, "")
	}
}

// Authorized records the decision.
func (e *Entry) Authorized(allowed bool, reason string) {
	if e != nil {
		decision := map[bool]string{true: "allow", false: "forbid"}[allowed]
		audit.AddAuditAnnotations(e.ctx, "authorization.k8s.io/decision", decision, "authorization.k8s.io/reason", reason)
	}
}

// Received records the object in the request.
func (e *Entry) Received(o runtime.Object, resource schema.GroupVersionResource) {
	if e != nil {
		audit.LogRequestObject(e.ctx, o, resource.GroupVersion(), resource, "", e.log.objects)
	}
}

// ReceivedPatch records a patch, if it is JSON or YAML: anything else would spoil the line.
func (e *Entry) ReceivedPatch(patch []byte) {
	if e == nil || e.event.GetEventLevel().Less(auditapi.LevelRequest) {
		return
	}
	if limits.CheckYAML(patch) != nil {
		return
	}
	if patch, err := yaml.YAMLToJSON(patch); err == nil {
		audit.LogRequestPatch(e.ctx, patch)
	}
}

// WantsAnswers reports whether [Entry.Answered] records more than a status.
func (e *Entry) WantsAnswers() bool {
	return e != nil && e.event.GetEventLevel() == auditapi.LevelRequestResponse
}

// Answered records the object in the answer.
func (e *Entry) Answered(o runtime.Object) {
	if e != nil {
		audit.LogResponseObject(e.ctx, o, schema.GroupVersion{}, e.log.objects)
	}
}

// Stage writes a line. code is that of the answer.
func (e *Entry) Stage(stage auditapi.Stage, code int) {
	if e == nil {
		return
	}
	if e.event.GetEventResponseStatus() == nil {
		e.event.SetEventResponseStatus(&metav1.Status{})
	}
	e.event.SetEventResponseStatusCode(int32(code))
	e.event.ProcessEventStage(e.ctx, stage)
}
