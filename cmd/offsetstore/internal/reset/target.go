package reset

import (
	"cmp"
	"fmt"
	"math"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

func (r *planner) positions(keys []part.Key) (positions []offsetstore.Position, _ error) {
	for _, k := range keys {
		if err := r.logs.Trouble(k); err != nil {
			r.left = append(r.left, err.Error())
			continue
		}
		p, err := r.position(k)
		if err != nil {
			return nil, err
		}
		positions = append(positions, p)
	}
	return positions, nil
}

func (r *planner) position(k part.Key) (p offsetstore.Position, err error) {
	if p = r.old.Positions[k]; r.Scenario == AsOf {
		p = r.given[k]
	}
	p.Topic, p.Partition, p.Progress = k.Topic, k.Partition, offsetstore.Progress{}
	if p.Offset, err = r.target(k); err != nil {
		return p, err
	}
	log, known := r.logs[k]
	if !known {
		log = cluster.Log{End: math.MaxInt64, TopicID: cmp.Or(r.given[k].TopicID, p.TopicID)}
	}
	if within := min(max(p.Offset, log.Start), log.End); within != p.Offset {
		edge := map[bool]string{true: "below the start", false: "past the end"}[within > p.Offset]
		r.console.Say("warning: %s: offset %d is %s of the log; using %d", k, p.Offset, edge, within)
		p.Offset = within
	}
	p.TopicID = log.TopicID
	p.Epoch = r.epochFor(p)
	return p, nil
}

// epochFor returns the epoch of a new position: that of the file's or the stored one,
// if it is the same place in the same log.
func (r *planner) epochFor(p offsetstore.Position) offsetstore.Epoch {
	for _, from := range []offsetstore.Position{r.given[part.Of(p)], r.old.Positions[part.Of(p)]} {
		if _, isCut := r.logs.Cut(from); from.Epoch.Offset == p.Offset && !cluster.IsOtherTopic(from.TopicID, p.TopicID) && !isCut {
			return from.Epoch
		}
	}
	return offsetstore.Epoch{}
}

// target returns the offset that the scenario asks for, which may be outside the log.
func (r *planner) target(k part.Key) (int64, error) {
	switch r.Scenario {
	case ToEarliest:
		return r.logs[k].Start, nil
	case ToLatest:
		return r.logs[k].End, nil
	case ToOffset:
		return r.Number, nil
	case FromFile, AsOf:
		if r.logs.Status(r.given[k]) == cluster.Recreated {
			return 0, cluster.EarlierTopic(k, map[string]string{FromFile: "take it out of the file", AsOf: "choose a later time"}[r.Scenario]+", or leave it out with --topic")
		}
		if old, stored := r.old.Positions[k]; stored && r.Scenario == AsOf && old.Offset < r.given[k].Offset {
			r.console.Say("warning: %s moves forwards, from %d to %d, since it has been moved back after that time", k, old.Offset, r.given[k].Offset)
		}
		return r.resumeAt(r.given[k]), nil
	case ToDatetime, ByDuration:
		if r.byTime[k] >= r.logs[k].End {
			r.console.Say("warning: %s has no record from %s on; using the end, %d", k, output.Time(r.When), r.logs[k].End)
		}
		return r.byTime[k], nil
	}
	return r.fromStored(k)
}

// fromStored is the target of ToCurrent and ShiftBy.
func (r *planner) fromStored(k part.Key) (int64, error) {
	const wayOut = "use --to-offset, --to-earliest or --to-latest"
	old, stored := r.old.Positions[k]
	switch {
	case r.old.Damaged[k] != nil && !stored:
		return 0, fmt.Errorf("--%s needs a readable position; %s: %w", r.Scenario, wayOut, r.old.Damaged[k])
	case !stored && r.Scenario == ToCurrent:
		return r.logs[k].End, nil
	case !stored:
		return 0, fmt.Errorf("cannot shift %s, for which nothing is stored; %s", k, wayOut)
	case r.logs.Status(old) == cluster.Recreated:
		return 0, cluster.EarlierTopic(k, wayOut)
	case r.Scenario == ToCurrent:
		return r.resumeAt(old), nil
	case r.Number > math.MaxInt64-old.Offset:
		return 0, fmt.Errorf("shifting %s from %d by %d passes the largest offset", k, old.Offset, r.Number)
	}
	target := old.Offset + r.Number
	if at, isCut := r.logs.Cut(old); isCut && target > at {
		r.console.Say("warning: %s: the log was cut at offset %d, and the records from there up to %d would go unread; --to-current resumes at the cut", k, at, target)
	}
	return target, nil
}

// resumeAt is p's offset, or the cut if the log was cut below it.
func (r *planner) resumeAt(p offsetstore.Position) int64 {
	at, isCut := r.logs.Cut(p)
	if !isCut {
		return p.Offset
	}
	r.console.Say("warning: %s: the log was cut below offset %d; using the cut, %d", part.Of(p), p.Offset, at)
	return at
}
