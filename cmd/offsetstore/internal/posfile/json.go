package posfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/offsetstore/offsetstore"
)

const jsonVersion = "1"

// isJSON leaves a title in brackets to the table reader.
func isJSON(text string) bool {
	if text = trim(text); strings.HasPrefix(text, "[") {
		first, _ := utf8.DecodeRuneInString(trim(text[1:]))
		return !unicode.IsLetter(first)
	}
	return strings.HasPrefix(text, "{")
}

// jsonReader walks tokens, because Unmarshal lets the last of two equal keys
// win, knows no lines, and would read every position before counting any.
type jsonReader struct {
	*reader
	dec  *json.Decoder
	text string

	line, counted int // text[counted] is on this line
}

func (r *reader) readJSON(text string) error {
	r.mayBeEmpty = true
	j := &jsonReader{reader: r, dec: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	var err error
	if strings.HasPrefix(trim(text), "[") {
		r.file.Format = "JSON array"
		err = j.positions()
	} else {
		r.file.Format, r.file.Complete = "offsetstore JSON", true
		err = j.export()
	}
	if err == nil {
		if j.advance(); trim(text[j.dec.InputOffset():]) != "" {
			err = errors.New("there is more text after the JSON")
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		j.line, err = lineAt(text, len(strings.TrimRightFunc(text, isSpace))), errors.New("the JSON is cut short")
	} else if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		j.advance()
		err = fmt.Errorf("the JSON is damaged: %w", err)
	}
	return atLine(j.line, err)
}

// advance moves line to that of the next token.
func (j *jsonReader) advance() {
	next := len(j.text) - len(strings.TrimLeft(j.text[j.dec.InputOffset():], " \t\n,:"))
	j.line += strings.Count(j.text[j.counted:next], "\n")
	j.counted = next
}

func (j *jsonReader) export() error {
	var hasVersion, hasPositions bool
	err := j.object(func(key string) error {
		if key == "positions" {
			if hasPositions {
				return errors.New(`"positions" is given twice`)
			}
			hasPositions = true
			return j.positions()
		}
		var raw json.RawMessage
		if err := j.dec.Decode(&raw); err != nil || key != "version" {
			return err
		}
		if hasVersion = true; string(raw) != jsonVersion {
			return fmt.Errorf("the version is %.40q, and this release reads version %s", raw, jsonVersion)
		}
		return nil
	})
	if err == nil && (!hasVersion || !hasPositions) {
		return errors.New(`this JSON is neither an export, which has "version" and "positions", nor an array of positions`)
	}
	return err
}

func (j *jsonReader) open(delim json.Delim, what string) error {
	j.advance()
	token, err := j.dec.Token()
	if err == nil && token != delim {
		return fmt.Errorf("expected %s", what)
	}
	return err
}

// object calls value for each key, to read what follows it.
func (j *jsonReader) object(value func(key string) error) error {
	if err := j.open('{', "an object with topic, partition and offset"); err != nil {
		return err
	}
	for j.dec.More() {
		j.advance()
		token, err := j.dec.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string) // the decoder allows nothing else here
		if err := value(fold(key)); err != nil {
			return err
		}
	}
	_, err := j.dec.Token()
	return err
}

func (j *jsonReader) positions() error {
	if err := j.open('[', "an array of positions"); err != nil {
		return err
	}
	for j.dec.More() {
		if err := j.position(); err != nil {
			return err
		}
	}
	_, err := j.dec.Token()
	return err
}

// field is a known key's value.
type field struct {
	text        string
	given, null bool
}

func (j *jsonReader) position() error {
	var topic, partition, offset, group, topicID, metadata field
	var raw json.RawMessage
	var epoch string
	err := j.object(func(key string) error {
		if err := j.dec.Decode(&raw); err != nil {
			return err
		}
		switch key {
		case "topicid":
			return topicID.set("topic ID", raw)
		case "metadata":
			return metadata.set(key, raw)
		case "epoch":
			if epoch != "" && j.file.Complete {
				return errors.New("the epoch is given twice")
			}
			epoch = string(raw)
			return nil
		}
		switch col := meaning(key); col {
		case colTopic:
			return topic.set(col, raw)
		case colPartition:
			return partition.set(col, raw)
		case colOffset:
			return offset.set(col, raw)
		case colGroup:
			return group.set(col, raw)
		}
		return nil // describe's, or a later release's
	})
	if err != nil {
		return err
	}
	// describe has null where it knows no offset; an export never does.
	e, err := parseEntry(j.line, topic.text, partition.text, offset.text, offset.null && !j.file.Complete)
	if err != nil {
		return err
	}
	e.group = group.text
	if j.file.Complete {
		e.TopicID, e.Metadata = topicID.text, metadata.text
		e.Epoch = j.epoch(e, epoch)
	} else if topicID.text != "" || metadata.text != "" {
		j.note("passed over the topic ID and metadata of %s partition %d, which only the JSON of export carries", e.Topic, e.Partition)
	}
	return j.add(e)
}

// epoch passes over one that cannot be understood, since the position is good without it.
func (j *jsonReader) epoch(e entry, text string) offsetstore.Epoch {
	if text == "" || text == "null" {
		return offsetstore.Epoch{}
	}
	epoch := offsetstore.Epoch{Number: -1} // a missing number must not read as epoch 0
	if json.Unmarshal([]byte(text), &epoch) != nil || !counts(epoch, e.Offset) {
		j.note("passed over the epoch of %s partition %d, which is not that of offset %d", e.Topic, e.Partition, e.Offset)
		return offsetstore.Epoch{}
	}
	return epoch
}

func (f *field) set(name string, raw json.RawMessage) error {
	if f.given {
		return fmt.Errorf("the %s is given twice", name)
	}
	f.given = true
	switch s := string(raw); {
	case s == "null":
		f.null = true
	case s[0] != '"' && (name == colPartition || name == colOffset):
		f.text = s
	case s[0] != '"':
		return fmt.Errorf("%s %.40q is not a string", name, s)
	default:
		// Unmarshal puts U+FFFD for bad bytes and for half a surrogate pair.
		err := json.Unmarshal(raw, &f.text)
		n := strings.Count(f.text, "\ufffd")
		if n > 0 && n > strings.Count(s, "\ufffd")+strings.Count(strings.ToLower(s), `\ufffd`) {
			return fmt.Errorf("the %s is not valid Unicode; save the file as UTF-8", name)
		}
		return err
	}
	return nil
}
