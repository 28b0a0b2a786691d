package certificate

import (
	"cmp"
	"context"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
)

const (
	answeredLife   = time.Hour
	unansweredLife = 24 * time.Hour
	podRequestLife = 30 * time.Minute
)

// RunCleaner deletes the requests of any signer once they are of no more use, until ctx ends.
func RunCleaner(ctx context.Context, env controller.Env) error {
	return controller.Expire(ctx, env, client.CertificateSigningRequests(env.Client), metav1.DeletePropagationBackground, func(csr *request) time.Time {
		answer := cmp.Or(condition(csr, certificatesv1.CertificateDenied), condition(csr, certificatesv1.CertificateFailed))
		var expired time.Time
		if issued, err := cert.ParseCertsPEM(csr.Status.Certificate); err == nil {
			answer, expired = condition(csr, certificatesv1.CertificateApproved), issued[0].NotAfter
		}
		if answer == nil || answer.LastUpdateTime.IsZero() {
			return csr.CreationTimestamp.Add(unansweredLife)
		}
		// Whoever waits for a certificate gets to see it, however old it was when it came.
		if earliest := answer.LastUpdateTime.Add(skew); !expired.IsZero() && expired.Before(earliest) {
			expired = earliest
		}
		return controller.Earliest(answer.LastUpdateTime.Add(answeredLife), expired)
	})
}

// RunPodRequestCleaner does the same for PodCertificateRequests.
func RunPodRequestCleaner(ctx context.Context, env controller.Env) error {
	return controller.Expire(ctx, env, client.PodCertificateRequests(env.Client), metav1.DeletePropagationBackground,
		func(r *certificatesv1.PodCertificateRequest) time.Time {
			return r.CreationTimestamp.Add(podRequestLife)
		})
}
