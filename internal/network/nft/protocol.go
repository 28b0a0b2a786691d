//go:build linux

package nft

import (
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// ProtocolNumber returns the number of a protocol that the API names. TCP is the default.
func ProtocolNumber(p corev1.Protocol) uint8 {
	switch p {
	case corev1.ProtocolUDP:
		return unix.IPPROTO_UDP
	case corev1.ProtocolSCTP:
		return unix.IPPROTO_SCTP
	}
	return unix.IPPROTO_TCP
}
