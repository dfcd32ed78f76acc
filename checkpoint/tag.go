package checkpoint

import (
	"fmt"
	"strings"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

const (
	tagPrefix = "offsetstore: offset "
	tagFormat = tagPrefix + "%d, epoch %d"
)

// Tag returns the metadata for a commit to Kafka that is only a copy of a stored position.
// It repeats the offset and the epoch, since other programs may keep the metadata while
// they change those.
func Tag(p offsetstore.Position) string {
	epoch := int32(-1)
	if core.EpochAt(p.Offset, p.Epoch).Offset > 0 {
		epoch = p.Epoch.Number
	}
	return fmt.Sprintf(tagFormat, p.Offset, epoch)
}

// Untag returns what can be believed of a commit in Kafka, and whether it has the [Tag]
// of its offset. An epoch comes only from a tag: sarama and kafka-go commit one that is
// not their record's, by which a sound log would look cut.
func Untag(commit offsetstore.Position) (_ offsetstore.Position, ours bool) {
	var tagged offsetstore.Epoch
	if strings.HasPrefix(commit.Metadata, tagPrefix) {
		if _, err := fmt.Sscanf(commit.Metadata, tagFormat, &tagged.Offset, &tagged.Number); err == nil {
			commit.Metadata, ours = "", tagged.Offset == commit.Offset
		}
	}
	commit.Epoch = core.EpochAt(commit.Offset, tagged)
	return commit, ours
}
