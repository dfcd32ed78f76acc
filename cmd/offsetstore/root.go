package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "offsetstore",
		Short: "Show and change where a Kafka consumer is",
		Long: `Show and change where a Kafka consumer is. An offset is the next record to read.

--store, or OFFSETSTORE_STORE, is one of:
  DIR                  a FileStore or a journal, whichever is there
  journal:DIR          a journal, also a new one
  postgres://...       with --group
  sqlite:PATH          with --group
  kafka://HOST:PORT    with --group: Kafka's own committed offsets
Without it, --bootstrap-server and --group mean Kafka's own offsets.

The spelling of kafka-consumer-groups.sh works too: --list, --describe,
--reset-offsets and --delete-offsets stand for groups, describe, reset and delete.

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 get found nothing.`,
		Example: `  offsetstore --store ./offsets describe --bootstrap-server localhost:9092
  offsetstore --store ./offsets skip --topic orders:3 --offset 20 --execute
  offsetstore --bootstrap-server localhost:9092 --group billing --topic orders --reset-offsets --to-earliest --execute`,
		Version:       versionString(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(*cobra.Command, []string) error {
			return cli.Usagef("name a command, such as describe, peek, get, set or reset")
		},
	}
	cli.AddSingle(root, &a.Spec, "store", "the `STORE` that holds the positions (default $"+stores.Variable+")")
	cli.AddSingle(root, &a.Group, "group", "the consumer `GROUP`, in a database or in Kafka")
	root.PersistentFlags().StringVar(&a.Servers, "bootstrap-server", "", "the Kafka brokers, as `HOST:PORT[,...]`")
	root.PersistentFlags().StringVar(&a.ConfigPath, "command-config", "", "a properties `FILE` with Kafka's TLS and SASL settings")
	cli.AddTimeout(root, &a.Timeout)
	for _, command := range []func(*app) *cobra.Command{
		checkCommand, consumeCommand, copyCommand, deleteCommand, describeCommand, exportCommand, getCommand, groupsCommand, historyCommand,
		importCommand, peekCommand, pruneCommand, repairCommand, resetCommand, setCommand, skipCommand, undoCommand, verifyCommand,
	} {
		root.AddCommand(command(a))
	}

	// By itself cobra answers an unknown shell or topic with exit code 0, and repeats it unchecked.
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, args []string) error { _, _, err := root.Find(args); return err }
	}
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = func(*cobra.Command, []string) error { return cli.Usagef("name a shell: bash, zsh, fish or powershell") }
	}
	return root
}

// fromKafkaSpelling turns an action flag of Kafka's tool into our command.
func fromKafkaSpelling(args []string) (_ []string, isKafkas bool, _ error) {
	actions := map[string][]string{
		"--describe":       {"describe", "--" + kafkaColumnsFlag},
		"--list":           {"groups"},
		"--reset-offsets":  {"reset"},
		"--delete-offsets": {"delete"},
	}
	var found, rest []string
	for i, arg := range args {
		if arg == "--" {
			rest = append(rest, args[i:]...)
			break
		}
		if actions[arg] != nil {
			found = append(found, arg)
		} else {
			rest = append(rest, arg)
		}
	}
	switch {
	case len(found) > 1:
		return nil, true, cli.Usagef("give only one of %s", strings.Join(found, " and "))
	case len(found) == 0 || strings.HasPrefix(args[0], cobra.ShellCompRequestCmd):
		return append([]string{}, args...), false, nil // not nil, for which cobra reads os.Args
	}
	return append(actions[found[0]], rest...), true, nil
}
