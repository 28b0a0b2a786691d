package pull

import "testing"

func TestCredentialsCoverOnlyTheirRegistry(t *testing.T) {
	for _, c := range []struct {
		scope, repository string
		want              bool
	}{
		{"https://index.docker.io/v1/", "docker.io/library/nginx", true},
		{"registry.example", "registry.example/team/app", true},
		{"registry.example/team", "registry.example/team/app", true},
		{"*.registry.example", "eu.registry.example/app", true},
		{"*.registry.example", "a.b.registry.example/app", false},
		{"registry.example", "registry.example.test/app", false},
		{"registry.example", "registry.example:5000/app", false},
		{"registry.example/team", "registry.example/other/app", false},
	} {
		if got := covers(c.scope, c.repository); got != c.want {
			t.Errorf("%s covers %s: %v", c.scope, c.repository, got)
		}
	}
}
