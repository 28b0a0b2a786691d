package admission

import (
	"bytes"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// certificates lets only those who hold a right over a signer act in its name.
func (b builtIn) certificates() []admission.Interface {
	type (
		request    = certificatesv1.CertificateSigningRequest
		podRequest = certificatesv1.PodCertificateRequest
		bundle     = certificatesv1.ClusterTrustBundle
	)
	requests := certificatesv1.Resource("certificatesigningrequests")
	return []admission.Interface{
		&rule[*request]{resource: requests, subresources: []string{"approval"}, on: onUpdate, validate: func(ctx context.Context, w write[*request]) error {
			return b.checkSigner(ctx, w.GetUserInfo(), "approve", "approve requests with", w.Old.Spec.SignerName)
		}},
		&rule[*request]{resource: requests, subresources: []string{"status"}, on: onUpdate, validate: func(ctx context.Context, w write[*request]) error {
			if bytes.Equal(w.Object.Status.Certificate, w.Old.Status.Certificate) && equality.Semantic.DeepEqual(w.Object.Status.Conditions, w.Old.Status.Conditions) {
				return nil
			}
			return b.checkSigner(ctx, w.GetUserInfo(), "sign", "sign requests with", w.Old.Spec.SignerName)
		}},
		&rule[*podRequest]{resource: certificatesv1.Resource("podcertificaterequests"), subresources: []string{"status"}, on: onUpdate,
			validate: func(ctx context.Context, w write[*podRequest]) error {
				if equality.Semantic.DeepEqual(w.Object.Status, w.Old.Status) {
					return nil
				}
				return b.checkSigner(ctx, w.GetUserInfo(), "sign", "sign requests with", w.Old.Spec.SignerName)
			}},
		&rule[*bundle]{resource: certificatesv1.Resource("clustertrustbundles"), on: onWrite, validate: func(ctx context.Context, w write[*bundle]) error {
			if w.Object.Spec.SignerName == "" || !w.creating() && w.Object.Spec == w.Old.Spec {
				return nil
			}
			return b.checkSigner(ctx, w.GetUserInfo(), "attest", "attest for", w.Object.Spec.SignerName)
		}},
		&rule[*request]{resource: requests, on: onCreate, validate: func(_ context.Context, w write[*request]) error {
			return checkSubject(&w.Object.Spec)
		}},
	}
}

func (b builtIn) checkSigner(ctx context.Context, who user.Info, verb, doing, signer string) error {
	domain, _, _ := strings.Cut(signer, "/")
	for _, name := range []string{signer, domain + "/*"} {
		decision, _, _ := b.authorizer.Authorize(ctx, authorizer.AttributesRecord{
			User: who, Verb: verb, APIGroup: certificatesv1.GroupName, APIVersion: "*", Resource: "signers", Name: name, ResourceRequest: true,
		})
		if decision == authorizer.DecisionAllow {
			return nil
		}
	}
	return fmt.Errorf("user not permitted to %s signerName %q", doing, signer)
}

// checkSubject refuses to start on a certificate that no role binding could ever take back.
func checkSubject(spec *certificatesv1.CertificateSigningRequestSpec) error {
	if spec.SignerName != certificatesv1.KubeAPIServerClientSignerName {
		return nil
	}
	subject, err := subjectOf(spec)
	if slices.Contains(subject.Organization, user.SystemPrivilegedGroup) {
		return fmt.Errorf("use of %s signer with %s group is not allowed", spec.SignerName, user.SystemPrivilegedGroup)
	}
	return err
}

func subjectOf(spec *certificatesv1.CertificateSigningRequestSpec) (pkix.Name, error) {
	block, _ := pem.Decode(spec.Request)
	if block == nil {
		return pkix.Name{}, errors.New("the request is not in PEM form")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return pkix.Name{}, err
	}
	return request.Subject, nil
}
