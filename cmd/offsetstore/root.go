package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// app is one run of the command.
type app struct {
	in       io.Reader
	out, err *screen
	started  bool   // the command line was accepted
	command  string // its name

	store         string
	group         string
	servers       string
	commandConfig string
	timeout       time.Duration

	brokers   map[string]*broker
	databases map[string]*sql.DB // by address
	cleanup   []func()
}

func (a *app) close() {
	for _, f := range slices.Backward(a.cleanup) {
		f()
	}
}

// say writes a message, as opposed to a result.
func (a *app) say(format string, args ...any) {
	a.err.clearProgress()
	fmt.Fprintln(a.err, printable(redact(fmt.Sprintf(format, args...))))
}

func (a *app) warnOfEach(lines []string) {
	for _, line := range firstFew(lines) {
		a.say("warning: %s", line)
	}
}

// action marks the point from which an error is a failure and not wrong usage.
func (a *app) action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		a.started, a.command = true, cmd.Name()
		if a.timeout <= 0 {
			return usagef("--timeout must be more than 0")
		}
		// An unset shell variable must not turn the command on another store.
		for _, name := range []string{"store", "bootstrap-server", "command-config"} {
			if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
				return usagef("--%s is empty", name)
			}
		}
		return do(cmd.Context(), args)
	}
}

func (a *app) rootCommand() *cobra.Command {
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
  offsetstore --store ./offsets reset --topic orders:3 --to-offset 21 --execute
  offsetstore --bootstrap-server localhost:9092 --group billing --topic orders --reset-offsets --to-earliest --execute`,
		Version:       versionString(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(*cobra.Command, []string) error {
			return usagef("name a command, such as describe, get, set or reset")
		},
	}
	flags := root.PersistentFlags()
	flags.Var((*single)(&a.store), "store", "the `STORE` that holds the positions (default $OFFSETSTORE_STORE)")
	flags.Var((*single)(&a.group), "group", "the consumer `GROUP`, in a database or in Kafka")
	flags.StringVar(&a.servers, "bootstrap-server", "", "the Kafka brokers, as `HOST:PORT[,...]`")
	flags.StringVar(&a.commandConfig, "command-config", "", "a properties `FILE` with Kafka's TLS and SASL settings")
	a.timeout = 15 * time.Second
	flags.Var((*timeoutValue)(&a.timeout), "timeout", "how long to wait for a server's answer; a bare number is milliseconds")

	root.AddCommand(a.describeCommand(), a.getCommand(), a.setCommand(), a.resetCommand(), a.deleteCommand(), a.pruneCommand(),
		a.exportCommand(), a.importCommand(), a.copyCommand(), a.verifyCommand(), a.repairCommand(), a.consumeCommand(),
		a.historyCommand(), a.undoCommand(), a.checkCommand(), a.groupsCommand())

	// By itself cobra answers an unknown shell with its help and exit code 0.
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = func(*cobra.Command, []string) error { return usagef("name a shell: bash, zsh, fish or powershell") }
	}
	return root
}

// fromKafkaSpelling turns an action flag of Kafka's tool into our command.
func fromKafkaSpelling(args []string) ([]string, error) {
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
		return nil, usagef("give only one of %s", strings.Join(found, " and "))
	case len(found) == 0 || strings.HasPrefix(args[0], cobra.ShellCompRequestCmd):
		return append([]string{}, args...), nil // not nil, for which cobra reads os.Args
	}
	return append(actions[found[0]], rest...), nil
}
