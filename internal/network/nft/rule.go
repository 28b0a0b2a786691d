//go:build linux

package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rule is a sequence of tests and actions. Each function here returns a piece of one.
type Rule []expr.Any

// All joins pieces into a rule.
func All(pieces ...Rule) Rule { return slices.Concat(pieces...) }

// register is where each piece keeps its operand. Concatenations go on into the following ones.
const register = unix.NFT_REG32_00

// Family is an IP version.
type Family uint8

// The two families.
const (
	IPv4 Family = unix.NFPROTO_IPV4
	IPv6 Family = unix.NFPROTO_IPV6
)

// FamilyOf returns the family of addr.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Name gives a chain's or set's name the family's suffix.
func (f Family) Name(base string) string {
	if f == IPv4 {
		return base + "4"
	}
	return base + "6"
}

// Unspecified returns the family's zero address.
func (f Family) Unspecified() netip.Addr {
	if f == IPv4 {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// Only matches the family's packets. It must come before any test of an address.
func (f Family) Only() Rule { return meta(expr.MetaKeyNFPROTO, nftables.TypeNFProto).Is(byte(f)) }

// Source is the packet's source address.
func (f Family) Source() Field { return f.address(12, 8) }

// Destination is the packet's destination address.
func (f Family) Destination() Field { return f.address(16, 24) }

func (f Family) address(offset4, offset6 uint32) Field {
	if f == IPv4 {
		return payload(expr.PayloadBaseNetworkHeader, offset4, nftables.TypeIPAddr)
	}
	return payload(expr.PayloadBaseNetworkHeader, offset6, nftables.TypeIP6Addr)
}

// Field is something about a packet that can be compared or looked up.
type Field struct {
	kind nftables.SetDatatype
	load func(register uint32) Rule
}

func payload(base expr.PayloadBase, offset uint32, kind nftables.SetDatatype) Field {
	return Field{kind, func(r uint32) Rule {
		return Rule{&expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: kind.Bytes}}
	}}
}

func meta(key expr.MetaKey, kind nftables.SetDatatype) Field {
	return Field{kind, func(r uint32) Rule { return Rule{&expr.Meta{Key: key, Register: r}} }}
}

func connection(key expr.CtKey) Field {
	return Field{nftables.TypeInteger, func(r uint32) Rule { return Rule{&expr.Ct{Key: key, Register: r}} }}
}

// Protocol is the packet's transport protocol.
func Protocol() Field { return meta(expr.MetaKeyL4PROTO, nftables.TypeInetProto) }

// Port is the packet's destination port.
func Port() Field { return payload(expr.PayloadBaseTransportHeader, 2, nftables.TypeInetService) }

// Random is a number from first to first+n-1, drawn anew for each packet.
func Random(first, n int) Field {
	return Field{nftables.TypeMark, func(r uint32) Rule {
		return Rule{&expr.Numgen{Register: r, Type: unix.NFT_NG_RANDOM, Modulus: uint32(n), Offset: uint32(first)}}
	}}
}

func (f Field) bitwise(mask, xor []byte) Field {
	return Field{f.kind, func(r uint32) Rule {
		return append(f.load(r), &expr.Bitwise{SourceRegister: r, DestRegister: r, Len: f.kind.Bytes, Mask: mask, Xor: xor})
	}}
}

// Masked is the field with only its leading bits kept.
func (f Field) Masked(bits int) Field {
	return f.bitwise(net.CIDRMask(bits, 8*int(f.kind.Bytes)), make([]byte, f.kind.Bytes))
}

func (f Field) compare(op expr.CmpOp, value []byte) Rule {
	return append(f.load(register), &expr.Cmp{Op: op, Register: register, Data: value})
}

// Is matches if the field starts with these bytes.
func (f Field) Is(value ...byte) Rule { return f.compare(expr.CmpOpEq, value) }

// Within matches an address in p.
func (f Field) Within(p netip.Prefix) Rule {
	return f.Masked(p.Bits()).Is(p.Masked().Addr().AsSlice()...)
}

// Outside matches an address that is not in p.
func (f Field) Outside(p netip.Prefix) Rule {
	return f.Masked(p.Bits()).compare(expr.CmpOpNeq, p.Masked().Addr().AsSlice())
}

func (f Field) hasAny(bits uint32) Rule {
	return f.bitwise(native(bits), native(0)).compare(expr.CmpOpNeq, native(0))
}

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }
func port(n uint16) []byte   { return binary.BigEndian.AppendUint16(nil, n) }

// Ports matches a protocol's destination ports from first to last.
func Ports(protocol uint8, first, last uint16) Rule {
	if first == last {
		return All(Protocol().Is(protocol), Port().Is(port(first)...))
	}
	return All(Protocol().Is(protocol), Port().load(register),
		Rule{&expr.Range{Op: expr.CmpOpEq, Register: register, FromData: port(first), ToData: port(last)}})
}

// NeighbourDiscovery matches what IPv6 has in place of ARP.
func NeighbourDiscovery() Rule {
	const solicitation, advertisement = 135, 136
	return All(Protocol().Is(unix.IPPROTO_ICMPV6), payload(expr.PayloadBaseTransportHeader, 0, nftables.TypeICMP6Type).load(register),
		Rule{&expr.Range{Op: expr.CmpOpEq, Register: register, FromData: []byte{solicitation}, ToData: []byte{advertisement}}})
}

// From matches packets that arrived on a link whose name starts with prefix.
func From(prefix string) Rule {
	return meta(expr.MetaKeyIIFNAME, nftables.TypeIFName).Is([]byte(prefix)...)
}

// Through matches packets that leave on a link whose name starts with prefix.
func Through(prefix string) Rule {
	return meta(expr.MetaKeyOIFNAME, nftables.TypeIFName).Is([]byte(prefix)...)
}

func route(query expr.Fib, op expr.CmpOp, value uint32) Rule {
	query.Register = register
	return Rule{&query, &expr.Cmp{Op: op, Register: register, Data: native(value)}}
}

// ToThisMachine matches packets for any of the machine's addresses.
func ToThisMachine() Rule {
	return route(expr.Fib{FlagDADDR: true, ResultADDRTYPE: true}, expr.CmpOpEq, unix.RTN_LOCAL)
}

// FromElsewhere matches packets whose source is none of the machine's addresses.
func FromElsewhere() Rule {
	return route(expr.Fib{FlagSADDR: true, ResultADDRTYPE: true}, expr.CmpOpNeq, unix.RTN_LOCAL)
}

// Spoofed matches packets whose source is not routed through the link that they came in on.
func Spoofed() Rule {
	return route(expr.Fib{FlagSADDR: true, FlagIIF: true, ResultOIF: true}, expr.CmpOpEq, 0)
}

// Established matches the packets that follow a connection's first, and errors about them.
func Established() Rule {
	return connection(expr.CtKeySTATE).hasAny(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)
}

// Redirected matches connections whose destination has been rewritten.
func Redirected() Rule {
	const destinationNAT = 1 << 5 // IPS_DST_NAT
	return connection(expr.CtKeySTATUS).hasAny(destinationNAT)
}

func mark() Field { return meta(expr.MetaKeyMARK, nftables.TypeMark) }

func rewriteMark(bit, value uint32) Rule {
	return append(mark().bitwise(native(^bit), native(value)).load(register),
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: register})
}

// Mark sets a bit of the packet's mark.
func Mark(bit uint32) Rule { return rewriteMark(bit, bit) }

// TakeMark matches packets whose mark has the bit, and clears it.
func TakeMark(bit uint32) Rule { return All(mark().hasAny(bit), rewriteMark(bit, 0)) }

// Key is a concatenation of fields, to be looked up in a set.
type Key []Field

func (k Key) load() Rule {
	var rule Rule
	next := uint32(register)
	for _, field := range k {
		rule = append(rule, field.load(next)...)
		next += (field.kind.Bytes + 3) / 4
	}
	return rule
}

func (k Key) kind() nftables.SetDatatype {
	if len(k) == 1 {
		return k[0].kind
	}
	kinds := make([]nftables.SetDatatype, len(k))
	for i, field := range k {
		kinds[i] = field.kind
	}
	return nftables.MustConcatSetType(kinds...)
}

// In matches if the set holds the key.
func (k Key) In(set string) Rule {
	return append(k.load(), &expr.Lookup{SourceRegister: register, SetName: set})
}

// Dispatch goes to the chain that the set maps the key to, if any.
func (k Key) Dispatch(set string) Rule {
	return append(k.load(), &expr.Lookup{SourceRegister: register, SetName: set, IsDestRegSet: true, DestRegister: unix.NFT_REG_VERDICT})
}

// Remember adds the key to a set that has a timeout, or restarts its timer.
func (k Key) Remember(set string) Rule {
	return append(k.load(), &expr.Dynset{SrcRegKey: register, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE})
}

// Redirect sends the connection to the address and port that the set maps the key to, if any.
func (k Key) Redirect(f Family, set string) Rule {
	return append(k.load(), &expr.Lookup{SourceRegister: register, SetName: set, IsDestRegSet: true, DestRegister: register},
		f.redirect(register+f.Source().kind.Bytes/4))
}

// RedirectTo sends the connection to one address and port.
func RedirectTo(to netip.AddrPort) Rule {
	return Rule{
		&expr.Immediate{Register: register, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: register + 4, Data: port(to.Port())},
		FamilyOf(to.Addr()).redirect(register + 4),
	}
}

func (f Family) redirect(portRegister uint32) expr.Any {
	return &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f), RegAddrMin: register, RegProtoMin: portRegister, Specified: true}
}

// Masquerade gives the connection the address of the link that it leaves on. Its port is random, as
// connections that race for the same port lose their first packet.
func Masquerade() Rule { return Rule{&expr.Masq{FullyRandom: true}} }

// Untracked keeps the packet from connection tracking.
func Untracked() Rule { return Rule{&expr.Notrack{}} }

// Accept ends the base chain.
func Accept() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictAccept}} }

// Drop discards the packet.
func Drop() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictDrop}} }

// Return goes back to the calling chain.
func Return() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictReturn}} }

// Refuse returns the rules that answer as a closed port does. A reset, unlike ICMP, has no rate limit.
func Refuse() []Rule {
	return []Rule{
		append(Protocol().Is(unix.IPPROTO_TCP), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}),
		{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}},
	}
}

// Value is a key or a datum of a set's element. Add its parts in the order of the set's fields.
type Value string

// Addr appends an address.
func (v Value) Addr(addr netip.Addr) Value { return v + Value(addr.AsSlice()) }

// Protocol appends a transport protocol, padded as in a concatenation.
func (v Value) Protocol(p uint8) Value { return v + Value([]byte{p, 0, 0, 0}) }

// Port appends a port, padded as in a concatenation.
func (v Value) Port(p uint16) Value { return v + Value(append(port(p), 0, 0)) }

// Number appends a number as Random draws it.
func (v Value) Number(n int) Value { return v + Value(native(uint32(n))) }

// Addr starts a Value with an address.
func Addr(addr netip.Addr) Value { return Value("").Addr(addr) }
