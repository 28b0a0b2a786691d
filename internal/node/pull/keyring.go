package pull

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// login is one entry of a Docker configuration file.
type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Auth     string `json:"auth"`
	scope    string
	// nodes says that it comes from a provider, and so is not the pod's.
	nodes bool
}

// logins returns the entries of the Secrets that are for a repository, the most specific first.
func logins(secrets []*corev1.Secret, repository string) []login {
	var found []login
	for _, secret := range secrets {
		var file struct {
			Auths map[string]login `json:"auths"`
		}
		// The API has checked that it is JSON. Entries of the wrong shape match nothing.
		switch secret.Type {
		case corev1.SecretTypeDockerConfigJson:
			_ = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &file)
		case corev1.SecretTypeDockercfg:
			_ = json.Unmarshal(secret.Data[corev1.DockerConfigKey], &file.Auths)
		default:
		}
		for scope, entry := range file.Auths {
			if !covers(scope, repository) {
				continue
			}
			if pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(entry.Auth, "=\r\n")); err == nil && len(pair) > 0 {
				entry.Username, entry.Password, _ = strings.Cut(string(pair), ":")
			}
			entry.scope = scope
			found = append(found, entry)
		}
	}
	slices.SortStableFunc(found, func(a, b login) int { return cmp.Compare(b.scope, a.scope) })
	return found
}

// covers reports whether a scope, such as *.example.com:5000/team, includes a repository.
func covers(scope, repository string) bool {
	if !strings.Contains(scope, "://") {
		scope = "https://" + scope
	}
	pattern, err := url.Parse(scope)
	target, targetErr := url.Parse("https://" + repository)
	if err != nil || targetErr != nil {
		return false
	}
	host, prefix := pattern.Hostname(), pattern.Path
	if strings.HasPrefix(prefix+"/", "/v1/") || strings.HasPrefix(prefix+"/", "/v2/") {
		prefix = prefix[len("/v1"):]
	}
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		host = "docker.io"
	}
	// With its dots as slashes, a * stands for part of one label only.
	matched, _ := path.Match(strings.ReplaceAll(host, ".", "/"), strings.ReplaceAll(target.Hostname(), ".", "/"))
	return matched && pattern.Port() == target.Port() && strings.HasPrefix(target.Path, prefix)
}
