package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Require says why a request is allowed, or returns the Forbidden error that clients know.
func (a *Auth) Require(ctx context.Context, request authorizer.Attributes) (reason string, err error) {
	decision, reason, err := a.authorize(ctx, request)
	switch {
	case err != nil:
		return reason, apierrors.NewInternalError(err)
	case decision != authorizer.DecisionAllow:
		return reason, forbidden(request, reason)
	}
	return reason, nil
}

func forbidden(r authorizer.Attributes, reason string) error {
	message := fmt.Sprintf("User %q cannot %s ", r.GetUser().GetName(), r.GetVerb())
	resource := strings.TrimSuffix(r.GetResource()+"/"+r.GetSubresource(), "/")
	switch {
	case !r.IsResourceRequest():
		message += fmt.Sprintf("path %q", r.GetPath())
	case r.GetNamespace() == "":
		message += fmt.Sprintf("resource %q in API group %q at the cluster scope", resource, r.GetAPIGroup())
	default:
		message += fmt.Sprintf("resource %q in API group %q in the namespace %q", resource, r.GetAPIGroup(), r.GetNamespace())
	}
	if reason != "" {
		message += ": " + reason
	}
	return apierrors.NewForbidden(schema.GroupResource{Group: r.GetAPIGroup(), Resource: r.GetResource()}, r.GetName(), errors.New(message))
}
