// Package valid holds the limits that every store applies to its arguments. Each
// of its errors matches offsetstore.ErrInvalid.
package valid

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/offsetstore/offsetstore/internal/core"
)

const (
	maxTopic   = 249
	maxTopicID = 128

	// MaxMetadata is the most bytes of a position's metadata, as it is by default in Kafka.
	MaxMetadata = 4096

	// MaxProgress is the most characters of a position's progress.
	MaxProgress = 32 << 10
)

// Topic checks a topic name against Kafka's rule, which also makes it safe as
// one element of a path.
func Topic(topic string) error {
	if len(topic) == 0 || len(topic) > maxTopic {
		return fmt.Errorf("%w: a topic has 1 to %d characters, not %d", core.ErrInvalid, maxTopic, len(topic))
	}
	if topic == "." || topic == ".." {
		return fmt.Errorf("%w: a topic cannot be %q", core.ErrInvalid, topic)
	}
	for _, r := range topic {
		switch {
		case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9', r == '.', r == '_', r == '-':
		default:
			return fmt.Errorf("%w: a topic cannot contain %q, only A-Z a-z 0-9 . _ -", core.ErrInvalid, r)
		}
	}
	return nil
}

// Key checks a topic and a partition number.
func Key(topic string, partition int32) error {
	if partition < 0 {
		return fmt.Errorf("%w: partition %d is negative", core.ErrInvalid, partition)
	}
	return Topic(topic)
}

// Value checks what is stored for a partition.
func Value(offset int64, topicID, metadata string) error {
	if offset < 0 {
		return fmt.Errorf("%w: offset %d is negative", core.ErrInvalid, offset)
	}
	if err := text("topic ID", topicID, maxTopicID); err != nil {
		return err
	}
	return text("metadata", metadata, MaxMetadata)
}

// Progress checks the form of a position's progress, and not its content.
func Progress(data string) error {
	if strings.Trim(data, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_=") != "" {
		return fmt.Errorf("%w: progress has a character that is not one of base64's", core.ErrInvalid)
	}
	return text("progress", data, MaxProgress)
}

func text(name, s string, limit int) error {
	switch {
	case s == "":
		return nil
	case len(s) > limit:
		return fmt.Errorf("%w: %s has %d bytes, and the limit is %d", core.ErrInvalid, name, len(s), limit)
	case !utf8.ValidString(s):
		return fmt.Errorf("%w: %s is not UTF-8", core.ErrInvalid, name)
	case strings.IndexByte(s, 0) >= 0:
		return fmt.Errorf("%w: %s contains NUL", core.ErrInvalid, name)
	}
	return nil
}
