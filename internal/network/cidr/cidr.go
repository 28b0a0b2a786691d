// Package cidr is arithmetic on address ranges.
package cidr

import (
	"net/netip"
	"slices"
)

// Subtract returns the prefixes that make up what is left of p without the holes, in order.
func Subtract(p netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	holes = slices.DeleteFunc(slices.Clone(holes), func(h netip.Prefix) bool { return !h.Overlaps(p) })
	if len(holes) == 0 {
		return []netip.Prefix{p}
	}
	if slices.ContainsFunc(holes, func(h netip.Prefix) bool { return h.Bits() <= p.Bits() }) {
		return nil
	}
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	return append(Subtract(netip.PrefixFrom(p.Addr(), p.Bits()+1), holes), Subtract(netip.PrefixFrom(upper, p.Bits()+1), holes)...)
}

// Contains reports whether any of the ranges holds the address.
func Contains(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}
