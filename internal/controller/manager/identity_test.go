package manager_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller/manager"
)

func TestNamespaceDefaultsComeBack(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.delete("serviceaccounts/default", background)
		c.patch("configmaps/kube-root-ca.crt", `data: {ca.crt: ""}`)
		c.settle()
		want(c, "the account exists", c.exists("serviceaccounts/default"), true)
		want(c, "the CA", get(c, client.ConfigMaps, "kube-root-ca.crt").Data["ca.crt"], "the CA")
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
	}, func(config *manager.Config) {
		config.LegacyToken = func(account *corev1.ServiceAccount, _ *corev1.Secret) (string, error) {
			return "for " + account.Name, nil
		}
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
