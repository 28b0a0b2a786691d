package backup

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Report hears of a backup that has been saved to a file, or has failed.
type Report func(ctx context.Context, file string, failure error)

// Note records the last backup in the ConfigMap kube-system/proa-backup, for `proa status` and alerts.
func Note(ctx context.Context, c client.Client, file string, failure error, log *slog.Logger) {
	if failure != nil {
		log.Error("the scheduled backup failed", "error", failure)
	}
	edit := func(note *corev1.ConfigMap) bool {
		if failure == nil {
			note.Data = map[string]string{"time": time.Now().UTC().Format(time.RFC3339), "file": file}
		} else if note.Data == nil {
			note.Data = map[string]string{"error": failure.Error()}
		} else {
			note.Data["error"] = failure.Error()
		}
		return true
	}
	note := &corev1.ConfigMap{Namespace: metav1.NamespaceSystem, Name: "proa-backup"}
	_, err := client.ConfigMaps(c).Modify(ctx, object.KeyOf(note), edit)
	if apierrors.IsNotFound(err) && edit(note) {
		_, err = client.ConfigMaps(c).Create(ctx, note)
	}
	if err != nil && ctx.Err() == nil {
		log.Warn("cannot record the backup in the cluster", "error", err)
	}
}
