package kinds

import (
	"errors"
	"fmt"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
)

type trustBundle = certificatesv1.ClusterTrustBundle

func clusterTrustBundles() *Kind {
	return Def[*trustBundle]{
		Version: certificatesv1.SchemeGroupVersion, Plural: "clustertrustbundles",
		NeedsResourceVersion: true,
		ValidName:            anyPathSegment,
		Validate:             checkTrustBundle,
		Fields:               Fields[*trustBundle]{"spec.signerName": func(b *trustBundle) string { return b.Spec.SignerName }},
		Table: Table[*trustBundle]{NoAge: true, Columns: []Column[*trustBundle]{
			textColumn("SignerName", "The signer whose roots these are.", func(b *trustBundle) string { return orNone(b.Spec.SignerName) }),
		}},
	}.Build()
}

func checkTrustBundle(c Check, b, old *trustBundle) {
	s := &b.Spec
	checkBundleName(c.At("metadata", "name"), b.Name, s.SignerName, false)
	checkBundleName(c.At("metadata", "generateName"), b.GenerateName, s.SignerName, true)
	if s.SignerName != "" {
		checkSignerName(c.At("spec", "signerName"), s.SignerName)
	}
	if old != nil {
		c.At("spec", "signerName").Unchanged(s.SignerName, old.Spec.SignerName)
	}
	if c = c.At("spec", "trustBundle"); old != nil && s.TrustBundle == old.Spec.TrustBundle || !c.MaxBytes(s.TrustBundle, 1<<20) {
		return
	}
	anchors, err := parseCertificates([]byte(s.TrustBundle))
	if errors.Is(err, errNoCertificate) {
		c.Invalid("<value omitted>", "at least one trust anchor must be provided")
	} else if err != nil {
		c.Invalid("<value omitted>", err.Error())
	}
	var distinct seen[string]
	for i, anchor := range anchors {
		if !anchor.IsCA || !anchor.BasicConstraintsValid {
			c.Invalidf("<value omitted>", "entry %d does not have the CA bit set", i)
		} else if distinct.again(string(anchor.Raw)) {
			c.Invalidf("<value omitted>", "duplicate trust anchor (index %d)", i)
		}
	}
}

// checkBundleName requires a signer's bundles to be named after it, and no others to look so.
func checkBundleName(c Check, name, signer string, isPrefix bool) {
	prefix := ""
	if signer != "" {
		prefix = strings.ReplaceAll(signer, "/", ":") + ":"
	}
	switch rest, ok := strings.CutPrefix(name, prefix); {
	case name == "":
	case !ok:
		c.Invalid(name, fmt.Sprintf("ClusterTrustBundle for signerName %s must be named with prefix %s", signer, prefix))
	case signer == "" && strings.Contains(name, ":"):
		c.Invalid(name, `ClusterTrustBundle without signer name must not have ":" in its name`)
	default:
		c.Problems(name, apivalidation.NameIsDNSSubdomain(rest, isPrefix))
	}
}
