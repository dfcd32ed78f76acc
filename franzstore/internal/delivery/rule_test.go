package delivery

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhatEachEndAllows(t *testing.T) {
	const drain = time.Minute
	finishes := rule{starts: all, retries: true, grace: unlimited, commits: true}
	givesBack := rule{starts: passed, retries: true, grace: Grace, renewed: true, commits: true}
	undoes := rule{starts: none, grace: Grace, commits: true}
	closesHoles := rule{starts: passed, grace: Grace, commits: true}
	for _, row := range []struct {
		end                      End
		drain                    time.Duration
		atLeast, atMost, exactly rule
	}{
		{Stopped, 0, rule{starts: none, commits: true}, givesBack, undoes},
		{Stopped, drain, rule{starts: none, grace: drain, commits: true}, rule{starts: passed, retries: true, grace: drain, commits: true}, rule{starts: none, grace: drain, commits: true}},
		{Aborted, drain, rule{starts: none, commits: true}, givesBack, undoes},
		{Failed, drain, rule{starts: passed, retries: true, grace: Grace, commits: true}, givesBack, undoes},
		{Revoked, drain, closesHoles, givesBack, undoes},
		{Restarted, drain, closesHoles, finishes, undoes},
		{Lost, drain, rule{starts: none}, finishes, rule{starts: none}},
		{Fenced, drain, rule{starts: none, commits: true}, finishes, rule{starts: none, commits: true}},
	} {
		sparse := row.atLeast
		if sparse == closesHoles { // where holes cost nothing
			sparse.starts = none
		}
		for m, want := range map[mode]rule{atLeastOnce: row.atLeast, withProgress: sparse, atMostOnce: row.atMost, exactlyOnce: row.exactly} {
			assert.Equal(t, want, ruleFor(m, row.end, row.drain), "mode %d, end %d", m, row.end)
		}
	}
}

func TestWhichEndsCountAfterAnother(t *testing.T) {
	for _, row := range []struct {
		earlier, later End
		counts         bool
	}{
		{0, Revoked, true}, {Revoked, Revoked, false}, {Revoked, Stopped, true}, {Restarted, Lost, true},
		{Stopped, Failed, false}, {Stopped, Revoked, false}, {Stopped, Lost, true}, {Failed, Aborted, false}, {Failed, Stopped, true},
	} {
		assert.Equal(t, row.counts, supersedes(row.later, row.earlier), "%+v", row)
	}
}
