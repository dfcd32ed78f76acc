package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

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
	asOf       = "as-of"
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

	when time.Time // of a scenario by time

	// These are one group's.
	given  map[key]offsetstore.Position // by the file or the history
	old    contents
	logs   logs // nil without a broker
	byTime map[key]int64
	left   []string // why some partitions could not be planned
}

func (a *app) resetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Move positions, as kafka-consumer-groups.sh --reset-offsets does",
		Long: `Move positions. Give one scenario, and --topic or --all-topics (--from-file and
--as-of need neither). It shows the old and the new offsets, and changes nothing without --execute.

--as-of goes by where the consumer was. --to-datetime and --by-duration go by the records'
own times, and so miss older records that a lagging consumer handled later.

--to-offset, --shift-by, --from-file and --as-of also work with no broker. With one, targets
are kept within the log and the topic's current ID is stored. Where the log was cut below
a position, --to-current moves it to the cut. Metadata is kept, except that --as-of restores
it, and that a reset of Kafka's own offsets clears it.`,
		Example: `  # Skip a poison record, after an error that says "offset 20:" and names no other offset
  offsetstore --store ./offsets reset --topic orders:3 --to-offset 21 --execute

  # Handle again all that was handled in the last 20 minutes
  offsetstore --store ./offsets reset --as-of 20m --execute`,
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
	flags.StringVar(&r.text, asOf, "", "to where the consumer was at this `TIME`, or a duration ago, by the store's history")
	allGroups := addAllGroups(cmd)
	asCSV := flags.Bool("export", false, "print the new offsets as Kafka's CSV")
	execute := addExecute(cmd)

	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		given := slices.DeleteFunc([]string{toEarliest, toLatest, toCurrent, toOffset, shiftBy, toDatetime, byDuration, fromFile, asOf},
			func(name string) bool {
				flag := flags.Lookup(name)
				return !flag.Changed || flag.Value.Type() == "bool" && flag.Value.String() == "false"
			})
		if len(given) != 1 {
			return usagef("give exactly one of --to-earliest, --to-latest, --to-current, --to-offset, --shift-by, --to-datetime, --by-duration, --from-file and --as-of")
		}
		r.scenario = given[0]
		if err := r.prepare(); err != nil {
			return err
		}
		if *allGroups && r.text == "-" {
			return usagef("--all-groups reads the file once for each group, so it cannot be stdin")
		}
		locations, err := a.locations(ctx, *allGroups)
		if err != nil {
			return err
		}
		if !*allGroups {
			return r.reset(ctx, locations[0], plan{execute: *execute, asCSV: *asCSV})
		}
		if len(locations) == 0 {
			return errors.New("there is nothing to reset: there are no groups")
		}
		var failures []error
		for _, l := range locations {
			a.group = l.group // picks a file's rows
			if err := r.reset(ctx, l, plan{execute: *execute, asCSV: *asCSV, group: l.group}); errors.As(err, new(exitError)) || ctx.Err() != nil {
				return errors.Join(append(failures, err)...)
			} else if err != nil {
				failures = append(failures, fmt.Errorf("group %q: %w", l.group, err))
			}
		}
		return errors.Join(failures...)
	})
	return cmd
}

func (r *resetter) reset(ctx context.Context, l location, p plan) (err error) {
	r.given, r.logs, r.left = nil, nil, nil
	switch r.scenario {
	case toOffset, shiftBy:
	case asOf:
		err = needHistory(l)
	case fromFile:
		err = r.readGiven(ctx)
	default:
		err = r.needBroker(l, "--"+r.scenario)
	}
	if err != nil {
		return err
	}
	if p.to, err = r.open(ctx, l, changingIf(p.execute)); err != nil {
		return err
	}
	if p.new, err = r.plan(ctx, p.to); err != nil {
		return err
	}
	if p.old = r.old; len(p.new) > 0 {
		err = r.apply(ctx, p)
	}
	if err == nil && len(r.left) > 0 {
		return errors.New("these are not reset; run it again for them:\n  " + strings.Join(firstFew(slices.Compact(r.left)), "\n  "))
	}
	return err
}

func (r *resetter) readGiven(ctx context.Context) error {
	file, err := r.readFile(ctx, r.text, r.from.value)
	r.given = map[key]offsetstore.Position{}
	for _, p := range file.Positions {
		r.given[keyOf(p)] = p
	}
	return err
}

// prepare checks the flags, and reads the scenario's time.
func (r *resetter) prepare() (err error) {
	switch {
	case r.allTopics && len(r.scope) > 0:
		return usagef("give --topic or --all-topics, not both")
	case !r.allTopics && len(r.scope) == 0 && r.scenario != fromFile && r.scenario != asOf:
		return usagef("say what to reset, with --topic or --all-topics")
	}
	switch r.scenario {
	case asOf:
		r.when, err = parseMoment(r.text)
	case toDatetime:
		r.when, err = parseTime(r.text)
	case byDuration:
		var ago time.Duration
		ago, err = parseDuration(r.text)
		r.when = time.Now().Add(-ago)
	}
	if now := time.Now(); r.when.After(now) {
		r.say("warning: %s is %v in the future, so little or nothing is replayed; a time without a zone is UTC, and it is now %s",
			formatTime(r.when), r.when.Sub(now).Round(time.Second), formatTime(now))
	}
	return err
}

func (r *resetter) plan(ctx context.Context, s store) (positions []offsetstore.Position, err error) {
	if r.old, err = r.read(ctx, s, r.scope); err != nil {
		return nil, err
	}
	var then past
	if r.scenario == asOf {
		if then, err = r.readPast(ctx, s, r.when, r.scope); err != nil {
			return nil, err
		}
		r.given = then.positions()
	}
	b, err := r.brokerFor(ctx, s.location)
	if err != nil {
		return nil, err
	}
	keys := r.named()
	if b != nil {
		if r.logs, err = b.logs(ctx, slices.AppendSeq(topicsOf(keys), maps.Keys(r.scope)), r.old.positions, r.given); err != nil {
			return nil, err
		}
	}
	if keys, err = r.complete(keys); err != nil {
		return nil, err
	}
	switch r.scenario {
	case asOf:
		if err := then.check(keys, r.old); err != nil {
			return nil, err
		}
	case toDatetime, byDuration:
		r.byTime = b.offsetsAt(ctx, r.when, r.logs, keys)
	}
	for _, k := range keys {
		if err := r.logs.trouble(k); err != nil {
			r.left = append(r.left, err.Error())
			continue
		}
		p, err := r.position(k)
		if err != nil {
			return nil, err
		}
		positions = append(positions, p)
	}
	r.settleMetadata(s.location, positions)
	return positions, nil
}

func (r *resetter) position(k key) (p offsetstore.Position, err error) {
	if p = r.old.positions[k]; r.scenario == asOf {
		p = r.given[k]
	}
	p.Topic, p.Partition = k.topic, k.partition
	if p.Offset, err = r.target(k); err != nil {
		return p, err
	}
	log, known := r.logs[k]
	if !known {
		log = bounds{end: math.MaxInt64, topicID: cmp.Or(r.given[k].TopicID, p.TopicID)}
	}
	if within := min(max(p.Offset, log.start), log.end); within != p.Offset {
		edge := map[bool]string{true: "below the start", false: "past the end"}[within > p.Offset]
		r.say("warning: %s: offset %d is %s of the log; using %d", k, p.Offset, edge, within)
		p.Offset = within
	}
	p.TopicID = log.topicID
	p.Epoch = r.epochFor(p)
	return p, nil
}

// settleMetadata follows Kafka's tool on Kafka's offsets, where Streams and others keep
// state that belongs to the old offset.
func (r *resetter) settleMetadata(l location, positions []offsetstore.Position) {
	if l.kind != kafkaKind {
		if r.scenario != asOf {
			r.sayKeptMetadata(positions)
		}
		return
	}
	for i, p := range positions {
		if p.Metadata != "" {
			r.say("%s: the reset clears the metadata %q", keyOf(p), p.Metadata)
			positions[i].Metadata = ""
		}
	}
}

// epochFor returns the epoch of a new position: that of the file's or the stored one,
// if it is the same place in the same log.
func (r *resetter) epochFor(p offsetstore.Position) offsetstore.Epoch {
	for _, from := range []offsetstore.Position{r.given[keyOf(p)], r.old.positions[keyOf(p)]} {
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
		keys = slices.DeleteFunc(slices.Collect(maps.Keys(r.given)), func(k key) bool { return !r.scope.has(k) })
		r.warnUnmatched(r.scope, keys, r.text)
		return keys
	}
	keys = slices.AppendSeq(r.old.keys(), maps.Keys(r.given))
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
		case r.logs != nil && r.logs.isGone(key{topic, 0}):
			return nil, fmt.Errorf("topic %s does not exist in Kafka", topic)
		case r.logs.trouble(key{topic, wholeTopic}) != nil:
			r.left = append(r.left, r.logs.trouble(key{topic, wholeTopic}).Error())
		case r.logs != nil && r.scenario != asOf:
			keys = append(keys, r.logs.partitions(topic)...)
		case !slices.ContainsFunc(keys, func(k key) bool { return k.topic == topic }):
			return nil, fmt.Errorf("nothing is stored for topic %s; name its partitions, as in --topic %s:0,1, or add --bootstrap-server", topic, topic)
		}
	}
	slices.SortFunc(keys, compareKeys)
	var existing []key
	for _, k := range slices.Compact(keys) {
		switch {
		case r.logs == nil || !r.logs.isGone(k):
			existing = append(existing, k)
		case r.scenario == fromFile || r.scope[k.topic] != nil:
			return nil, fmt.Errorf("partition %s does not exist in Kafka", k)
		default:
			r.say("warning: %s is gone from Kafka, and is left as it is; prune removes it", k)
		}
	}
	if len(existing) == 0 && len(r.left) == 0 {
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
	case fromFile, asOf:
		if r.logs.status(r.given[k]) == statusRecreated {
			return 0, errEarlierTopic(k, map[string]string{fromFile: "take it out of the file", asOf: "choose a later time"}[r.scenario]+", or leave it out with --topic")
		}
		if old, stored := r.old.positions[k]; stored && r.scenario == asOf && old.Offset < r.given[k].Offset {
			r.say("warning: %s moves forwards, from %d to %d, since it has been moved back after that time", k, old.Offset, r.given[k].Offset)
		}
		return r.resumeAt(r.given[k]), nil
	case toDatetime, byDuration:
		if r.byTime[k] >= r.logs[k].end {
			r.say("warning: %s has no record from %s on; using the end, %d", k, formatTime(r.when), r.logs[k].end)
		}
		return r.byTime[k], nil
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
