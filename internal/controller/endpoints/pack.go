package endpoints

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const maxPerSlice = 100

// group is the endpoints that may share a slice: those with one address type and the same ports.
type group struct {
	addressType discoveryv1.AddressType
	ports       []corev1.EndpointPort
	endpoints   []discoveryv1.Endpoint
}

// groups is keyed by [groupKey].
type groups map[string]*group

func (gs groups) get(family corev1.IPFamily, ports []corev1.EndpointPort) *group {
	key := groupKey(string(family), ports)
	if gs[key] == nil {
		gs[key] = &group{addressType: discoveryv1.AddressType(family), ports: ports}
	}
	return gs[key]
}

func groupKey(family string, ports []corev1.EndpointPort) string {
	key := append(make([]byte, 0, 64), family...)
	for _, p := range ports {
		key = strconv.AppendInt(append(key, ' '), int64(p.Port), 10)
		for _, part := range []string{p.Name, string(p.Protocol), ptr.Deref(p.AppProtocol, "")} {
			key = append(append(key, ','), part...)
		}
	}
	return string(key)
}

func groupKeyOf(slice *discoveryv1.EndpointSlice) string {
	ports := make([]corev1.EndpointPort, len(slice.Ports))
	for i, p := range slice.Ports {
		ports[i] = corev1.EndpointPort{Name: ptr.Deref(p.Name, ""), Port: ptr.Deref(p.Port, 0), Protocol: ptr.Deref(p.Protocol, ""), AppProtocol: p.AppProtocol}
	}
	return groupKey(string(slice.AddressType), ports)
}

// identity tells endpoints apart. Pods on their node's network share an address.
type identity struct{ address, target string }

func identify(e *discoveryv1.Endpoint) (id identity) {
	if len(e.Addresses) > 0 {
		id.address = e.Addresses[0]
	}
	if e.TargetRef != nil {
		id.target = e.TargetRef.Name
	}
	return id
}

// slicePlan's slices share memory with what they were made from.
type slicePlan struct {
	// write holds new slices, which have no name yet, and changed ones.
	write  []*discoveryv1.EndpointSlice
	delete []*discoveryv1.EndpointSlice
}

// pack fits the wanted endpoints into slices with few writes. A group with no endpoints gets one
// empty slice. meta is what each slice's metadata should be, and has one owner.
func pack(meta metav1.ObjectMeta, wanted groups, existing []*discoveryv1.EndpointSlice) slicePlan {
	var p slicePlan
	var spare []*discoveryv1.EndpointSlice
	byGroup := map[string][]*discoveryv1.EndpointSlice{}
	for _, slice := range existing {
		switch key, owner := groupKeyOf(slice), metav1.GetControllerOfNoCopy(slice); {
		case slice.DeletionTimestamp != nil:
		case len(wanted) == 0 || owner == nil || owner.UID != meta.OwnerReferences[0].UID:
			p.delete = append(p.delete, slice)
		case wanted[key] == nil:
			spare = append(spare, slice)
		default:
			byGroup[key] = append(byGroup[key], slice)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		write, emptied := wanted[key].pack(meta, byGroup[key])
		p.write, spare = append(p.write, write...), append(spare, emptied...)
	}
	// One update in place of a create and a delete leaves no moment with both slices, or neither.
	for _, slice := range p.write {
		i := slices.IndexFunc(spare, func(s *discoveryv1.EndpointSlice) bool { return s.AddressType == slice.AddressType })
		if slice.Name == "" && i >= 0 {
			slice.ObjectMeta = withMeta(spare[i], meta).ObjectMeta
			spare = slices.Delete(spare, i, i+1)
		}
	}
	p.delete = append(p.delete, spare...)
	return p
}

// withMeta returns a shallow copy of slice with meta's labels, and its annotations if it has any.
func withMeta(slice *discoveryv1.EndpointSlice, meta metav1.ObjectMeta) *discoveryv1.EndpointSlice {
	edited := *slice
	if edited.Labels = meta.Labels; meta.Annotations != nil {
		edited.Annotations = meta.Annotations
	}
	return &edited
}

func (g *group) pack(meta metav1.ObjectMeta, existing []*discoveryv1.EndpointSlice) (write, emptied []*discoveryv1.EndpointSlice) {
	unplaced := make(map[identity]*discoveryv1.Endpoint, len(g.endpoints))
	for i := range g.endpoints {
		unplaced[identify(&g.endpoints[i])] = &g.endpoints[i]
	}
	var unchanged []*discoveryv1.EndpointSlice
	for i, old := range existing {
		slice := withMeta(old, meta)
		slice.Endpoints = make([]discoveryv1.Endpoint, 0, len(old.Endpoints))
		changed := !maps.Equal(old.Labels, slice.Labels) || !maps.Equal(old.Annotations, slice.Annotations)
		for j := range old.Endpoints {
			id := identify(&old.Endpoints[j])
			want := unplaced[id]
			changed = changed || !reflect.DeepEqual(want, &old.Endpoints[j])
			if want != nil {
				slice.Endpoints = append(slice.Endpoints, *want)
				delete(unplaced, id)
			}
		}
		switch {
		case len(slice.Endpoints) == 0 && (len(g.endpoints) > 0 || i > 0):
			emptied = append(emptied, old)
		case changed:
			write = append(write, slice)
		default:
			unchanged = append(unchanged, slice)
		}
	}

	var rest []discoveryv1.Endpoint
	for i := range g.endpoints {
		if e := &g.endpoints[i]; unplaced[identify(e)] == e {
			rest = append(rest, *e)
		}
	}
	fill := func(slice *discoveryv1.EndpointSlice) {
		n := max(min(maxPerSlice-len(slice.Endpoints), len(rest)), 0)
		slice.Endpoints, rest = append(slice.Endpoints, rest[:n]...), rest[n:]
	}
	for _, slice := range write {
		fill(slice)
	}
	for len(rest) > 0 || len(write)+len(unchanged) == 0 {
		var slice *discoveryv1.EndpointSlice
		if i := slices.IndexFunc(unchanged, func(s *discoveryv1.EndpointSlice) bool { return len(s.Endpoints)+len(rest) <= maxPerSlice }); i >= 0 {
			slice = unchanged[i]
		} else {
			slice = g.newSlice(meta)
		}
		fill(slice)
		write = append(write, slice)
	}
	return write, emptied
}

func (g *group) newSlice(meta metav1.ObjectMeta) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, AddressType: g.addressType}
	for _, p := range g.ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Port: &p.Port, Protocol: &p.Protocol, AppProtocol: p.AppProtocol})
	}
	return slice
}

// unlessDeleted makes no new slices for an owner that is being deleted, and may be waiting for them to go.
func (p slicePlan) unlessDeleted(owner metav1.Object) slicePlan {
	if owner.GetDeletionTimestamp() != nil {
		p.write = controller.Filter(p.write, func(slice *discoveryv1.EndpointSlice) bool { return slice.Name != "" })
	}
	return p
}

func (p slicePlan) apply(ctx context.Context, objects client.Typed[*discoveryv1.EndpointSlice]) error {
	err := controller.Each(p.write, func(slice *discoveryv1.EndpointSlice) (err error) {
		if slice.Name == "" {
			_, err = objects.Create(ctx, object.Copy(slice))
			return controller.IgnoreNamespaceEnding(err)
		}
		_, err = objects.Update(ctx, object.Copy(slice))
		return client.IgnoreNotFound(err)
	})
	if err != nil {
		return err // stale endpoints serve better than none
	}
	return controller.Each(p.delete, func(slice *discoveryv1.EndpointSlice) error {
		return objects.Delete(ctx, slice, metav1.DeleteOptions{})
	})
}

// manager is the value of the managed-by label on the slices that one controller writes.
type manager string

func (m manager) slicesOf(service object.Key) object.Query {
	return object.Query{Namespace: service.Namespace, Labels: labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: service.Name}), Filter: m.manages}
}

func (m manager) manages(o object.Object) bool {
	return o.GetLabels()[discoveryv1.LabelManagedBy] == string(m)
}

func (m manager) meta(owner object.Object, inherited map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: owner.GetNamespace(), GenerateName: owner.GetName() + "-",
		Labels:          labels.Merge(inherited, labels.Set{discoveryv1.LabelServiceName: owner.GetName(), discoveryv1.LabelManagedBy: string(m)}),
		OwnerReferences: []metav1.OwnerReference{controller.Reference(owner)}}
}

// onSlices wakes the Service of each slice that m manages, when the slice changes.
func (m manager) onSlices(c client.Client, wake func(object.Key)) controller.Rule {
	return controller.OnQuery(client.EndpointSlices(c), object.Query{Filter: m.manages}, func(before, after *discoveryv1.EndpointSlice) {
		for _, slice := range controller.Present(before, after) {
			wake(object.Key{Namespace: slice.Namespace, Name: cmp.Or(slice.Labels[discoveryv1.LabelServiceName], slice.Name)})
		}
	})
}
