package config

import (
	"reflect"

	"github.com/proa-project/proa/internal/cluster/state"
)

// Inherit gives a server that has joined each of the cluster's settings that it has left at its default.
func (c *Config) Inherit(cluster state.Common) {
	own := state.Common{Network: c.Network, TokenIssuer: c.TokenIssuer, CertificateNames: c.CertificateNames}
	inherit(reflect.ValueOf(&own).Elem(), reflect.ValueOf(state.Common{Network: Default().Network}), reflect.ValueOf(cluster))
	c.Network, c.TokenIssuer, c.CertificateNames = own.Network, own.TokenIssuer, own.CertificateNames
}

func inherit(own, initial, cluster reflect.Value) {
	if reflect.DeepEqual(own.Interface(), initial.Interface()) {
		own.Set(cluster)
	} else if own.Kind() == reflect.Struct {
		for i := range own.NumField() {
			inherit(own.Field(i), initial.Field(i), cluster.Field(i))
		}
	}
}
