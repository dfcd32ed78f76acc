package checkpoint

import (
	"context"
	"fmt"
	"strings"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/progress"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// A tag repeats the offset and the epoch, since other programs may keep a commit's
// metadata while they change those.
const (
	tagPrefix   = "offsetstore: "
	copyFormat  = tagPrefix + "copy of offset %d, epoch %d"
	epochFormat = tagPrefix + "offset %d, epoch %d"

	// These may follow epochFormat, in this order.
	topicIDLabel, progressLabel = ", topic ID ", ", progress "
)

// Tag returns the metadata for a commit to Kafka that is only a copy of a stored position.
func Tag(p offsetstore.Position) string { return fmt.Sprintf(copyFormat, p.Offset, epochOf(p)) }

func epochOf(p offsetstore.Position) int32 {
	if core.EpochAt(p.Offset, p.Epoch).Offset > 0 {
		return p.Epoch.Number
	}
	return -1
}

// TagWhole returns the metadata for a commit to Kafka that is the position itself, in at most
// size bytes. What does not fit is first the highest of the finished ranges, and last the epoch.
func TagWhole(p offsetstore.Position, size int) string {
	tag := fmt.Sprintf(epochFormat, p.Offset, epochOf(p))
	if len(tag) > size {
		return ""
	}
	if p.TopicID != "" && len(tag)+len(topicIDLabel)+len(p.TopicID) <= size {
		tag += topicIDLabel + p.TopicID
	}
	data, room := core.ProgressAt(p.Offset, p.Progress).Data, size-len(tag)-len(progressLabel)
	if len(data) > room {
		known, _ := decodeProgress(p)
		data, _ = known.Encode(p.Offset, room)
	}
	if data != "" && len(data) <= room {
		tag += progressLabel + data
	}
	return tag
}

// committingKey marks the context of a Checkpointer's write.
type committingKey struct{}

// TagEpoch is for the Commit of a store that is Kafka's own offsets. In a consumer's commit
// it adds a tag to the metadata, which vouches for the epoch and has the progress. It leaves any
// other as it is, since that is meant for another program, unless it has progress and no metadata.
func TagEpoch(ctx context.Context, p offsetstore.Position) offsetstore.Position {
	_, damage := decodeProgress(p)
	hasProgress, byConsumer := damage == nil && core.ProgressAt(p.Offset, p.Progress).Data != "", ctx.Value(committingKey{}) != nil
	if hasProgress && p.Metadata == "" || byConsumer && (hasProgress || epochOf(p) >= 0) {
		p.Metadata += TagWhole(offsetstore.Position{Offset: p.Offset, Epoch: p.Epoch, Progress: p.Progress}, valid.MaxMetadata-len(p.Metadata))
	}
	return p
}

// Untag returns what can be believed of a commit in Kafka, and whether it has the [Tag]
// of its offset. An epoch comes only from a tag: sarama and kafka-go commit one that is
// not their record's, by which a sound log would look cut. A tag that someone has damaged
// counts as another program's metadata.
func Untag(commit offsetstore.Position) (_ offsetstore.Position, isCopy bool) {
	commit.Epoch = offsetstore.Epoch{}
	at := strings.LastIndex(commit.Metadata, tagPrefix)
	if at < 0 {
		return commit, false
	}
	for _, format := range []string{copyFormat, epochFormat} {
		var tagged offsetstore.Epoch
		if _, err := fmt.Sscanf(commit.Metadata[at:], format, &tagged.Offset, &tagged.Number); err == nil {
			if tagged.Offset == commit.Offset {
				commit = withRestOfTag(commit, commit.Metadata[at:])
			}
			commit.Metadata, commit.Epoch = commit.Metadata[:at], core.EpochAt(commit.Offset, tagged)
			return commit, format == copyFormat && tagged.Offset == commit.Offset
		}
	}
	return commit, false
}

func withRestOfTag(commit offsetstore.Position, tag string) offsetstore.Position {
	tag, data, _ := strings.Cut(tag, progressLabel)
	if _, id, _ := strings.Cut(tag, topicIDLabel); len(id) == len(FormatTopicID([16]byte{1})) && valid.Progress(id) == nil {
		commit.TopicID = id
	}
	if _, err := progress.Decode(data, commit.Offset); err == nil {
		commit.Progress = core.ProgressAt(commit.Offset, offsetstore.Progress{Offset: commit.Offset, Data: data})
	}
	return commit
}
