package services_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/proa-project/proa/internal/apitest"
	"github.com/proa-project/proa/internal/cluster"
)

const (
	services  = "/api/v1/namespaces/default/services"
	addresses = "/apis/networking.k8s.io/v1/ipaddresses/"
)

func start(t *testing.T, ranges ...string) apitest.Caller {
	return apitest.Start(t, func(o *cluster.Options) {
		o.Network.Ranges.Services = nil
		for _, r := range ranges {
			o.Network.Ranges.Services = append(o.Network.Ranges.Services, netip.MustParsePrefix(r))
		}
	})
}

func service(name any, spec string) string {
	return fmt.Sprintf("{metadata: {name: s-%v}, spec: {ports: [{port: 80}], %s}}", name, spec)
}

func TestConcurrentServicesFillARangeWithoutSharingAnAddress(t *testing.T) {
	admin := start(t, "10.96.0.0/28")
	answers := admin.Race(20, "POST "+services, func(i int) string { return service(i, "") })
	given := map[string]bool{}
	for _, a := range answers[201] {
		given[a.At("spec", "clusterIP")] = true
	}
	// Of 16 addresses, two are not usable and one is the API's.
	if len(given) != 13 || len(answers[500]) != 7 {
		t.Fatalf("%d Services got %d addresses, and %d got none", len(answers[201]), len(given), len(answers[500]))
	}
	admin.Do("POST /apis/networking.k8s.io/v1/servicecidrs", "{metadata: {name: more}, spec: {cidrs: [10.97.0.0/28]}}").Want(201)
	admin.Do("POST "+services, service("next", "")).Want(201, `"clusterIP":"10.97.0.`)
}

func TestOnlyAStoredServiceHoldsItsAddressAndPort(t *testing.T) {
	admin := start(t, "10.96.0.0/24")
	fixed := func(name any, more string) string {
		return fmt.Sprintf("{metadata: {name: s-%v}, spec: {type: NodePort, clusterIP: 10.96.0.9, ports: [{port: 80, nodePort: 30009}], %s}}", name, more)
	}
	admin.Do("POST "+services+"?dryRun=All", fixed("dry", "")).Want(201)
	admin.Do("POST "+services, fixed("invalid", "sessionAffinity: a")).Want(422, "sessionAffinity")
	admin.Do("POST "+services, fixed("a", "")).Want(201)
	admin.Do("GET "+addresses+"10.96.0.9").Want(200, `"name":"s-a"`)
	admin.Do("POST "+services, fixed("b", "")).Want(422, "already allocated")
	admin.Do("PATCH "+services+"/s-a", "{spec: {type: ExternalName, externalName: example.test}}").Want(200)
	admin.Do("POST "+services, fixed("b", "")).Want(201)
	admin.Do("DELETE " + services + "/s-b").Want(200)
	admin.Do("POST "+services, fixed("c", "")).Want(201)
}

func TestDeletedAddressOfAServiceComesBack(t *testing.T) {
	admin := start(t, "10.96.0.0/24")
	admin.Do("DELETE " + addresses + "10.96.0.1").Want(200)
	admin.Await("GET "+addresses+"10.96.0.1", 200, `"name":"kubernetes"`)
}

func TestServiceGainsAndLosesItsSecondFamily(t *testing.T) {
	admin := start(t, "10.96.0.0/24", "fd00::/120")
	admin.Do("POST "+services, service("a", "")).Want(201, `"ipFamilies":["IPv4"]`)
	admin.Do("PATCH "+services+"/s-a", "{spec: {ipFamilyPolicy: PreferDualStack}}").Want(200, `"ipFamilies":["IPv4","IPv6"]`, `"fd00::`)
	admin.Do("PATCH "+services+"/s-a", "{spec: {ipFamilies: [IPv4]}}").Want(422, "must be 'SingleStack' to release")
	admin.Do("PATCH "+services+"/s-a", "{spec: {ipFamilyPolicy: SingleStack}}").Want(200, `"ipFamilies":["IPv4"]`, "!fd00::")
	admin.Do("GET "+addresses).Want(200, "!fd00::")
}
