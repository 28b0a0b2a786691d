package auth

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/lru"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const (
	// secretIssuer marks the tokens that are kept in Secrets, and last as long as those do.
	secretIssuer = "kubernetes/serviceaccount"
	// leeway allows for clocks that differ, and is how long a token outlasts its object's deletion time.
	leeway = time.Minute
	// projectedLifetime is what the token that every pod gets asks for. It is told to renew after that
	// long but stays valid, while its pod exists, for extendedLifetime: many programs read it only once.
	projectedLifetime = 3607 * time.Second
	extendedLifetime  = 365 * 24 * time.Hour
	rememberedTokens  = 4096
)

var errOtherIssuer = errors.New("not a service account token")

// Tokens issues and verifies the tokens of service accounts.
type Tokens struct {
	store     *store.Store
	key       *ecdsa.PrivateKey
	keyID     func() (string, error)
	audiences []string
	verified  *lru.Cache // SHA-256 of a token → *verifiedToken
}

// Ref names an object that a token is bound to.
type Ref struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// Subject says whose a token is, and which objects it lasts no longer than. A node beside a pod
// only tells where the pod runs.
type Subject struct {
	Namespace      string `json:"namespace"`
	Node           Ref    `json:"node,omitzero"`
	Pod            Ref    `json:"pod,omitzero"`
	Secret         Ref    `json:"secret,omitzero"`
	ServiceAccount Ref    `json:"serviceaccount"`
	WarnAfter      int64  `json:"warnafter,omitempty"`
}

type claims struct {
	jwt.RegisteredClaims
	Bound Subject `json:"kubernetes.io,omitzero"`

	// These are for secretIssuer alone.
	Namespace   string    `json:"kubernetes.io/serviceaccount/namespace,omitempty"`
	SecretName  string    `json:"kubernetes.io/serviceaccount/secret.name,omitempty"`
	AccountName string    `json:"kubernetes.io/serviceaccount/service-account.name,omitempty"`
	AccountUID  types.UID `json:"kubernetes.io/serviceaccount/service-account.uid,omitempty"`
}

type verifiedToken struct {
	claims
	user user.Info
}

func newTokens(config Config) *Tokens {
	return &Tokens{
		store: config.Store, key: config.TokenKey, audiences: []string{config.Issuer}, verified: lru.New(rememberedTokens),
		keyID: sync.OnceValues(func() (string, error) {
			der, err := x509.MarshalPKIXPublicKey(config.TokenKey.Public())
			sum := sha256.Sum256(der)
			return base64.RawURLEncoding.EncodeToString(sum[:]), err
		}),
	}
}

// Issuer is the URL that tokens name as their issuer.
func (t *Tokens) Issuer() string { return t.audiences[0] }

// Audiences are those that the API accepts. The slice is shared.
func (t *Tokens) Audiences() []string { return t.audiences }

// Issue returns a bound token, and the time by which to renew it.
func (t *Tokens) Issue(subject Subject, audiences []string, lifetime time.Duration) (string, time.Time, error) {
	now := time.Now().Truncate(time.Second)
	renew := now.Add(lifetime)
	expires := renew
	if subject.Pod.Name != "" && lifetime == projectedLifetime && slices.Equal(audiences, t.audiences) {
		subject.WarnAfter, expires = renew.Unix(), now.Add(extendedLifetime)
	}
	token, err := t.sign(&claims{Bound: subject,
		Issuer:    t.Issuer(),
		Subject:   serviceaccount.MakeUsername(subject.Namespace, subject.ServiceAccount.Name),
		Audience:  audiences,
		ID:        string(uuid.NewUUID()),
		IssuedAt:  jwt.NewNumericDate(now),
		NotBefore: jwt.NewNumericDate(now),
		ExpiresAt: jwt.NewNumericDate(expires)})
	return token, renew, err
}

// IssueForSecret returns a token that is valid for as long as the Secret holds it.
func (t *Tokens) IssueForSecret(account *corev1.ServiceAccount, secret *corev1.Secret) (string, error) {
	return t.sign(&claims{
		Issuer: secretIssuer, Subject: serviceaccount.MakeUsername(account.Namespace, account.Name),
		Namespace: account.Namespace, SecretName: secret.Name, AccountName: account.Name, AccountUID: account.UID,
	})
}

func (t *Tokens) sign(c *claims) (string, error) {
	id, err := t.keyID()
	if err != nil {
		return "", err
	}
	token := jwt.NewWithClaims(jwt.SigningMethodES256, c)
	token.Header = map[string]any{"alg": token.Method.Alg(), "kid": id}
	return token.SignedString(t.key)
}

// JSONWebKey is the public key that tokens are verified with, as RFC 7517 writes it.
func (t *Tokens) JSONWebKey() (map[string]string, error) {
	id, err := t.keyID()
	if err != nil {
		return nil, err
	}
	point, err := t.key.PublicKey.Bytes() // 4, then x and y
	if err != nil {
		return nil, err
	}
	encode := base64.RawURLEncoding.EncodeToString
	return map[string]string{"use": "sig", "kty": "EC", "kid": id, "crv": "P-256", "alg": "ES256", "x": encode(point[1:33]), "y": encode(point[33:])}, nil
}

func (t *Tokens) verify(token string, wanted []string) (user.Info, []string, error) {
	v, err := t.parse(token)
	if errors.Is(err, errOtherIssuer) {
		return nil, nil, err
	}
	if err == nil {
		err = t.stillValid(v, token)
	}
	if err != nil {
		return nil, nil, invalidToken(err)
	}
	matched := authenticator.Audiences(v.Audience).Intersect(wanted)
	if len(matched) == 0 {
		return nil, nil, invalidToken(fmt.Errorf("token audiences %q is invalid for the target audiences %q", []string(v.Audience), wanted))
	}
	return v.user, matched, nil
}

// parse checks the signature, which is the costly part and the only one that is remembered.
func (t *Tokens) parse(token string) (*verifiedToken, error) {
	sum := sha256.Sum256([]byte(token))
	if v, ok := t.verified.Get(sum); ok {
		return v.(*verifiedToken), nil
	}
	v, ours := &verifiedToken{}, false
	_, err := jwt.ParseWithClaims(token, &v.claims, func(*jwt.Token) (any, error) {
		if ours = v.Issuer == t.Issuer() || v.Issuer == secretIssuer; !ours {
			return nil, errOtherIssuer
		}
		return &t.key.PublicKey, nil
	}, jwt.WithValidMethods([]string{jwt.SigningMethodES256.Alg()}), jwt.WithoutClaimsValidation())
	if !ours {
		return nil, errOtherIssuer
	}
	if err != nil {
		return nil, err
	}
	if v.Issuer == secretIssuer {
		v.Audience, v.Bound = t.audiences, Subject{Namespace: v.Namespace, ServiceAccount: Ref{v.AccountName, v.AccountUID}}
	} else if v.ExpiresAt == nil || v.NotBefore == nil {
		return nil, errors.New("service account token has no period of validity")
	}
	b := &v.Bound
	info := serviceaccount.ServiceAccountInfo{
		Namespace: b.Namespace, Name: b.ServiceAccount.Name, UID: string(b.ServiceAccount.UID),
		PodName: b.Pod.Name, PodUID: string(b.Pod.UID), NodeName: b.Node.Name, NodeUID: string(b.Node.UID),
	}
	if v.ID != "" {
		info.CredentialID = "JTI=" + v.ID
	}
	v.user = authenticated(info.UserInfo())
	t.verified.Add(sum, v)
	return v, nil
}

func (t *Tokens) stillValid(v *verifiedToken, token string) error {
	now, b := time.Now(), &v.Bound
	if err := t.exists("serviceaccounts", b.Namespace, b.ServiceAccount, now); err != nil {
		return err
	}
	switch {
	case v.Issuer == secretIssuer:
		secret := find[*corev1.Secret](t.store, "", "secrets", b.Namespace, v.SecretName)
		if secret == nil || secret.DeletionTimestamp != nil || secret.Labels["kubernetes.io/legacy-token-invalid-since"] != "" ||
			subtle.ConstantTimeCompare(secret.Data[corev1.ServiceAccountTokenKey], []byte(token)) != 1 {
			return errors.New("token has been invalidated")
		}
	case now.After(v.ExpiresAt.Add(leeway)):
		return errors.New("service account token has expired")
	case now.Before(v.NotBefore.Add(-leeway)):
		return errors.New("service account token is not valid yet")
	case b.Pod.Name != "":
		return t.exists("pods", b.Namespace, b.Pod, now)
	case b.Secret.Name != "":
		return t.exists("secrets", b.Namespace, b.Secret, now)
	case b.Node.Name != "":
		return t.exists("nodes", "", b.Node, now)
	}
	return nil
}

func (t *Tokens) exists(resource, namespace string, ref Ref, now time.Time) error {
	o := find[object.Object](t.store, "", resource, namespace, ref.Name)
	switch {
	case o == nil:
		return fmt.Errorf("service account token has been invalidated: %s %q not found", resource, ref.Name)
	case o.GetUID() != ref.UID:
		return fmt.Errorf("service account token has been invalidated: the UID of %s %q (%s) does not match the claim (%s)", resource, ref.Name, o.GetUID(), ref.UID)
	case o.GetDeletionTimestamp() != nil && now.After(o.GetDeletionTimestamp().Add(leeway)):
		return fmt.Errorf("service account token has been invalidated: %s %q has been deleted", resource, ref.Name)
	}
	return nil
}
