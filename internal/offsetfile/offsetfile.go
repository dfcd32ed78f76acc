// Package offsetfile reads and writes the text of a <partition>.offset file.
// docs/file-format.md describes it.
package offsetfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// MaxSize is the most bytes that a file may have.
const MaxSize = 64 << 10

const (
	suffix      = ".offset"
	keyTopicID  = "topic-id"
	keyMetadata = "metadata"
	keyEpoch    = "epoch-at-offset"
	keyProgress = "progress-at-offset"
)

// Value is what one file holds.
type Value struct {
	Offset   int64
	TopicID  string
	Metadata string
	Epoch    core.Epoch
	Progress core.Progress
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

// Encode returns the text for v, without an epoch or progress that does not count.
func Encode(v Value) []byte {
	data := append(strconv.AppendInt(nil, v.Offset, 10), '\n')
	data = appendField(data, keyTopicID, v.TopicID)
	data = appendField(data, keyMetadata, v.Metadata)
	if epoch := core.EpochAt(v.Offset, v.Epoch); epoch != (core.Epoch{}) {
		// In quotes like the others, so that a line which is cut short shows.
		data = appendField(data, keyEpoch, fmt.Sprintf("%d@%d", epoch.Number, epoch.Offset))
	}
	if progress := core.ProgressAt(v.Offset, v.Progress); progress.Data != "" {
		data = appendField(data, keyProgress, fmt.Sprintf("%s@%d", progress.Data, progress.Offset))
	}
	return data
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
	v.Epoch, v.Progress = core.EpochAt(v.Offset, v.Epoch), core.ProgressAt(v.Offset, v.Progress)
	return v, nil
}

// toText returns data as UTF-8 with "\n" line endings.
func toText(data []byte) (string, error) {
	if len(data) > MaxSize {
		return "", fmt.Errorf("the file is over %d KiB", MaxSize>>10)
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", err
	}
	text := string(decoded)
	switch {
	case isDamagedUTF16(data, text):
		return "", errors.New("the file's UTF-16 is damaged or cut short")
	case strings.Contains(text, "\x00"):
		return "", errors.New("the file contains NUL bytes")
	case !utf8.ValidString(text):
		return "", errors.New("the file is neither UTF-8 nor UTF-16 with a byte order mark")
	}
	text = strings.TrimLeft(text, "\ufeff")
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n"), nil
}

// replacementAfter maps each UTF-16 byte order mark to U+FFFD in that byte order.
var replacementAfter = map[string]string{"\xff\xfe": "\xfd\xff", "\xfe\xff": "\xff\xfd"}

// isDamagedUTF16 reports whether text has more U+FFFD than data spells out. The
// decoder reports damage in no other way, and metadata may hold that character.
func isDamagedUTF16(data []byte, text string) bool {
	replacements := strings.Count(text, "\ufffd")
	if replacements == 0 {
		return false
	}
	spelling, isUTF16 := replacementAfter[string(data[:2])]
	for unit := range slices.Chunk(data, 2) {
		if string(unit) == spelling {
			replacements--
		}
	}
	return isUTF16 && replacements > 0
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
	if !slices.Contains([]string{keyTopicID, keyMetadata, keyEpoch, keyProgress}, key) {
		return nil // a later version's
	}
	if seen[key] {
		return fmt.Errorf("%s is given twice", key)
	}
	seen[key] = true
	var text string
	if !strings.HasPrefix(value, `"`) || json.Unmarshal([]byte(value), &text) != nil {
		return fmt.Errorf("%s is not one whole JSON string in double quotes: %.40q", key, value)
	}
	switch key {
	case keyTopicID:
		v.TopicID = text
	case keyMetadata:
		v.Metadata = text
	case keyEpoch:
		return v.parseEpoch(text)
	case keyProgress:
		return v.parseProgress(text)
	}
	return nil
}

// parseEpoch refuses damage, since taking it for an unknown epoch would silently
// turn off the check for a log that was cut.
func (v *Value) parseEpoch(text string) error {
	numberText, offsetText, _ := strings.Cut(text, "@")
	number, numberErr := strconv.ParseInt(numberText, 10, 32)
	offset, offsetErr := strconv.ParseInt(offsetText, 10, 64)
	if numberErr != nil || offsetErr != nil {
		return fmt.Errorf(`%s is %.40q, not an epoch and its offset such as "7@42" (without this line the epoch is unknown)`, keyEpoch, text)
	}
	v.Epoch = core.Epoch{Number: int32(number), Offset: offset}
	return nil
}

func (v *Value) parseProgress(text string) error {
	data, offsetText, _ := strings.Cut(text, "@")
	offset, err := strconv.ParseInt(offsetText, 10, 64)
	if err != nil || valid.Progress(data) != nil {
		return fmt.Errorf("%s is %.40q, not base64 and its offset (without this line the finished records from the offset on come again)", keyProgress, text)
	}
	v.Progress = core.Progress{Offset: offset, Data: data}
	return nil
}

// isKey requires a letter first, so that a second offset that was appended in
// front of a field is not taken for an unknown key.
func isKey(key string) bool {
	return key != "" && 'a' <= key[0] && key[0] <= 'z' &&
		strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789._-") == ""
}
