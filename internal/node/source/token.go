package source

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Token asks for a token of the pod's service account, which ends with the pod. An empty audience
// is the API server.
func Token(ctx context.Context, api client.Client, pod *corev1.Pod, audience string, seconds *int64) (*authenticationv1.TokenRequest, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	if audience != "" {
		request.Spec.Audiences = []string{audience}
	}
	if seconds != nil {
		request.Spec.ExpirationSeconds = new(*seconds)
	}
	account := object.Key{Namespace: pod.Namespace, Name: pod.Spec.ServiceAccountName}
	answer, err := api.Create(ctx, client.ServiceAccounts(api).Target(account, "token"), request)
	if err != nil {
		return nil, err
	}
	token, ok := answer.(*authenticationv1.TokenRequest)
	if !ok {
		return nil, fmt.Errorf("the server answered a TokenRequest with %T", answer)
	}
	return token, nil
}
