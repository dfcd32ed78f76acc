package checkpoint

import (
	"context"
	"fmt"
	"strings"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// A tag repeats the offset and the epoch, since other programs may keep a commit's
// metadata while they change those.
const (
	tagPrefix   = "offsetstore: "
	copyFormat  = tagPrefix + "copy of offset %d, epoch %d"
	epochFormat = tagPrefix + "offset %d, epoch %d"
)

// Tag returns the metadata for a commit to Kafka that is only a copy of a stored position.
func Tag(p offsetstore.Position) string {
	epoch := int32(-1)
	if core.EpochAt(p.Offset, p.Epoch).Offset > 0 {
		epoch = p.Epoch.Number
	}
	return fmt.Sprintf(copyFormat, p.Offset, epoch)
}

// committingKey marks the context of a Checkpointer's write.
type committingKey struct{}

// TagEpoch is for the Commit of a store that is Kafka's own offsets. In a consumer's commit
// it adds a tag to the metadata, which vouches for the epoch. It leaves any other as it is,
// since that is meant for another program.
func TagEpoch(ctx context.Context, p offsetstore.Position) offsetstore.Position {
	tagged := p
	tagged.Metadata += fmt.Sprintf(epochFormat, p.Offset, p.Epoch.Number)
	if ctx.Value(committingKey{}) == nil || core.EpochAt(p.Offset, p.Epoch).Offset == 0 || tagged.Validate() != nil {
		return p
	}
	return tagged
}

// Untag returns what can be believed of a commit in Kafka, and whether it has the [Tag]
// of its offset. An epoch comes only from a tag: sarama and kafka-go commit one that is
// not their record's, by which a sound log would look cut.
func Untag(commit offsetstore.Position) (_ offsetstore.Position, isCopy bool) {
	commit.Epoch = offsetstore.Epoch{}
	at := strings.LastIndex(commit.Metadata, tagPrefix)
	if at < 0 {
		return commit, false
	}
	for _, format := range []string{copyFormat, epochFormat} {
		var tagged offsetstore.Epoch
		if _, err := fmt.Sscanf(commit.Metadata[at:], format, &tagged.Offset, &tagged.Number); err == nil {
			commit.Metadata, commit.Epoch = commit.Metadata[:at], core.EpochAt(commit.Offset, tagged)
			return commit, format == copyFormat && tagged.Offset == commit.Offset
		}
	}
	return commit, false
}
