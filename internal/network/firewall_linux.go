package network

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/proa-project/proa/internal/network/nft"
)

// watchFirewalls warns of each firewall once, whether it started before us or after, until ctx ends.
func (n *Network) watchFirewalls(ctx context.Context) {
	warned := map[string]bool{}
	for {
		n.table.Inspect(func(conn *nftables.Conn) { n.warnOfFirewalls(conn, warned) })
		if await(ctx, n.table.OtherChains(), "") != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second): // for the rest of its rules
		}
	}
}

// warnOfFirewalls names other programs' rules that would drop pods' traffic. A packet must pass every
// table, so nothing in ours can overrule them, and theirs are not ours to edit.
func (n *Network) warnOfFirewalls(conn *nftables.Conn, warned map[string]bool) {
	chains, err := conn.ListChains()
	if err != nil {
		return
	}
	for _, c := range chains {
		if c.Table.Name == nft.TableName || c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward && *c.Hooknum != *nftables.ChainHookInput {
			continue
		}
		served := slices.ContainsFunc(n.NodeIPs, func(addr netip.Addr) bool {
			return c.Table.Family == nftables.TableFamilyINet || c.Table.Family == nftables.TableFamily(nft.FamilyOf(addr))
		})
		firewalld := c.Table.Name == "firewalld" && c.Name == "filter_FORWARD"
		drops := c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		name := fmt.Sprint(c.Table.Family, c.Table.Name, " ", c.Name)
		if !served || !firewalld && !drops || warned[name] || mentionsOurLinks(conn, chains, c.Table) {
			continue
		}
		warned[name] = true
		remedy := fmt.Sprintf(`accept what enters or leaves by the links "%s*"`, linkPrefix)
		switch iptables := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "iptables", nftables.TableFamilyIPv6: "ip6tables"}[c.Table.Family]; {
		case firewalld:
			remedy = fmt.Sprintf("firewall-cmd --permanent --zone=trusted --add-interface=%s+ && firewall-cmd --reload", linkPrefix)
		case iptables != "" && c.Name == "FORWARD":
			remedy = fmt.Sprintf("%[1]s -I FORWARD -i %[2]s+ -j ACCEPT && %[1]s -I FORWARD -o %[2]s+ -j ACCEPT", iptables, linkPrefix)
		case iptables != "" && c.Name == "INPUT":
			remedy = fmt.Sprintf("%s -I INPUT -i %s+ -j ACCEPT", iptables, linkPrefix)
		}
		n.Log.Warn("another program's firewall rules, such as Docker's, ufw's or firewalld's, will drop pods' traffic",
			"table", c.Table.Name, "chain", c.Name, "remedy", remedy)
	}
}

// mentionsOurLinks reports whether somebody has already made room for us in a table.
func mentionsOurLinks(conn *nftables.Conn, chains []*nftables.Chain, table *nftables.Table) bool {
	for _, c := range chains {
		if c.Table.Name != table.Name || c.Table.Family != table.Family {
			continue
		}
		rules, _ := conn.GetRules(table, c) // rules that cannot be read do not count
		for _, rule := range rules {
			for _, e := range rule.Exprs {
				if test, ok := e.(*expr.Cmp); ok && bytes.HasPrefix(test.Data, []byte(linkPrefix)) {
					return true
				}
			}
		}
	}
	return false
}
