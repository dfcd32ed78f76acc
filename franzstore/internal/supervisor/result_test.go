package supervisor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

func TestWhatFollowsEachOutcomeOfARun(t *testing.T) {
	fenced := keyOf(0).Wrap("commit", fmt.Errorf("%w: %w", checkpoint.ErrRevoked, offsetstore.ErrFenced))
	for name, c := range map[string]struct {
		cause, lastCommit error
		want              sequel
	}{
		"nothing was wrong":              {},
		"a fetch has failed":             {cause: source.ErrOtherTopic, want: sequel{judged: source.ErrOtherTopic}},
		"and the position was fenced":    {source.ErrOtherTopic, fenced, sequel{judged: fenced}},
		"a permanent cause says more":    {checkpoint.ErrOutOfRange, fenced, sequel{judged: checkpoint.ErrOutOfRange}},
		"the commit was given up":        {source.ErrOtherTopic, errDisk, sequel{uncommitted: errDisk}},
		"and the cause needs a person":   {checkpoint.ErrOutOfRange, errDisk, sequel{fatal: checkpoint.ErrOutOfRange, uncommitted: errDisk}},
		"records are lost":               {cause: checkpoint.ErrRecordsLost, want: sequel{fatal: checkpoint.ErrRecordsLost}},
		"and the commit names them anew": {checkpoint.ErrRecordsLost, errDisk, sequel{uncommitted: errDisk}},
	} {
		assert.Equal(t, c.want, sequelTo(c.cause, c.lastCommit), name)
	}
}
