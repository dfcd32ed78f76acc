package checkpoint_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/internal/progress"
)

const someTopicID = "q1Sh-9_ISia_zwGINzRvyQ"

// The text is format 1 of a member's commit, and must stay as it is.
func TestAMembersTagIsPinned(t *testing.T) {
	const tag = "offsetstore: offset 42, epoch 7, topic ID " + someTopicID + ", progress AQgIAA7Z19AC"
	p, isCopy := checkpoint.Untag(offsetstore.Position{Offset: 42, Metadata: tag})
	assert.False(t, isCopy)
	assert.Equal(t, someTopicID, p.TopicID)
	assert.Equal(t, offsetstore.Epoch{Number: 7, Offset: 42}, p.Epoch)
	finished, err := checkpoint.FinishedAhead(p)
	require.NoError(t, err)
	assert.Equal(t, []checkpoint.Range{{First: 43, Next: 50}}, finished)
	assert.Equal(t, tag, checkpoint.TagWhole(p, 4096))

	moved, _ := checkpoint.Untag(offsetstore.Position{Offset: 40, Metadata: tag})
	assert.Equal(t, offsetstore.Position{Offset: 40}, moved, "another program has kept the metadata")
	damaged, _ := checkpoint.Untag(offsetstore.Position{Offset: 42, Metadata: tag[:len(tag)-2]})
	assert.Zero(t, damaged.Progress)
}

func TestATagThatMustShrinkLosesItsHighestRangesFirst(t *testing.T) {
	all := progress.Progress{Epoch: -1}
	for i := range int64(2000) {
		all.Finished = all.Finished.Append(progress.Range{First: 101 + 50*i, Next: 150 + 50*i})
	}
	p := offsetstore.Position{Offset: 100, TopicID: someTopicID, Progress: offsetstore.Progress{Offset: 100}}
	p.Progress.Data, _ = all.Encode(100, 1<<15)
	whole, _ := checkpoint.FinishedAhead(p)
	for size := 0; size <= 4096; size += 16 {
		tag := checkpoint.TagWhole(p, size)
		require.LessOrEqual(t, len(tag), size)
		read, _ := checkpoint.Untag(offsetstore.Position{Offset: 100, Metadata: tag})
		kept, err := checkpoint.FinishedAhead(read)
		require.NoError(t, err)
		require.Equal(t, whole[:len(kept)], append([]checkpoint.Range{}, kept...))
		require.GreaterOrEqual(t, len(kept), min(len(whole), (size-160)/2), size)
		require.Equal(t, size >= 80, strings.Contains(tag, someTopicID), size)
	}
}
