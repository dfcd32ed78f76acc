// Package offsetfile reads and writes the text of a <partition>.offset file.
// docs/file-format.md describes it.
package offsetfile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// MaxSize is the most bytes that a file may have.
const MaxSize = 64 << 10

const (
	suffix      = ".offset"
	keyTopicID  = "topic-id"
	keyMetadata = "metadata"
)

// Value is what one file holds.
type Value struct {
	Offset   int64
	TopicID  string
	Metadata string
}

// Name returns the name of a partition's file.
func Name(partition int32) string { return strconv.Itoa(int(partition)) + suffix }

// Partition is the inverse of Name. Other spellings, such as "07.offset", are
// not ours: Load would never read them.
func Partition(name string) (int32, bool) {
	n, err := strconv.ParseInt(strings.TrimSuffix(name, suffix), 10, 32)
	return int32(n), err == nil && n >= 0 && Name(int32(n)) == name
}

// IsTemp reports whether name is one that a save gives its temporary file: a
// dot, the name of the target, and a random number.
func IsTemp(name string) bool {
	target := strings.TrimRight(name, "0123456789")
	_, ok := Partition(strings.TrimPrefix(target, "."))
	return ok && target != name && name[0] == '.'
}

// Encode returns the text for v.
func Encode(v Value) []byte {
	data := append(strconv.AppendInt(nil, v.Offset, 10), '\n')
	data = appendField(data, keyTopicID, v.TopicID)
	return appendField(data, keyMetadata, v.Metadata)
}

func appendField(data []byte, key, value string) []byte {
	if value == "" {
		return data
	}
	buf := bytes.NewBuffer(append(data, key+"="...))
	enc := json.NewEncoder(buf)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(value) // a string into memory cannot fail
	return buf.Bytes()
}

// Decode reads a file as Encode, a shell or an editor wrote it. It forgives
// what cannot change the meaning (byte order marks, line endings, blank lines,
// spaces) and refuses the rest, because a guess would skip or replay records.
func Decode(data []byte) (Value, error) {
	text, err := toText(data)
	if err != nil {
		return Value{}, err
	}
	var v Value
	haveOffset := false
	seen := map[string]bool{}
	for i, line := range strings.Split(text, "\n") {
		switch line = strings.TrimSpace(line); {
		case line == "":
		case !haveOffset:
			v.Offset, err = parseOffset(line)
			haveOffset = true
		default:
			err = v.parseField(line, seen)
		}
		if err != nil {
			return Value{}, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if !haveOffset {
		return Value{}, errors.New("the file is empty")
	}
	if err := valid.Value(v.Offset, v.TopicID, v.Metadata); err != nil {
		// Not wrapped: the file is at fault, not the caller's argument.
		return Value{}, errors.New(strings.TrimPrefix(err.Error(), core.ErrInvalid.Error()+": "))
	}
	return v, nil
}

// toText returns data as UTF-8 with "\n" line endings.
func toText(data []byte) (string, error) {
	if len(data) > MaxSize {
		return "", fmt.Errorf("the file is over %d KiB", MaxSize>>10)
	}
	text, ok := string(data), true
	switch {
	case strings.HasPrefix(text, "\xff\xfe"):
		text, ok = fromUTF16(data, binary.LittleEndian)
	case strings.HasPrefix(text, "\xfe\xff"):
		text, ok = fromUTF16(data, binary.BigEndian)
	}
	switch {
	case !ok:
		return "", errors.New("the file's UTF-16 is damaged or cut short")
	case strings.Contains(text, "\x00"):
		return "", errors.New("the file contains NUL bytes")
	case !utf8.ValidString(text):
		return "", errors.New("the file is neither UTF-8 nor UTF-16 with a byte order mark")
	}
	text = strings.TrimLeft(text, "\ufeff")
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n"), nil
}

func fromUTF16(data []byte, order binary.ByteOrder) (text string, ok bool) {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	runes := utf16.Decode(units)
	// A lone surrogate decodes to U+FFFD, and so does not survive the way back.
	return string(runes), len(data)%2 == 0 && slices.Equal(utf16.Encode(runes), units)
}

func parseOffset(line string) (int64, error) {
	n, err := strconv.ParseUint(line, 10, 63)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%.40q is too large for an offset", line)
	case err != nil:
		return 0, fmt.Errorf("%.40q is not an offset, which is the digits 0-9 and nothing else", line)
	}
	return int64(n), nil
}

func (v *Value) parseField(line string, seen map[string]bool) error {
	key, value, found := strings.Cut(line, "=")
	key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)
	if !found || !isKey(key) {
		return fmt.Errorf("%.40q follows the offset and is not key=value", line)
	}
	var field *string
	switch key {
	case keyTopicID:
		field = &v.TopicID
	case keyMetadata:
		field = &v.Metadata
	default:
		return nil // a later version's
	}
	if seen[key] {
		return fmt.Errorf("%s is given twice", key)
	}
	seen[key] = true
	if !strings.HasPrefix(value, `"`) || json.Unmarshal([]byte(value), field) != nil {
		return fmt.Errorf("%s is not one whole JSON string in double quotes: %.40q", key, value)
	}
	return nil
}

// isKey requires a letter first, so that a second offset that was appended in
// front of a field is not taken for an unknown key.
func isKey(key string) bool {
	return key != "" && 'a' <= key[0] && key[0] <= 'z' &&
		strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789._-") == ""
}
