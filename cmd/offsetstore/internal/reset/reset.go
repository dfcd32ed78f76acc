// Package reset works out where the scenarios of the reset command put each partition.
package reset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/change"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// The scenarios, by the names of their flags.
const (
	ToEarliest = "to-earliest"
	ToLatest   = "to-latest"
	ToCurrent  = "to-current"
	ToOffset   = "to-offset"
	ShiftBy    = "shift-by"
	ToDatetime = "to-datetime"
	ByDuration = "by-duration"
	FromFile   = "from-file"
	AsOf       = "as-of"
)

// Request is what the operator has asked for.
type Request struct {
	Scenario string
	Scope    part.Scope
	Number   int64                  // of ToOffset and ShiftBy
	When     time.Time              // of ToDatetime, ByDuration and AsOf
	File     []offsetstore.Position // of FromFile
}

// planner is a Request's work on one store.
type planner struct {
	Request
	console *output.Console

	given  map[part.Key]offsetstore.Position // by the file or the history
	old    stores.Contents
	logs   cluster.Logs // nil without a broker
	byTime map[part.Key]int64
	left   []string // why some partitions could not be planned
}

// Run fills in the plan's positions, and applies it. The broker may be nil.
func Run(ctx context.Context, req Request, e change.Editor, b *cluster.Broker, plan change.Plan) error {
	r := &planner{Request: req, console: e.Console, given: map[part.Key]offsetstore.Position{}}
	keys, err := r.survey(ctx, e.Store, b)
	if err == nil {
		err = e.RefuseMirror(ctx, part.Topics(keys))
	}
	if err == nil {
		plan.New, err = r.positions(keys)
	}
	if err != nil {
		return err
	}
	switch {
	case e.Store.Kind == stores.Kafka:
		e.ClearMetadata(plan.New)
	case r.Scenario != AsOf:
		e.SayKeptMetadata(plan.New)
	}
	if plan.Old = r.old; len(plan.New) > 0 {
		err = e.Apply(ctx, plan)
	}
	if err == nil && len(r.left) > 0 {
		return errors.New("these are not reset; run it again for them:" + output.List(slices.Compact(r.left)))
	}
	return err
}

// survey reads the store and asks the broker, and returns the partitions to reset.
func (r *planner) survey(ctx context.Context, s stores.Store, b *cluster.Broker) (keys []part.Key, err error) {
	if r.old, err = s.Read(ctx, r.Scope); err != nil {
		return nil, err
	}
	var then change.Past
	if r.Scenario == AsOf {
		if then, err = change.ReadPast(ctx, s, r.When, r.Scope); err != nil {
			return nil, err
		}
		r.given = then.Positions()
	}
	for _, p := range r.File {
		if r.Scope.Has(part.Of(p)) {
			r.given[part.Of(p)] = p
		}
	}
	if keys = part.Keys(r.given); r.Scenario == FromFile {
		r.console.WarnOfEach(r.Scope.Unmatched(keys, "the file"))
	} else {
		keys = slices.Concat(keys, r.old.Keys(), r.Scope.Named())
	}
	if b != nil {
		if r.logs, err = b.Logs(ctx, append(part.Topics(keys), r.Scope.Topics()...), r.old.Positions, r.given); err != nil {
			return nil, err
		}
	}
	if keys, err = r.complete(keys); err != nil {
		return nil, err
	}
	switch r.Scenario {
	case AsOf:
		err = then.Check(keys, r.old)
	case ToDatetime, ByDuration:
		r.byTime = b.OffsetsAt(ctx, r.When, r.logs, keys)
	case ToCurrent:
		if s.Kind != stores.Kafka { // where Kafka's tool stores the end
			keys = r.onlyStored(keys)
		}
	}
	return keys, err
}

// complete adds the other partitions of whole topics, and checks that all exist.
func (r *planner) complete(keys []part.Key) ([]part.Key, error) {
	for _, topic := range r.Scope.Topics() {
		switch trouble := r.logs.Trouble(part.In(topic, cluster.WholeTopic)); {
		case r.Scope[topic] != nil || r.Scenario == FromFile:
		case r.logs != nil && r.logs.MustHave(topic) != nil:
			return nil, r.logs.MustHave(topic)
		case trouble != nil:
			r.left = append(r.left, trouble.Error())
		case r.logs != nil && r.Scenario != AsOf:
			keys = append(keys, r.logs.Partitions(topic)...)
		case !slices.Contains(part.Topics(keys), topic):
			return nil, fmt.Errorf("nothing is stored for topic %s; name its partitions, as in --topic %s:0,1, or add --bootstrap-server", topic, topic)
		}
	}
	var existing []part.Key
	for _, k := range part.Sorted(keys) {
		switch {
		case r.logs == nil || !r.logs.IsGone(k):
			existing = append(existing, k)
		case r.Scenario == FromFile || r.Scope[k.Topic] != nil:
			return nil, cluster.NoSuchPartition(k)
		default:
			r.console.Say("warning: %s is gone from Kafka, and is left as it is; prune removes it", k)
		}
	}
	if len(existing) == 0 && len(r.left) == 0 {
		return nil, errors.New("there is nothing to reset: no position matches")
	}
	return existing, nil
}

// onlyStored leaves the partitions with nothing stored to the consumer's own rules.
func (r *planner) onlyStored(keys []part.Key) []part.Key {
	isAbsent := func(k part.Key) bool { return r.old.Position(k) == nil && r.old.Damaged[k] == nil }
	stored := slices.DeleteFunc(slices.Clone(keys), isAbsent)
	if i := slices.IndexFunc(keys, isAbsent); i >= 0 {
		r.console.Say("Nothing is stored for %s, such as %s, and it stays so.", output.Plural(len(keys)-len(stored), "partition"), keys[i])
	}
	return stored
}
