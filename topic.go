package offsetstore

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/offsetstore/offsetstore/internal/valid"
)

// Windows keeps these names for devices, also with an extension.
var deviceName = regexp.MustCompile(`^(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)`)

// EscapeTopic turns any name, such as a path, a Redis key or an ARN, into a topic.
// Two names never share a topic, also where the file system ignores case.
//
// It keeps a-z, 0-9, '-' and '.', and writes every other byte as '_' and two hex
// digits: "app:Events" is "app_3a_45vents". So it does a leading '.' or '-', a
// trailing '.', and the first letter of a Windows device name. A name that is empty,
// or comes to more than 249 characters, is [ErrInvalid].
func EscapeTopic(name string) (string, error) {
	var topic strings.Builder
	for i, c := range []byte(name) {
		plain := 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' && i > 0 || c == '.' && i > 0 && i < len(name)-1
		if plain && (i > 0 || !deviceName.MatchString(name)) {
			topic.WriteByte(c)
		} else {
			fmt.Fprintf(&topic, "_%02x", c)
		}
	}
	if err := valid.Topic(topic.String()); err != nil {
		return "", fmt.Errorf("offsetstore: name %.260q, once escaped: %w", name, err)
	}
	return topic.String(), nil
}

// UnescapeTopic returns the name that [EscapeTopic] made the topic from. A topic that
// it would not write is [ErrInvalid].
func UnescapeTopic(topic string) (string, error) {
	name, _ := url.PathUnescape(strings.ReplaceAll(topic, "_", "%")) // "" on failure, which has no topic
	if again, err := EscapeTopic(name); err != nil || again != topic {
		return "", fmt.Errorf("offsetstore: %w: topic %.260q does not come from EscapeTopic", ErrInvalid, topic)
	}
	return name, nil
}
