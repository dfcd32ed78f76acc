package checkpoint

import (
	"encoding/base64"
	"strings"
)

// FormatTopicID spells an ID as Kafka's own tools do. The zero ID is "".
func FormatTopicID(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

var toURLAlphabet = strings.NewReplacer("+", "-", "/", "_")

// CanonicalTopicID respells a Kafka topic ID as [FormatTopicID] does, for comparing:
// clients print one in either base64 alphabet, padded or not. Other text stays as it is.
func CanonicalTopicID(id string) string {
	raw, err := base64.RawURLEncoding.Strict().DecodeString(toURLAlphabet.Replace(strings.TrimSuffix(id, "==")))
	if err != nil || len(raw) != 16 {
		return id
	}
	return FormatTopicID([16]byte(raw))
}

// isRecreated reports whether both IDs are known, and differ.
func isRecreated(stored, current string) bool {
	if stored == current {
		return false // as at nearly every commit, which is spared the decoding
	}
	stored, current = CanonicalTopicID(stored), CanonicalTopicID(current)
	return stored != "" && current != "" && stored != current
}
