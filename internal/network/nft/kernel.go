//go:build linux

package nft

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	// socketBuffer only bounds a transaction, which must be sent in one piece. It reserves nothing.
	socketBuffer = 256 << 20
	// elementsPerMessage keeps a list of elements under netlink's 64 KB for an attribute.
	elementsPerMessage = 400
)

// kernel is a pair of sockets that stay open, as closing one waits for an RCU grace period.
type kernel struct {
	conn   *nftables.Conn
	socket *netlink.Conn // the one under conn
	events *netlink.Conn
}

func ourTable() *nftables.Table {
	return &nftables.Table{Name: TableName, Family: nftables.TableFamilyINet}
}

func dial() (*kernel, error) {
	k := &kernel{}
	var err error
	k.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		k.socket = c
		return errors.Join(c.SetWriteBuffer(socketBuffer), c.SetReadBuffer(socketBuffer), c.SetOption(netlink.CapAcknowledge, true))
	}))
	if err != nil {
		return nil, err
	}
	if k.events, err = netlink.Dial(unix.NETLINK_NETFILTER, nil); err != nil {
		return nil, errors.Join(err, k.conn.CloseLasting())
	}
	if err := errors.Join(k.ignoreOwnEvents(), k.events.JoinGroup(unix.NFNLGRP_NFTABLES)); err != nil {
		k.close()
		return nil, fmt.Errorf("follow changes: %w", err)
	}
	return k, nil
}

func (k *kernel) close() {
	_ = k.events.Close()
	_ = k.conn.CloseLasting()
}

// ignoreOwnEvents has the kernel discard the notices of our own transactions.
func (k *kernel) ignoreOwnEvents() error {
	raw, err := k.socket.SyscallConn()
	if err != nil {
		return err
	}
	var name unix.Sockaddr
	if controlErr := raw.Control(func(fd uintptr) { name, err = unix.Getsockname(int(fd)) }); controlErr != nil || err != nil {
		return errors.Join(controlErr, err)
	}
	const senderOffset = 12 // of nlmsg_pid, which BPF reads as big-endian
	sender := binary.BigEndian.Uint32(native(name.(*unix.SockaddrNetlink).Pid))
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: sender, SkipFalse: 1},
		bpf.RetConstant{Val: 0},
		bpf.RetConstant{Val: 1 << 30},
	})
	if err != nil {
		return err
	}
	return k.events.SetBPF(filter)
}

// watch calls disturbed when somebody else may have changed our table, and otherChain when they have
// made or changed a chain elsewhere, until the sockets are closed.
func (k *kernel) watch(disturbed, otherChain func()) {
	for {
		messages, err := k.events.Receive()
		switch {
		case errors.Is(err, unix.ENOBUFS), err == nil && slices.ContainsFunc(messages, concernsUs):
			disturbed()
		case err != nil:
			return
		}
		if err != nil || slices.ContainsFunc(messages, announcesChain) {
			otherChain()
		}
	}
}

func announcesChain(m netlink.Message) bool {
	return m.Header.Type == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWCHAIN
}

// concernsUs relies on the table's name being the first attribute of every sort of notice.
func concernsUs(m netlink.Message) bool {
	const nameOffset = 8 // after nfgenmsg and the attribute's header
	return len(m.Data) > nameOffset && m.Data[0] == unix.NFPROTO_INET && bytes.HasPrefix(m.Data[nameOffset:], []byte(TableName+"\x00"))
}

// apply sends t's pending changes as one transaction, ordered so that nothing refers to what is not there.
func (k *kernel) apply(t *Table) error {
	if err := k.socket.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	c, table := k.conn, ourTable()
	if !t.inStep {
		c.AddTable(table) // so that deleting it cannot fail
		c.DelTable(table)
		c.AddTable(table)
	}
	var id uint32
	var errs []error
	for _, s := range t.sets.added {
		id++
		set := s.define(table, id)
		errs = append(errs, c.AddSet(set, nil))
		if !t.inStep && s.Timeout > 0 {
			errs = append(errs, inChunks(c.SetAddElements, set, k.remembered(set)))
		}
	}
	for _, chain := range t.chains.added {
		c.AddChain(&nftables.Chain{Table: table, Name: chain.Name, Type: chain.Type, Hooknum: chain.Hook, Priority: &chain.Priority})
	}
	for _, chain := range t.chains.added {
		for _, rule := range chain.Rules() {
			c.AddRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: chain.Name}, Exprs: rule})
		}
	}
	removed, added := map[string][]nftables.SetElement{}, map[string][]nftables.SetElement{}
	for e := range t.elements.removed {
		removed[e.Set] = append(removed[e.Set], nftables.SetElement{Key: []byte(e.Key)})
	}
	for e := range t.elements.added {
		element := nftables.SetElement{Key: []byte(e.Key), Val: []byte(e.Data)}
		if t.sets.owned[e.Set].value.ToChains {
			element.VerdictData = &expr.Verdict{Kind: expr.VerdictJump, Chain: string(e.Data)}
		}
		added[e.Set] = append(added[e.Set], element)
	}
	for name, elements := range removed {
		errs = append(errs, inChunks(c.SetDeleteElements, &nftables.Set{Table: table, Name: name}, elements))
	}
	for name, elements := range added {
		errs = append(errs, inChunks(c.SetAddElements, &nftables.Set{Table: table, Name: name}, elements))
	}
	for name := range t.chains.removed {
		c.FlushChain(&nftables.Chain{Table: table, Name: name})
	}
	for name := range t.sets.removed {
		c.DelSet(&nftables.Set{Table: table, Name: name})
	}
	for name := range t.chains.removed {
		c.DelChain(&nftables.Chain{Table: table, Name: name})
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return firstOf(c.Flush())
}

// firstOf keeps the first of a transaction's errors, from which the thousands after it follow.
func firstOf(err error) error {
	var many interface{ Unwrap() []error }
	for errors.As(err, &many) {
		err = many.Unwrap()[0]
	}
	return err
}

func (s Set) define(table *nftables.Table, id uint32) *nftables.Set {
	set := &nftables.Set{
		Table: table, ID: id, Name: s.Name, KeyType: s.Key.kind(),
		Dynamic: s.Timeout > 0, HasTimeout: s.Timeout > 0, Timeout: s.Timeout,
	}
	switch {
	case s.ToChains:
		set.IsMap, set.DataType = true, nftables.TypeVerdict
	case s.Data != nil:
		set.IsMap, set.DataType = true, s.Data.kind()
	}
	return set
}

// remembered returns what rules have put in a set, so that it outlives the table's replacement.
func (k *kernel) remembered(set *nftables.Set) []nftables.SetElement {
	elements, _ := k.conn.GetSetElements(set) // fails if the set is new
	for i, e := range elements {
		elements[i] = nftables.SetElement{Key: e.Key, Timeout: max(e.Expires, time.Millisecond)}
	}
	return elements
}

func inChunks(send func(*nftables.Set, []nftables.SetElement) error, set *nftables.Set, elements []nftables.SetElement) error {
	for chunk := range slices.Chunk(elements, elementsPerMessage) {
		if err := send(set, chunk); err != nil {
			return err
		}
	}
	return nil
}

// Remove deletes the table, if there is one.
func Remove() error {
	var c nftables.Conn
	c.DelTable(c.AddTable(ourTable()))
	return c.Flush()
}

// OtherChains signals that another program has made or changed a chain.
func (t *Table) OtherChains() <-chan struct{} { return t.otherChains }

// Inspect lends the table's connection to a function that reads other programs' rules.
func (t *Table) Inspect(read func(*nftables.Conn)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.kernel != nil && t.kernel.socket.SetDeadline(time.Now().Add(time.Minute)) == nil {
		read(t.kernel.conn)
	}
}
