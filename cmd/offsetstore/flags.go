package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
)

// This file parses the values of flags and arguments.

type key struct {
	topic     string
	partition int32
}

func (k key) String() string { return fmt.Sprintf("%s:%d", k.topic, k.partition) }

func compareKeys(a, b key) int {
	return cmp.Or(strings.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
}

func parseKey(topic, partition string) (key, error) {
	if err := checkTopic(topic); err != nil {
		return key{}, usagef("topic %q: %w", topic, err)
	}
	n, err := strconv.ParseUint(strings.TrimSpace(partition), 10, 31)
	if err != nil {
		return key{}, usagef("partition %q is not a number from 0 to 2147483647", partition)
	}
	return key{topic, int32(n)}, nil
}

// scope is the value of --topic. A topic with no partitions stands for all of them.
type scope map[string][]int32

func addScope(cmd *cobra.Command, usage string) scope {
	s := scope{}
	cmd.Flags().Var(s, "topic", usage+"; may be repeated")
	return s
}

func (s scope) Set(value string) error {
	topic, list, narrowed := strings.Cut(value, ":")
	if err := checkTopic(topic); err != nil {
		return err
	}
	var partitions []int32
	for text := range strings.SplitSeq(list, ",") {
		if !narrowed {
			break
		}
		k, err := parseKey(topic, text)
		if err != nil {
			return err
		}
		partitions = append(partitions, k.partition)
	}
	if before, given := s[topic]; !narrowed || given && before == nil {
		s[topic] = nil
	} else {
		s[topic] = append(before, partitions...)
	}
	return nil
}

func (s scope) String() string { return "" }
func (s scope) Type() string   { return "TOPIC[:P,...]" }

// has reports whether k is selected. An empty scope selects all.
func (s scope) has(k key) bool {
	partitions, named := s[k.topic]
	return len(s) == 0 || named && (partitions == nil || slices.Contains(partitions, k.partition))
}

// choice is a flag with a fixed set of values.
type choice struct {
	value   string
	allowed []string
}

func addChoice(cmd *cobra.Command, name, preset, usage string, allowed ...string) *choice {
	c := &choice{preset, allowed}
	cmd.Flags().Var(c, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
	return c
}

func (c *choice) Set(value string) error {
	if c.value = strings.ToLower(value); !slices.Contains(c.allowed, c.value) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.allowed, ", "))
	}
	return nil
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

// single is a text flag that would mislead if only the last of two counted.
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

// decimal is a number flag. pflag's own would read 010 as 8.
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

// timeoutValue takes milliseconds, as Kafka's tool does, or a Go duration.
type timeoutValue time.Duration

func (t *timeoutValue) Set(value string) error {
	if strings.Trim(value, "0123456789") == "" {
		value += "ms"
	}
	d, err := time.ParseDuration(value)
	*t = timeoutValue(d)
	return err
}

func (t *timeoutValue) String() string { return time.Duration(*t).String() }
func (t *timeoutValue) Type() string   { return "duration" }

// addExecute adds the flags of a command that changes nothing unless told to.
func addExecute(cmd *cobra.Command) (execute *bool) {
	execute = cmd.Flags().Bool("execute", false, "make the changes")
	cmd.Flags().Bool("dry-run", false, "only show the changes (the default)")
	cmd.MarkFlagsMutuallyExclusive("execute", "dry-run")
	return execute
}

// parseTime reads Kafka's forms of a time. With no zone it is UTC.
func parseTime(text string) (time.Time, error) {
	for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
		if t, err := time.Parse("2006-01-02T15:04:05"+zone, strings.Replace(text, " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, usagef("%q is not a time such as 2026-03-01T10:00:00.000, which is UTC, or 2026-03-01T10:00:00.000+08:00", text)
}

var isoDuration = regexp.MustCompile(`(?i)^P(?:(\d{1,5})D)?(?:T((?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?))?$`)

// parseDuration reads Kafka's form, P1DT2H30M, and Go's, 26h30m.
func parseDuration(text string) (time.Duration, error) {
	goForm := text
	if m := isoDuration.FindStringSubmatch(text); m != nil && m[1]+m[2] != "" {
		days, _ := strconv.Atoi(m[1])
		goForm = fmt.Sprintf("%dh%s", 24*days, strings.ToLower(m[2]))
	}
	d, err := time.ParseDuration(goForm)
	if err != nil || d < 0 {
		return 0, usagef("%q is not a duration such as PT1H or P1DT2H30M", text)
	}
	return d, nil
}

// parseMoment reads a time, or a duration that counts back from now.
func parseMoment(text string) (time.Time, error) {
	if t, err := parseTime(text); err == nil {
		return t, nil
	}
	ago, err := parseDuration(strings.TrimSuffix(text, " ago"))
	if err != nil {
		return time.Time{}, usagef("%q is neither a time such as 2026-03-01T10:00:00, which is UTC, or 2026-03-01T10:00:00+08:00, nor a duration such as 20m or PT20M", text)
	}
	return time.Now().Add(-ago), nil
}

func checkTopic(topic string) error { return offsetstore.Position{Topic: topic}.Validate() }
