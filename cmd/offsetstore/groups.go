package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/report"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

const anyState = "any"

var groupStates = []string{anyState, "empty", "stable", "preparingrebalance", "completingrebalance", "assigning", "reconciling", "dead"}

func groupsCommand(a *app) *cobra.Command {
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
			return cli.Usagef("groups takes no argument, except states after --state")
		} else if len(args) > 0 {
			*states = args[0]
		}
		locations, err := a.Locations(ctx, true)
		if err != nil {
			return err
		}
		if len(locations) == 0 {
			a.Console.Say("There are no groups.")
		}
		if *states != "" {
			return listStates(ctx, a, locations, strings.Split(strings.ToLower(*states), ","))
		}
		for _, l := range locations {
			if _, err := fmt.Fprintln(a.Console.Out, output.Line(l.Group)); err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

func listStates(ctx context.Context, a *app, locations []stores.Location, wanted []string) error {
	for _, state := range wanted {
		if !slices.Contains(groupStates, state) {
			return cli.Usagef("%q is not one of the states %s", state, strings.Join(groupStates[1:], ", "))
		}
	}
	groups, err := report.AskGroups(ctx, &a.Opener, locations, "--state")
	if err != nil {
		return err
	}
	groups = slices.DeleteFunc(groups, func(g cluster.Group) bool {
		return !slices.Contains(wanted, anyState) && !slices.Contains(wanted, strings.ToLower(g.State))
	})
	return a.Console.Table(report.StateTable(groups).Without("COORDINATOR", "ASSIGNMENT-STRATEGY", "#MEMBERS"))
}
