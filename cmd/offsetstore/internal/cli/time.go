package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// AddTimeout adds --timeout, for all subcommands.
func AddTimeout(cmd *cobra.Command, value *time.Duration) {
	*value = 15 * time.Second
	cmd.PersistentFlags().Var((*timeoutValue)(value), "timeout", "how long to wait for a server's answer; a bare number is milliseconds")
}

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

// ParseTime reads Kafka's forms of a time. With no zone it is UTC.
func ParseTime(text string) (time.Time, error) {
	for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
		if t, err := time.Parse("2006-01-02T15:04:05"+zone, strings.Replace(text, " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, Usagef("%q is not a time such as 2026-03-01T10:00:00.000, which is UTC, or 2026-03-01T10:00:00.000+08:00", text)
}

var isoDuration = regexp.MustCompile(`(?i)^P(?:(\d{1,5})D)?(?:T((?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?))?$`)

// ParseDuration reads Kafka's form, P1DT2H30M, and Go's, 26h30m.
func ParseDuration(text string) (time.Duration, error) {
	goForm := text
	if m := isoDuration.FindStringSubmatch(text); m != nil && m[1]+m[2] != "" {
		days, _ := strconv.Atoi(m[1])
		goForm = fmt.Sprintf("%dh%s", 24*days, strings.ToLower(m[2]))
	}
	d, err := time.ParseDuration(goForm)
	if err != nil || d < 0 {
		return 0, Usagef("%q is not a duration such as PT1H or P1DT2H30M", text)
	}
	return d, nil
}

// ParseMoment reads a time, or a duration that counts back from now.
func ParseMoment(text string) (time.Time, error) {
	if t, err := ParseTime(text); err == nil {
		return t, nil
	}
	ago, err := ParseDuration(strings.TrimSuffix(text, " ago"))
	if err != nil {
		return time.Time{}, Usagef("%q is neither a time such as 2026-03-01T10:00:00, which is UTC, or 2026-03-01T10:00:00+08:00, nor a duration such as 20m or PT20M", text)
	}
	return time.Now().Add(-ago), nil
}
