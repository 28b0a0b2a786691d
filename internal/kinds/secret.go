package kinds

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"
)

func secrets() *Kind {
	type secret = corev1.Secret
	secretType := func(s *secret) string { return string(s.Type) }
	return Def[*secret]{
		Version: corev1.SchemeGroupVersion, Plural: "secrets", Namespaced: true,
		Default:  defaultSecret,
		Validate: checkSecret,
		Fields:   Fields[*secret]{"type": secretType},
		Table: Table[*secret]{Columns: []Column[*secret]{
			textColumn("Type", "What the secret is used for.", secretType),
			column("Data", "string", "The number of keys.", func(s *secret) any { return int64(len(s.Data)) }),
		}},
	}.Build()
}

func defaultSecret(s *corev1.Secret) {
	orValue(&s.Type, corev1.SecretTypeOpaque)
	if len(s.StringData) == 0 {
		return
	}
	data := make(map[string][]byte, len(s.Data)+len(s.StringData))
	maps.Copy(data, s.Data)
	for key, value := range s.StringData {
		data[key] = []byte(value)
	}
	s.Data, s.StringData = data, nil
}

func checkSecret(c Check, s, old *corev1.Secret) {
	data := c.At("data")
	if old != nil {
		c.At("type").Unchanged(s.Type, old.Type)
		if isTrue(old.Immutable) {
			checkSealed(c.At("immutable"), isTrue(s.Immutable))
			checkSealed(data, maps.EqualFunc(s.Data, old.Data, bytes.Equal))
		}
	}
	size := 0
	for key, value := range s.Data {
		checkDataKey(data.Key(key), key)
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		data.TooLong(corev1.MaxSecretSize)
	}

	has := func(key string) bool { _, ok := s.Data[key]; return ok }
	require := func(key string) bool {
		if !has(key) {
			data.Key(key).Required("")
		}
		return has(key)
	}
	requireJSON := func(key string) {
		if !require(key) {
			return
		}
		if err := json.Unmarshal(s.Data[key], new(map[string]any)); err != nil {
			data.Key(key).Invalid("<secret contents redacted>", err.Error())
		}
	}
	switch s.Type {
	case corev1.SecretTypeServiceAccountToken:
		c.At("metadata", "annotations").Key(corev1.ServiceAccountNameKey).NotEmpty(s.Annotations[corev1.ServiceAccountNameKey])
	case corev1.SecretTypeDockercfg:
		requireJSON(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		requireJSON(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if !has(corev1.BasicAuthUsernameKey) && !has(corev1.BasicAuthPasswordKey) {
			require(corev1.BasicAuthUsernameKey)
			require(corev1.BasicAuthPasswordKey)
		}
	case corev1.SecretTypeSSHAuth:
		if len(s.Data[corev1.SSHAuthPrivateKey]) == 0 {
			data.Key(corev1.SSHAuthPrivateKey).Required("")
		}
	case corev1.SecretTypeTLS:
		require(corev1.TLSCertKey)
		require(corev1.TLSPrivateKeyKey)
		if _, err := tls.X509KeyPair(s.Data[corev1.TLSCertKey], s.Data[corev1.TLSPrivateKeyKey]); err != nil {
			c.Warn("%v", err)
		}
	}
}
