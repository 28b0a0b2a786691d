package port

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"path"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	x509auth "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/client"
)

func (p *Port) guard(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := p.authenticate(r)
		if who == nil && err == nil {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		verb, subresources := needs(r)
		for i := 0; i < len(subresources) && err == nil; i++ {
			who.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: verb, Version: "v1", Resource: "nodes", Subresource: subresources[i], Name: p.Node}
			review := &authorizationv1.SubjectAccessReview{Spec: *who.DeepCopy()}
			review, err = client.For[*authorizationv1.SubjectAccessReview](authorizationv1.SchemeGroupVersion, "subjectaccessreviews")(p.Client).Create(r.Context(), review)
			if err == nil && review.Status.Allowed {
				api.ServeHTTP(w, r)
				return
			}
		}
		if err != nil {
			p.Log.Warn("cannot ask the cluster about a caller of the node's API", "error", err)
			http.Error(w, "the cluster cannot be asked who may call", http.StatusServiceUnavailable)
			return
		}
		http.Error(w, fmt.Sprintf("Forbidden (user=%s, verb=%s, resource=nodes, subresource(s)=%v)", who.User, verb, subresources), http.StatusForbidden)
	})
}

// authenticate returns nil for a caller whom the cluster does not know.
func (p *Port) authenticate(r *http.Request) (*authorizationv1.SubjectAccessReviewSpec, error) {
	options := x509auth.DefaultVerifyOptions()
	options.Roots = x509.NewCertPool()
	options.Roots.AddCert(p.CA)
	if answer, known, _ := x509auth.New(options, x509auth.CommonNameUserConversion).AuthenticateRequest(r); known {
		return &authorizationv1.SubjectAccessReviewSpec{User: answer.User.GetName(), Groups: append([]string{user.AllAuthenticated}, answer.User.GetGroups()...)}, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "bearer") || token == "" {
		return nil, nil
	}
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	review, err := client.For[*authenticationv1.TokenReview](authenticationv1.SchemeGroupVersion, "tokenreviews")(p.Client).Create(r.Context(), review)
	if err != nil || !review.Status.Authenticated {
		return nil, err
	}
	found := review.Status.User
	who := &authorizationv1.SubjectAccessReviewSpec{User: found.Username, UID: found.UID, Groups: found.Groups, Extra: map[string]authorizationv1.ExtraValue{}}
	for key, values := range found.Extra {
		who.Extra[key] = authorizationv1.ExtraValue(values)
	}
	return who, nil
}

// needs returns the verb that a request needs on any one of the node's subresources.
func needs(r *http.Request) (verb string, subresources []string) {
	first, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(r.URL.Path), "/"), "/")
	if verb = "get"; r.Method != http.MethodGet && r.Method != http.MethodHead {
		verb = "create"
	}
	switch first {
	case "stats", "metrics":
		return verb, []string{first}
	case "logs":
		return verb, []string{"log"}
	case "pods", "runningpods":
		return verb, []string{"pods", "proxy"}
	case "healthz":
		return verb, []string{"healthz", "proxy"}
	case "exec", "attach", "portForward": // a WebSocket opens with GET
		verb = "create"
	}
	return verb, []string{"proxy"}
}
