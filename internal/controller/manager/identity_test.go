package manager_test

import (
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/proa-project/proa/internal/client"
)

func TestNamespaceDefaultsComeBack(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.delete("serviceaccounts/default", background)
		c.patch("configmaps/kube-root-ca.crt", `data: {ca.crt: ""}`)
		c.settle()
		want(c, "the account exists", c.exists("serviceaccounts/default"), true)
		want(c, "the CA", get(c, client.ConfigMaps, "kube-root-ca.crt").Data["ca.crt"], string(c.config.RootCA))
		want(c, "trust bundles", each(all(c, client.ClusterTrustBundles), func(b *certificatesv1.ClusterTrustBundle) string { return b.Spec.TrustBundle }), string(c.config.RootCA))
	})
}

func TestTokenSecretLastsAsLongAsItsAccount(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("serviceaccounts/robot", "{}")
		c.create("secrets/token", "{type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: robot}}}")
		c.settle()
		want(c, "token", string(get(c, client.Secrets, "token").Data["token"]), "for robot")
		c.delete("serviceaccounts/robot", background)
		c.settle()
		want(c, "the Secret exists", c.exists("secrets/token"), false)
	})
}

func TestRolesAggregate(t *testing.T) {
	simulate(t, func(c *cluster) {
		verbs := func() string {
			return each(get(c, client.ClusterRoles, "top").Rules, func(r rbacv1.PolicyRule) string { return r.Verbs[0] })
		}
		c.create("clusterroles/top", "aggregationRule: {clusterRoleSelectors: [{matchLabels: {to: top}}]}")
		c.create("clusterroles/middle", "{metadata: {labels: {to: top}}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {to: middle}}]}}")
		c.create("clusterroles/reader", `{metadata: {labels: {to: middle}}, rules: [{verbs: [get], apiGroups: [""], resources: [pods]}]}`)
		c.settle()
		want(c, "verbs", verbs(), "get")
		c.delete("clusterroles/reader", background)
		c.settle()
		want(c, "verbs", verbs(), "")
	})
}
