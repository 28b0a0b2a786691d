// Package certificate answers the requests for Kubernetes' own signers, clears away old requests, and
// publishes the API server's CA as a trust bundle.
//
// It approves only a node's client certificate, and only for someone who may ask for one. It signs
// only what is approved and within its signer's rules, never a CA, and never past the life of its own.
package certificate

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// Permission may be granted after a request is made, and nothing here would hear of that.
const askAgainAfter = time.Minute

type request = certificatesv1.CertificateSigningRequest

type authority struct {
	controller.Env
	requests client.Typed[*request]
	ca       *tls.Certificate
}

// Run approves and signs requests until ctx ends.
func Run(ctx context.Context, env controller.Env, ca *tls.Certificate) error {
	a := &authority{env, client.CertificateSigningRequests(env.Client), ca}
	loop := controller.NewLoop("CertificateSigningRequest", env.Log, a.sync)
	return loop.Run(ctx, controller.Self(loop, a.requests))
}

func condition(csr *request, kind certificatesv1.RequestConditionType) *certificatesv1.CertificateSigningRequestCondition {
	for i, c := range csr.Status.Conditions {
		if c.Type == kind && c.Status == corev1.ConditionTrue {
			return &csr.Status.Conditions[i]
		}
	}
	return nil
}

func addCondition(csr *request, kind certificatesv1.RequestConditionType, reason, message string) {
	csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message, LastUpdateTime: metav1.Now()})
}

func (a *authority) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	csr, err := a.requests.Find(ctx, key)
	if csr == nil || !ourSigner(csr.Spec.SignerName) || len(csr.Status.Certificate) > 0 ||
		condition(csr, certificatesv1.CertificateDenied) != nil || condition(csr, certificatesv1.CertificateFailed) != nil {
		return controller.Next{}, err
	}
	asked, problem := examine(csr)
	switch {
	case condition(csr, certificatesv1.CertificateApproved) == nil:
		if problem != nil || csr.Spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName {
			return controller.Next{}, nil
		}
		return a.approve(ctx, csr, asked)
	case problem != nil:
		return controller.Next{}, controller.UpdateStatus(ctx, a.requests, csr, func(csr *request) {
			addCondition(csr, certificatesv1.CertificateFailed, "SignerValidationFailure", problem.Error())
		})
	}
	signed, err := sign(a.ca, csr, asked, time.Now())
	if err != nil {
		return controller.Next{}, err
	}
	return controller.Next{}, controller.UpdateStatus(ctx, a.requests, csr, func(csr *request) { csr.Status.Certificate = signed })
}

func (a *authority) approve(ctx context.Context, csr *request, asked *x509.CertificateRequest) (controller.Next, error) {
	permissions := []struct{ subresource, words string }{{"selfnodeclient", "self kubelet"}, {"nodeclient", "kubelet"}}
	if csr.Spec.Username != asked.Subject.CommonName {
		permissions = permissions[1:]
	}
	for _, p := range permissions {
		allowed, err := a.allowed(ctx, csr, p.subresource)
		if err != nil {
			return controller.Next{}, err
		}
		if allowed {
			csr = object.Copy(csr)
			addCondition(csr, certificatesv1.CertificateApproved, "AutoApproved", "Auto approving "+p.words+" client certificate after SubjectAccessReview.")
			_, err = a.requests.UpdateSubresource(ctx, "approval", csr)
			return controller.Next{}, client.IgnoreNotFound(err)
		}
	}
	return controller.Next{At: time.Now().Add(askAgainAfter)}, nil
}

func (a *authority) allowed(ctx context.Context, csr *request, subresource string) (bool, error) {
	asker := csr.Spec.DeepCopy()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: asker.Username, UID: asker.UID, Groups: asker.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "create", Group: certificatesv1.GroupName, Version: "*",
			Resource: a.requests.Resource.Resource, Subresource: subresource},
	}}
	for key, values := range asker.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	review, err := client.For[*authorizationv1.SubjectAccessReview](authorizationv1.SchemeGroupVersion, "subjectaccessreviews")(a.Client).Create(ctx, review)
	return err == nil && review.Status.Allowed, err
}
