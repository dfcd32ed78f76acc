package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/offsetstore/offsetstore/sqlstore"
)

func (a *app) groupsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "groups [--state [STATE,...]]",
		Short: "List the groups in a database or in Kafka",
		Long: `List the groups that have positions in a database, or the consumer groups that Kafka knows.
--state adds what Kafka says of each, and shows only those in the states that follow it.`,
		Example: `  offsetstore --store postgres://db/app groups
  offsetstore --bootstrap-server localhost:9092 groups --state stable,empty`,
		Args: cobra.MaximumNArgs(1),
	}
	states := cmd.Flags().String("state", "", "show each group's state in Kafka")
	cmd.Flag("state").NoOptDefVal = anyState
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		if len(args) > 0 && *states != anyState {
			return usagef("groups takes no argument, except states after --state")
		} else if len(args) > 0 {
			*states = args[0]
		}
		locations, err := a.locations(ctx, true)
		if err != nil {
			return err
		}
		if len(locations) == 0 {
			a.say("There are no groups.")
		}
		if *states != "" {
			return a.listStates(ctx, locations, strings.Split(strings.ToLower(*states), ","))
		}
		for _, l := range locations {
			if _, err := fmt.Fprintln(a.out, cell(l.group)); err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

const anyState = "any"

var groupStates = []string{anyState, "empty", "stable", "preparingrebalance", "completingrebalance", "assigning", "reconciling", "dead"}

func (a *app) listStates(ctx context.Context, locations []location, wanted []string) error {
	for _, state := range wanted {
		if !slices.Contains(groupStates, state) {
			return usagef("%q is not one of the states %s", state, strings.Join(groupStates[1:], ", "))
		}
	}
	groups, err := a.askGroups(ctx, locations, "--state")
	if err != nil {
		return err
	}
	table := [][]string{{"GROUP", "STATE"}}
	for _, g := range groups {
		if slices.Contains(wanted, anyState) || slices.Contains(wanted, strings.ToLower(g.state)) {
			table = append(table, []string{cell(g.name), cell(g.state)})
		}
	}
	return writeTable(a.out, table)
}

func addAllGroups(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("all-groups", false, "every group in the database or in Kafka, in place of --group")
}

// locations returns the store of the command line or, for all groups, that of each.
func (a *app) locations(ctx context.Context, allGroups bool) ([]location, error) {
	if !allGroups {
		l, err := a.location()
		return []location{l}, err
	}
	if a.group != "" {
		return nil, usagef("--group does not go with a list of all groups")
	}
	l, err := a.locationOf(everyGroup)
	if err != nil {
		return nil, err
	}
	var names []string
	switch {
	case l.isDirectory():
		return nil, usagef("%s has no groups: a directory holds the positions of one consumer, and only a database or Kafka those of several", l)
	case l.kind == kafkaKind:
		names, err = a.groupsInKafka(ctx, l)
	default:
		names, err = a.groupsInSQL(ctx, l)
	}
	slices.Sort(names)
	locations := make([]location, len(names))
	for i, name := range names {
		locations[i] = location{l.kind, l.address, name}
	}
	return locations, err
}

// everyGroup stands in where a store needs a group's name.
const everyGroup = "*"

func (a *app) groupsInKafka(ctx context.Context, l location) (names []string, _ error) {
	b, err := a.dial(ctx, l.address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	listed, err := b.admin.ListGroups(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask Kafka at %s for groups: %w", b.servers, err)
	}
	for name, g := range listed {
		if g.ProtocolType == "consumer" || g.ProtocolType == "" { // one that has only had commits has no type
			names = append(names, name)
		}
	}
	return names, nil
}

func (a *app) groupsInSQL(ctx context.Context, l location) (names []string, _ error) {
	if l.missing() {
		return nil, errMissingStore(l)
	}
	db, err := a.connect(l, reading)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	if _, err := sqlstore.Open(ctx, db, l.group, sqlstore.ReadOnly()); err != nil { // checks the schema's version
		return nil, err
	}
	rows, err := db.QueryContext(ctx, `SELECT DISTINCT group_name FROM offsetstore_positions WHERE next_offset IS NOT NULL`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var name string
		if err := rows.Scan(&name); err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, rows.Err()
}

// kafkaGroup is what a coordinator says of a group, on either protocol.
type kafkaGroup struct {
	name, state, strategy string
	coordinator           kadm.BrokerDetail
	members               []kafkaMember
}

type kafkaMember struct {
	id, host, clientID string
	assigned           kadm.TopicsSet
}

// askGroups serves a flag that only Kafka has the answer to.
func (a *app) askGroups(ctx context.Context, locations []location, flag string) (groups []kafkaGroup, _ error) {
	for _, l := range locations {
		if l.group == "" || a.needBroker(l, flag) != nil {
			return nil, usagef("a store keeps positions, and only Kafka knows a group's members and state; %s needs --bootstrap-server and --group", flag)
		}
		b, err := a.brokerFor(ctx, l)
		if err != nil {
			return nil, err
		}
		g, err := b.describeGroup(ctx, l.group)
		if err != nil {
			return nil, fmt.Errorf("ask Kafka at %s for group %q: %w", b.servers, l.group, err)
		}
		groups = append(groups, g)
	}
	return groups, nil
}

const stateDead = "Dead" // Kafka's word for a group that it does not know

func (b *broker) describeGroup(ctx context.Context, name string) (kafkaGroup, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	modern, _ := b.admin.DescribeConsumerGroups(ctx, name) // fails for a classic group, and on an older broker
	if described, found := modern[name]; found && described.Err == nil {
		g := kafkaGroup{name: name, state: described.State, strategy: described.AssignorName, coordinator: described.Coordinator}
		for _, m := range described.Members {
			g.members = append(g.members, kafkaMember{m.MemberID, m.ClientHost, m.ClientID, m.Assignment})
		}
		return g, nil
	}
	classic, err := b.admin.DescribeGroups(ctx, name)
	described := classic[name]
	if err = cmp.Or(err, described.Err); errors.Is(err, kerr.GroupIDNotFound) {
		described.State, err = stateDead, nil
	}
	g := kafkaGroup{name: name, state: described.State, strategy: described.Protocol, coordinator: described.Coordinator}
	for _, m := range described.Members {
		member := kafkaMember{id: m.MemberID, host: m.ClientHost, clientID: m.ClientID}
		if assignment, ok := m.Assigned.AsConsumer(); ok {
			for _, t := range assignment.Topics {
				member.assigned.Add(t.Topic, t.Partitions...)
			}
		}
		g.members = append(g.members, member)
	}
	return g, err
}

func stateTable(groups []kafkaGroup) [][]string {
	table := [][]string{{"GROUP", "COORDINATOR", "ASSIGNMENT-STRATEGY", "STATE", "#MEMBERS"}}
	for _, g := range groups {
		coordinator := fmt.Sprintf("%s:%d", g.coordinator.Host, g.coordinator.Port)
		table = append(table, []string{cell(g.name), cell(coordinator), cell(g.strategy), cell(g.state), strconv.Itoa(len(g.members))})
	}
	return table
}

func membersTable(groups []kafkaGroup, verbose bool) [][]string {
	table := [][]string{{"GROUP", "CONSUMER-ID", "HOST", "CLIENT-ID", "#PARTITIONS", "ASSIGNMENT"}}
	for _, g := range groups {
		for _, m := range g.members {
			var count int
			var topics []string
			for _, t := range m.assigned.Sorted() {
				count += len(t.Partitions)
				topics = append(topics, t.Topic+":"+strings.ReplaceAll(strings.Trim(fmt.Sprint(t.Partitions), "[]"), " ", ","))
			}
			table = append(table, []string{cell(g.name), cell(m.id), cell(m.host), cell(m.clientID), strconv.Itoa(count), cell(strings.Join(topics, ";"))})
		}
	}
	if !verbose {
		return withoutColumns(table, "ASSIGNMENT")
	}
	return table
}
