package checkpoint

import (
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

// TagEpoch is for a commit to Kafka that is the position itself. It vouches for the epoch
// in the metadata, unless the position has metadata of its own.
func TagEpoch(p offsetstore.Position) offsetstore.Position {
	if p.Metadata == "" && core.EpochAt(p.Offset, p.Epoch).Offset > 0 {
		p.Metadata = fmt.Sprintf(epochFormat, p.Offset, p.Epoch.Number)
	}
	return p
}

// Untag returns what can be believed of a commit in Kafka, and whether it has the [Tag]
// of its offset. An epoch comes only from a tag: sarama and kafka-go commit one that is
// not their record's, by which a sound log would look cut.
func Untag(commit offsetstore.Position) (_ offsetstore.Position, isCopy bool) {
	commit.Epoch = offsetstore.Epoch{}
	if !strings.HasPrefix(commit.Metadata, tagPrefix) {
		return commit, false
	}
	for _, format := range []string{copyFormat, epochFormat} {
		var tagged offsetstore.Epoch
		if _, err := fmt.Sscanf(commit.Metadata, format, &tagged.Offset, &tagged.Number); err == nil {
			commit.Metadata, commit.Epoch = "", core.EpochAt(commit.Offset, tagged)
			return commit, format == copyFormat && tagged.Offset == commit.Offset
		}
	}
	return commit, false
}
