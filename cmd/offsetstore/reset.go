package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/offsetstore/offsetstore"
)

const (
	toEarliest = "to-earliest"
	toLatest   = "to-latest"
	toCurrent  = "to-current"
	toOffset   = "to-offset"
	shiftBy    = "shift-by"
	toDatetime = "to-datetime"
	byDuration = "by-duration"
	fromFile   = "from-file"
)

// resetter is one run of reset.
type resetter struct {
	*app
	scenario  string // the name of its flag
	number    decimal
	text      string
	from      *choice
	scope     scope
	allTopics bool

	when   time.Time // of a scenario by time
	file   map[key]offsetstore.Position
	old    contents
	logs   logs // nil without a broker
	byTime kadm.ListedOffsets
}

func (a *app) resetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Move positions, as kafka-consumer-groups.sh --reset-offsets does",
		Long: `Move positions. Give one scenario, and --topic or --all-topics (--from-file needs neither).
It shows the old and the new offsets, and changes nothing without --execute.

--to-offset, --shift-by and --from-file also work with no broker. With one, targets are
kept within the log and the topic's current ID is stored. Metadata is kept. Where the log
was cut below a position, --to-current moves it to the cut.`,
		Example: `  # Skip a poison record, after an error that says "offset 20:" and names no other offset
  offsetstore --store ./offsets reset --topic orders:3 --to-offset 21 --execute

  # Replay the last hour
  offsetstore --store ./offsets reset --bootstrap-server localhost:9092 --all-topics --by-duration PT1H --execute`,
		Args: cobra.NoArgs,
	}
	r := &resetter{app: a, scope: addScope(cmd, "reset these"), from: addFrom(cmd)}
	flags := cmd.Flags()
	flags.BoolVar(&r.allTopics, "all-topics", false, "reset every partition that has a position")
	flags.Bool(toEarliest, false, "to the oldest record that the log holds")
	flags.Bool(toLatest, false, "to the end of the log")
	flags.Bool(toCurrent, false, "to the stored offset, or the end if there is none")
	flags.Var(&r.number, toOffset, "to this offset")
	flags.Var(&r.number, shiftBy, "by this many offsets, backwards if negative")
	flags.StringVar(&r.text, toDatetime, "", "to the first record from this `TIME` on, such as 2026-03-01T10:00:00.000 (UTC without a zone)")
	flags.StringVar(&r.text, byDuration, "", "to the first record of the last `DURATION`, such as PT1H or P1DT2H30M")
	flags.StringVar(&r.text, fromFile, "", "to the offsets in this `FILE`, in any form that import reads")
	asCSV := flags.Bool("export", false, "print the new offsets as Kafka's CSV")
	execute := addExecute(cmd)

	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		given := slices.DeleteFunc([]string{toEarliest, toLatest, toCurrent, toOffset, shiftBy, toDatetime, byDuration, fromFile},
			func(name string) bool {
				flag := flags.Lookup(name)
				return !flag.Changed || flag.Value.Type() == "bool" && flag.Value.String() == "false"
			})
		if len(given) != 1 {
			return usagef("give exactly one of --to-earliest, --to-latest, --to-current, --to-offset, --shift-by, --to-datetime, --by-duration and --from-file")
		}
		r.scenario = given[0]
		l, err := a.location()
		if err == nil {
			err = r.prepare(ctx, l)
		}
		if err != nil {
			return err
		}
		p := plan{execute: *execute, asCSV: *asCSV}
		if p.to, err = a.open(ctx, l, changingIf(*execute)); err != nil {
			return err
		}
		if p.new, err = r.plan(ctx, p.to); err != nil {
			return err
		}
		p.old = r.old
		return a.apply(ctx, p)
	})
	return cmd
}

// prepare checks the flags, and reads the scenario's value.
func (r *resetter) prepare(ctx context.Context, l location) (err error) {
	switch {
	case r.allTopics && len(r.scope) > 0:
		return usagef("give --topic or --all-topics, not both")
	case !r.allTopics && len(r.scope) == 0 && r.scenario != fromFile:
		return usagef("say what to reset, with --topic or --all-topics")
	}
	switch r.scenario {
	case toOffset, shiftBy:
		return nil
	case fromFile:
		file, err := r.readFile(ctx, r.text, r.from.value)
		r.file = map[key]offsetstore.Position{}
		for _, p := range file.Positions {
			r.file[keyOf(p)] = p
		}
		return err
	case toDatetime:
		r.when, err = parseTime(r.text)
	case byDuration:
		var ago time.Duration
		ago, err = parseDuration(r.text)
		r.when = time.Now().Add(-ago)
	}
	if err != nil {
		return err
	}
	return r.needBroker(l, "--"+r.scenario)
}

func (r *resetter) plan(ctx context.Context, s store) (positions []offsetstore.Position, err error) {
	if r.old, err = r.read(ctx, s, r.scope); err != nil {
		return nil, err
	}
	b, err := r.brokerFor(ctx, s.location)
	if err != nil {
		return nil, err
	}
	keys := r.named()
	if b != nil {
		if r.logs, err = b.logs(ctx, slices.AppendSeq(topicsOf(keys), maps.Keys(r.scope))); err != nil {
			return nil, err
		}
		for _, given := range []map[key]offsetstore.Position{r.old.positions, r.file} {
			if err := b.findCuts(ctx, r.logs, given); err != nil {
				return nil, err
			}
		}
	}
	if keys, err = r.complete(keys); err != nil {
		return nil, err
	}
	if r.scenario == toDatetime || r.scenario == byDuration {
		if r.byTime, err = b.offsetsAt(ctx, r.when, topicsOf(keys)); err != nil {
			return nil, fmt.Errorf("ask Kafka for the offsets at %s: %w", r.when.UTC().Format(time.RFC3339), err)
		}
	}
	for _, k := range keys {
		p := r.old.positions[k]
		p.Topic, p.Partition = k.topic, k.partition
		if p.Offset, err = r.target(k); err != nil {
			return nil, err
		}
		log, known := r.logs[k]
		if !known {
			log = bounds{end: math.MaxInt64, topicID: cmp.Or(r.file[k].TopicID, p.TopicID)}
		}
		if within := min(max(p.Offset, log.start), log.end); within != p.Offset {
			edge := map[bool]string{true: "below the start", false: "past the end"}[within > p.Offset]
			r.say("warning: %s: offset %d is %s of the log; using %d", k, p.Offset, edge, within)
			p.Offset = within
		}
		p.TopicID = log.topicID
		p.Epoch = r.epochFor(p)
		positions = append(positions, p)
	}
	return positions, nil
}

// epochFor returns the epoch of a new position: that of the file's or the stored one,
// if it is the same place in the same log.
func (r *resetter) epochFor(p offsetstore.Position) offsetstore.Epoch {
	for _, from := range []offsetstore.Position{r.file[keyOf(p)], r.old.positions[keyOf(p)]} {
		_, isCut := r.logs.cut(from)
		sameTopic := !isOtherTopic(from.TopicID, p.TopicID)
		if from.Epoch.Offset == p.Offset && sameTopic && !isCut {
			return from.Epoch
		}
	}
	return offsetstore.Epoch{}
}

// resumeAt is p's offset, or the cut if the log was cut below it.
func (r *resetter) resumeAt(p offsetstore.Position) int64 {
	at, isCut := r.logs.cut(p)
	if !isCut {
		return p.Offset
	}
	r.say("warning: %s: the log was cut below offset %d; using the cut, %d", keyOf(p), p.Offset, at)
	return at
}

// named returns the partitions that are known without asking the broker.
func (r *resetter) named() (keys []key) {
	if r.scenario == fromFile {
		keys = slices.DeleteFunc(slices.Collect(maps.Keys(r.file)), func(k key) bool { return !r.scope.has(k) })
		r.warnUnmatched(r.scope, keys, r.text)
		return keys
	}
	keys = r.old.keys()
	for topic, partitions := range r.scope {
		for _, partition := range partitions {
			keys = append(keys, key{topic, partition})
		}
	}
	return keys
}

// complete adds the other partitions of whole topics, and checks that all exist.
func (r *resetter) complete(keys []key) ([]key, error) {
	for topic, partitions := range r.scope {
		switch {
		case partitions != nil || r.scenario == fromFile:
		case r.logs != nil && len(r.logs.partitions(topic)) == 0:
			return nil, fmt.Errorf("topic %s does not exist in Kafka", topic)
		case r.logs != nil:
			keys = append(keys, r.logs.partitions(topic)...)
		case !slices.ContainsFunc(keys, func(k key) bool { return k.topic == topic }):
			return nil, fmt.Errorf("nothing is stored for topic %s; name its partitions, as in --topic %s:0,1, or add --bootstrap-server", topic, topic)
		}
	}
	slices.SortFunc(keys, compareKeys)
	var existing []key
	for _, k := range slices.Compact(keys) {
		switch _, exists := r.logs[k]; {
		case exists || r.logs == nil:
			existing = append(existing, k)
		case r.scenario == fromFile || r.scope[k.topic] != nil:
			return nil, fmt.Errorf("partition %s does not exist in Kafka", k)
		default:
			r.say("warning: %s is gone from Kafka, and is left as it is; prune removes it", k)
		}
	}
	if len(existing) == 0 {
		return nil, errors.New("there is nothing to reset: no position matches")
	}
	return existing, nil
}

// target returns the offset that the scenario asks for, which may be outside the log.
func (r *resetter) target(k key) (int64, error) {
	switch r.scenario {
	case toEarliest:
		return r.logs[k].start, nil
	case toLatest:
		return r.logs[k].end, nil
	case toOffset:
		return int64(r.number), nil
	case fromFile:
		if r.logs.status(r.file[k]) == statusRecreated {
			return 0, errEarlierTopic(k, "take it out of the file, or leave it out with --topic")
		}
		return r.resumeAt(r.file[k]), nil
	case toDatetime, byDuration:
		return lookUp(r.byTime, k)
	}
	const wayOut = "use --to-offset, --to-earliest or --to-latest"
	switch old, stored := r.old.positions[k]; {
	case r.old.damaged[k] != nil:
		return 0, fmt.Errorf("--%s needs a readable position; %s: %w", r.scenario, wayOut, r.old.damaged[k])
	case !stored && r.scenario == toCurrent:
		return r.logs[k].end, nil
	case !stored:
		return 0, fmt.Errorf("cannot shift %s, for which nothing is stored; %s", k, wayOut)
	case r.logs.status(old) == statusRecreated:
		return 0, errEarlierTopic(k, wayOut)
	case r.scenario == toCurrent:
		return r.resumeAt(old), nil
	case int64(r.number) > math.MaxInt64-old.Offset:
		return 0, fmt.Errorf("shifting %s from %d by %d passes the largest offset", k, old.Offset, r.number)
	default:
		target := old.Offset + int64(r.number)
		if at, isCut := r.logs.cut(old); isCut && target > at {
			r.say("warning: %s: the log was cut at offset %d, and the records from there up to %d would go unread; --to-current resumes at the cut", k, at, target)
		}
		return target, nil
	}
}
