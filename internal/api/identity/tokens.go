package identity

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/auth"
	"github.com/proa-project/proa/internal/object"
)

func (id identity) get(resource string, key object.Key) (object.Object, error) {
	record := id.api.Store().Get(corev1.Resource(resource), key)
	if record == nil {
		return nil, apierrors.NewNotFound(corev1.Resource(resource), key.Name)
	}
	return record.Object, nil
}

func refTo(o object.Object) auth.Ref { return auth.Ref{Name: o.GetName(), UID: o.GetUID()} }

func (id identity) issueToken(_ context.Context, req *api.Request, body object.Object) (object.Object, error) {
	request := body.(*authenticationv1.TokenRequest)
	if request.Name != "" && request.Name != req.Key.Name {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: authenticationv1.GroupName, Kind: "TokenRequest"}, req.Key.Name, field.ErrorList{
			field.Invalid(field.NewPath("metadata", "name"), request.Name, "must match the service account name if specified"),
		})
	}
	account, err := id.get("serviceaccounts", req.Key)
	if err != nil {
		return nil, err
	}
	if request.UID != "" && request.UID != account.GetUID() {
		return nil, apierrors.NewConflict(authenticationv1.Resource("TokenRequest"), req.Key.Name,
			fmt.Errorf("the UID in the token request (%s) does not match the UID of the service account (%s)", request.UID, account.GetUID()))
	}
	subject := auth.Subject{Namespace: req.Key.Namespace, ServiceAccount: refTo(account)}
	if ref := request.Spec.BoundObjectRef; ref != nil {
		if err := id.bind(&subject, ref); err != nil {
			return nil, err
		}
	}
	if len(request.Spec.Audiences) == 0 {
		request.Spec.Audiences = []string{id.auth.Tokens.Issuer()}
	}
	token, renew, err := id.auth.Tokens.Issue(subject, request.Spec.Audiences, time.Duration(*request.Spec.ExpirationSeconds)*time.Second)
	if err != nil {
		return nil, fmt.Errorf("sign a token: %w", err)
	}
	if req.DryRun {
		token = ""
	}
	request.Name, request.UID, request.CreationTimestamp = req.Key.Name, account.GetUID(), metav1.Now()
	request.Status = authenticationv1.TokenRequestStatus{Token: token, ExpirationTimestamp: metav1.NewTime(renew)}
	return request, nil
}

func (id identity) bind(subject *auth.Subject, ref *authenticationv1.BoundObjectReference) error {
	key := object.Key{Namespace: subject.Namespace, Name: ref.Name}
	var resource string
	var bound *auth.Ref
	switch gvk := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind); gvk.GroupKind() {
	case schema.GroupKind{Kind: "Pod"}:
		resource, bound = "pods", &subject.Pod
	case schema.GroupKind{Kind: "Secret"}:
		resource, bound = "secrets", &subject.Secret
	case schema.GroupKind{Kind: "Node"}:
		resource, bound, key.Namespace = "nodes", &subject.Node, ""
	default:
		return apierrors.NewBadRequest(fmt.Sprintf("cannot bind token to object of type %s", gvk))
	}
	o, err := id.get(resource, key)
	if err != nil {
		return err
	}
	if pod, ok := o.(*corev1.Pod); ok {
		if pod.Spec.ServiceAccountName != subject.ServiceAccount.Name {
			return apierrors.NewBadRequest(fmt.Sprintf("cannot bind token for serviceaccount %q to pod running with different serviceaccount name.", subject.ServiceAccount.Name))
		}
		subject.Node.Name = pod.Spec.NodeName
		if node, err := id.get("nodes", object.Key{Name: pod.Spec.NodeName}); err == nil {
			subject.Node = refTo(node)
		}
	}
	if ref.UID != "" && ref.UID != o.GetUID() {
		return apierrors.NewConflict(schema.GroupResource{Resource: ref.Kind}, ref.Name, fmt.Errorf("the UID in the bound object reference "+
			"(%s) does not match the UID in record. The object might have been deleted and then recreated", ref.UID))
	}
	*bound = refTo(o)
	return nil
}

func (id identity) reviewToken(ctx context.Context, _ *api.Request, body object.Object) (object.Object, error) {
	review := body.(*authenticationv1.TokenReview)
	if review.Spec.Token == "" {
		return nil, apierrors.NewBadRequest("token is required for TokenReview in authentication")
	}
	who, audiences, err := id.auth.Token(ctx, review.Spec.Token, review.Spec.Audiences)
	if review.Status.Authenticated = err == nil; err != nil { // the rest is echoed, as upstream does
		review.Status.Error = err.Error()
	} else {
		review.Status.User, review.Status.Audiences = auth.UserInfo(who), audiences
	}
	return review, nil
}

func reviewSelf(_ context.Context, req *api.Request, _ object.Object) (object.Object, error) {
	return &authenticationv1.SelfSubjectReview{
		CreationTimestamp: metav1.Now(),
		Status:            authenticationv1.SelfSubjectReviewStatus{UserInfo: auth.UserInfo(req.User)},
	}, nil
}
