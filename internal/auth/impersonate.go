package auth

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Impersonate returns the user that a request is to be served as, if its sender may act as them.
//
// The verb "impersonate" on each part of an identity allows all that the identity may do. The
// constrained verb "impersonate:MODE" allows only those requests for which the sender also has the
// verb "impersonate-on:MODE:VERB".
func (a *Auth) Impersonate(ctx context.Context, request authorizer.AttributesRecord, wanted *user.DefaultInfo) (user.Info, error) {
	if wanted.Name == "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("requested %#v without impersonating a user name", wanted))
	}
	for _, mode := range constrainedModes(request.User, wanted) {
		on := request
		on.Verb = "impersonate-on:" + mode + ":" + request.Verb
		if _, err := a.Require(ctx, on); err != nil {
			continue
		}
		if who, err := a.become(ctx, request.User, wanted, mode); err == nil {
			return who, nil
		}
	}
	return a.become(ctx, request.User, wanted, "")
}

// constrainedModes returns those that could cover an identity.
func constrainedModes(sender user.Info, wanted *user.DefaultInfo) []string {
	node, isNode := strings.CutPrefix(wanted.Name, nodeUserPrefix)
	_, _, notAccount := serviceaccount.SplitUsername(wanted.Name)
	_, _, notFromAccount := serviceaccount.SplitUsername(sender.GetName())
	_, unnamedExtra := wanted.Extra[""]
	switch {
	case slices.Contains(wanted.Groups, user.SystemPrivilegedGroup), slices.Contains(wanted.Groups, ""), unnamedExtra:
		return nil
	case !isNode && notAccount != nil:
		return []string{"user-info"}
	case wanted.UID != "" || len(wanted.Groups) > 0 || len(wanted.Extra) > 0:
		return nil // nodes and service accounts have fixed ones
	case !isNode:
		return []string{"serviceaccount"}
	case node == "":
		return nil
	case notFromAccount == nil && slices.Equal(sender.GetExtra()[serviceaccount.NodeNameKey], []string{node}):
		return []string{"associated-node", "arbitrary-node"}
	}
	return []string{"arbitrary-node"}
}

// become checks the right to each part of an identity. With no mode, it is the unconstrained one.
func (a *Auth) become(ctx context.Context, sender user.Info, wanted *user.DefaultInfo, mode string) (user.Info, error) {
	verb, group := "impersonate", ""
	if mode != "" {
		verb, group = verb+":"+mode, authenticationv1.GroupName
	}
	part := func(group, resource, name string) authorizer.AttributesRecord {
		return authorizer.AttributesRecord{User: sender, Verb: verb, ResourceRequest: true, APIGroup: group, APIVersion: "v1", Resource: resource, Name: name}
	}
	who, name := *wanted, part(group, "users", wanted.Name)
	if namespace, account, err := serviceaccount.SplitUsername(wanted.Name); err == nil {
		name.Resource, name.Namespace, name.Name = "serviceaccounts", namespace, account
		if len(who.Groups) == 0 {
			who.Groups = serviceaccount.MakeGroupNames(namespace)
		}
	} else if strings.HasSuffix(mode, "-node") {
		name.Resource, name.Name, who.Groups = "nodes", strings.TrimPrefix(wanted.Name, nodeUserPrefix), []string{user.NodesGroup}
		if mode == "associated-node" {
			name.Name = "*" // the sender's token says which
		}
	}

	parts := []authorizer.AttributesRecord{name}
	if wanted.UID != "" {
		parts = append(parts, part(authenticationv1.GroupName, "uids", wanted.UID))
	}
	for _, g := range wanted.Groups {
		parts = append(parts, part(group, "groups", g))
	}
	for _, key := range slices.Sorted(maps.Keys(wanted.Extra)) {
		for _, value := range wanted.Extra[key] {
			extra := part(authenticationv1.GroupName, "userextras", value)
			extra.Subresource = key
			parts = append(parts, extra)
		}
	}
	for _, p := range parts {
		if _, err := a.Require(ctx, p); err != nil {
			return nil, err
		}
	}
	if who.Name == user.Anonymous && !slices.Contains(who.Groups, user.AllUnauthenticated) {
		who.Groups = append(slices.Clip(who.Groups), user.AllUnauthenticated)
	}
	return authenticated(&who), nil
}
