package job

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
)

// RunTTL deletes each Job ttlSecondsAfterFinished after it finishes, until ctx ends.
func RunTTL(ctx context.Context, env controller.Env) error {
	return controller.Expire(ctx, env, client.Jobs(env.Client), metav1.DeletePropagationForeground, func(job *batchv1.Job) time.Time {
		end, ttl := Finished(job), job.Spec.TTLSecondsAfterFinished
		if end == nil || ttl == nil || end.LastTransitionTime.IsZero() {
			return time.Time{}
		}
		return controller.After(end.LastTransitionTime.Time, int64(*ttl))
	})
}
