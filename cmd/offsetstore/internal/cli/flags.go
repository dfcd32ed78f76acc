package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

// AddScope adds --topic.
func AddScope(cmd *cobra.Command, usage string) part.Scope {
	s := part.Scope{}
	cmd.Flags().Var(s, "topic", usage+"; may be repeated")
	return s
}

// AddExecute adds the flags of a command that changes nothing unless told to.
func AddExecute(cmd *cobra.Command) (execute *bool) {
	execute = cmd.Flags().Bool("execute", false, "make the changes")
	cmd.Flags().Bool("dry-run", false, "only show the changes (the default)")
	cmd.MarkFlagsMutuallyExclusive("execute", "dry-run")
	return execute
}

// AcceptExecute lets a command that acts at once be given --execute out of habit.
func AcceptExecute(cmd *cobra.Command) (execute *bool) {
	execute = cmd.Flags().Bool("execute", true, "")
	_ = cmd.Flags().MarkHidden("execute")
	return execute
}

// AddAllGroups adds --all-groups.
func AddAllGroups(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("all-groups", false, "every group in the database or in Kafka, in place of --group")
}

// AddFormat adds --format, of which the first is the default.
func AddFormat(cmd *cobra.Command, formats ...string) *string {
	return AddChoice(cmd, "format", formats[0], "the form of the output", formats...)
}

// AddFrom adds --from.
func AddFrom(cmd *cobra.Command) *string {
	return AddChoice(cmd, "from", "", "who wrote a Kafka checkpoint file; Streams' offsets are one less than the next to read", "broker", "streams")
}

// AddChoice adds a flag with a fixed set of values.
func AddChoice(cmd *cobra.Command, name, preset, usage string, allowed ...string) *string {
	c := &choice{preset, allowed}
	cmd.Flags().Var(c, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
	return &c.value
}

type choice struct {
	value   string
	allowed []string
}

func (c *choice) Set(value string) error {
	if c.value = strings.ToLower(value); !slices.Contains(c.allowed, c.value) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.allowed, ", "))
	}
	return nil
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

// AddSingle adds a text flag, for all subcommands, that would mislead if only the last of two counted.
func AddSingle(cmd *cobra.Command, value *string, name, usage string) {
	cmd.PersistentFlags().Var((*single)(value), name, usage)
}

type single string

func (s *single) Set(value string) error {
	if *s != "" && string(*s) != value {
		return errors.New("it is given twice; run the command once for each")
	}
	*s = single(value)
	return nil
}

func (s *single) String() string { return string(*s) }
func (s *single) Type() string   { return "string" }

// AddNumber adds a flag for a decimal number. pflag's own would read 010 as 8.
func AddNumber(cmd *cobra.Command, value *int64, name, usage string) {
	cmd.Flags().Var((*decimal)(value), name, usage)
}

type decimal int64

func (d *decimal) Set(value string) error {
	n, err := strconv.ParseInt(value, 10, 64)
	if *d = decimal(n); err != nil {
		return errors.New("it must be a whole decimal number that fits 64 bits")
	}
	return nil
}

func (d *decimal) String() string { return strconv.FormatInt(int64(*d), 10) }
func (d *decimal) Type() string   { return "N" }
