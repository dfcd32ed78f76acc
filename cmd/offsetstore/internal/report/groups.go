package report

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// AskGroups serves a flag that only Kafka has the answer to.
func AskGroups(ctx context.Context, o *stores.Opener, locations []stores.Location, flag string) (groups []cluster.Group, _ error) {
	for _, l := range locations {
		if l.Group == "" || o.NeedBroker(l, flag) != nil {
			return nil, cli.Usagef("a store keeps positions, and only Kafka knows a group's members and state; %s needs --bootstrap-server and --group", flag)
		}
		b, err := o.Broker(ctx, l)
		if err != nil {
			return nil, err
		}
		g, err := b.Group(ctx, l.Group)
		if err != nil {
			return nil, err
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// DescribeGroups shows the members or else the state of the command line's groups.
func (d *Describer) DescribeGroups(ctx context.Context, o *stores.Opener, members bool) error {
	l, err := o.Named(o.Group) // only Kafka is asked, so a directory in the environment leaves no doubt
	locations := []stores.Location{l}
	if d.AllGroups {
		locations, err = o.Locations(ctx, true)
	}
	if err != nil {
		return err
	}
	groups, err := AskGroups(ctx, o, locations, map[bool]string{true: "--members", false: "--state"}[members])
	if err != nil {
		return err
	}
	for _, g := range groups {
		if g.State == cluster.Dead && !d.AllGroups {
			return fmt.Errorf("there is no group %q in Kafka; a consumer that joins no group has no members or state", g.Name)
		}
		if members && len(g.Members) == 0 {
			o.Console.Say("Group %q has no members.", g.Name)
		}
	}
	if members {
		return o.Console.Table(membersTable(groups, d.Verbose))
	}
	return o.Console.Table(StateTable(groups))
}

// StateTable has a row for each group.
func StateTable(groups []cluster.Group) output.Table {
	table := output.NewTable("GROUP", "COORDINATOR", "ASSIGNMENT-STRATEGY", "STATE", "#MEMBERS")
	for _, g := range groups {
		table.Add(g.Name, fmt.Sprintf("%s:%d", g.Coordinator.Host, g.Coordinator.Port), g.Strategy, g.State, strconv.Itoa(len(g.Members)))
	}
	return table
}

func membersTable(groups []cluster.Group, verbose bool) output.Table {
	table := output.NewTable("GROUP", "CONSUMER-ID", "HOST", "CLIENT-ID", "#PARTITIONS", "ASSIGNMENT")
	for _, g := range groups {
		for _, m := range g.Members {
			var count int
			var topics []string
			for _, t := range m.Assigned.Sorted() {
				count += len(t.Partitions)
				topics = append(topics, t.Topic+":"+strings.ReplaceAll(strings.Trim(fmt.Sprint(t.Partitions), "[]"), " ", ","))
			}
			table.Add(g.Name, m.ID, m.Host, m.ClientID, strconv.Itoa(count), strings.Join(topics, ";"))
		}
	}
	if !verbose {
		return table.Without("ASSIGNMENT")
	}
	return table
}
