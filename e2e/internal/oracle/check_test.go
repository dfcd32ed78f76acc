package oracle

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachBreachIsNamedAndNothingElse(t *testing.T) {
	log := Log{Topic: "orders"}
	at := func(kind Kind, offset int64) Event { return Event{Kind: kind, Member: "a", Log: log, Offset: offset} }
	start := at(Stored, 0)
	for name, c := range map[string]struct {
		semantics Semantics
		events    []Event
		want      error
	}{
		"a repeat, at least once":  {AtLeastOnce, []Event{start, at(Handled, 0), at(Handled, 0), at(Handled, 1), at(Stored, 2), at(Ends, 2)}, nil},
		"a repeat, exactly once":   {ExactlyOnce, []Event{start, at(Handled, 0), at(Handled, 0)}, ErrRepeated},
		"a repeat, at most once":   {AtMostOnce, []Event{start, at(Stored, 1), at(Handled, 0), at(Handled, 0)}, ErrRepeated},
		"a replay that was asked":  {ExactlyOnce, []Event{start, at(Handled, 0), at(Stored, 1), at(Moved, 0), at(Handled, 0)}, nil},
		"a replay that is omitted": {AtLeastOnce, []Event{start, at(Handled, 0), at(Stored, 1), at(Moved, 0), at(Stored, 1)}, ErrSkipped},
		"a skip":                   {AtLeastOnce, []Event{start, at(Failed, 0), at(Stored, 1)}, ErrSkipped},
		"a skip that was asked":    {AtLeastOnce, []Event{start, at(Moved, 1), at(Handled, 1), at(Stored, 2)}, nil},
		"a silent loss":            {AtMostOnce, []Event{start, at(Stored, 2), at(Handled, 0)}, ErrSkipped},
		"a loss at a death":        {AtMostOnce, []Event{start, at(Stored, 2), at(Killed, 0)}, nil},
		"disorder":                 {AtLeastOnce, []Event{start, at(Handled, 1)}, ErrOrder},
		"disorder, at most once":   {AtMostOnce, []Event{start, at(Stored, 2), at(Handled, 1), at(Handled, 0)}, ErrOrder},
		"an old commit":            {AtLeastOnce, []Event{start, at(Handled, 0), at(Stored, 1), start}, ErrWentBack},
		"an aborted record":        {AtLeastOnce, []Event{start, at(Handled, 7)}, ErrPhantom},
		"a late start":             {AtLeastOnce, []Event{at(Stored, 1)}, ErrStart},
		"an early start":           {AtLeastOnce, []Event{at(StartsFrom, 1), start}, ErrStart},
		"a start at the end":       {AtLeastOnce, []Event{at(StartsFrom, 1), at(Stored, 2)}, nil},
		"an error":                 {AtLeastOnce, []Event{{Kind: GaveUp}}, ErrGaveUp},
		"a stall":                  {AtLeastOnce, []Event{start, at(Ends, 2)}, ErrStuck},
		"a warning at rest":        {AtLeastOnce, []Event{{Kind: Settled}, {Kind: Complained}}, ErrRestless},
	} {
		var h History
		h.Add(at(Produced, 0), at(Produced, 1))
		h.Add(c.events...)
		err := h.Check(c.semantics)
		if assert.ErrorIs(t, err, c.want, name); err != nil {
			assert.NotContains(t, err.Error(), "\n", name)
		}
	}
}
