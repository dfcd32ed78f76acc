package posfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
)

const jsonVersion = "1"

// jsonStart leaves a title or a log's line in brackets to the table reader. It
// takes JSON below a stray line, so that the error is about that line.
var jsonStart = regexp.MustCompile(`^\s*(\{|\[\s*([]{]|$))|^.*\n[\s[]*\{\s*"`)

// value is valid JSON, and the line that it starts on.
type value struct {
	text string
	line int
}

func (v value) isObject() bool { return strings.HasPrefix(v.text, "{") }
func (v value) isArray() bool  { return strings.HasPrefix(v.text, "[") }

// members yields those of an object, or an array's with the key "". Unmarshal
// would let the last of two equal keys win, and knows no lines.
func (v value) members() iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		dec := json.NewDecoder(strings.NewReader(v.text))
		_, _ = dec.Token() // nothing fails on valid JSON
		var raw json.RawMessage
		for line, counted := v.line, 0; dec.More(); {
			var key string
			if v.isObject() {
				token, _ := dec.Token()
				key, _ = token.(string)
			}
			_ = dec.Decode(&raw)
			end := int(dec.InputOffset())
			start := end - len(raw)
			line, counted = line+strings.Count(v.text[counted:start], "\n"), start
			if !yield(key, value{v.text[start:end], line}) {
				return
			}
		}
	}
}

func (r *reader) readJSON(text string) error {
	text = strings.TrimRightFunc(text, isSpace)
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(struct{}))); ok {
		return atLine(lastLine(strings.TrimRightFunc(text[:syntax.Offset], isSpace)), fmt.Errorf("the JSON is damaged or cut short: %w", syntax))
	}
	top := value{trim(text), lastLine(text[:strings.IndexAny(text, "[{")])}
	if top.isArray() {
		r.file.Format, r.mayBeEmpty = "JSON array", true
		return r.readArray(top)
	}
	// Spark's keys are topics, which may have any name, but their values are all objects.
	others := map[string]value{}
	for key, v := range top.members() {
		if _, repeated := others[fold(key)]; repeated {
			return atLine(v.line, fmt.Errorf("%.40q is given twice", key))
		}
		if !v.isObject() {
			others[fold(key)] = v
		}
	}
	switch version := others["version"]; {
	case len(others) == 0:
		return r.readSpark(top)
	case version.text != "" && version.text != jsonVersion:
		return atLine(version.line, fmt.Errorf("the version is %.40q, and this release reads version %s", version.text, jsonVersion))
	case version.text != "" && others["positions"].isArray():
		r.file.Format, r.file.Complete, r.mayBeEmpty = "offsetstore JSON", true, true
		return r.readArray(others["positions"])
	case others["offsets"].isArray() && strings.Contains(text, `"kafka_topic"`):
		// Only a sink has this key. A source such as MirrorMaker keeps the last offset copied.
		r.file.Format = "Kafka Connect JSON"
		return r.readArray(others["offsets"])
	}
	return errors.New(`this JSON is neither an export, which has "version" and "positions", nor an array of positions, Spark's offsets or a Kafka Connect sink's`)
}

func (r *reader) readArray(array value) error {
	for _, object := range array.members() {
		rec := record{}
		err := rec.fill(object)
		// describe has null where it knows no offset; an export never does.
		if rec[colOffset] == "null" && !r.file.Complete {
			rec[colOffset] = unknown
		}
		if err == nil {
			err = r.add(rec, object.line)
		}
		if err != nil {
			return atLine(object.line, err)
		}
	}
	return nil
}

// readSpark reads {"topic":{"partition":offset}}.
func (r *reader) readSpark(top value) error {
	r.file.Format = "Spark JSON"
	for topic, partitions := range top.members() {
		for number, offset := range partitions.members() {
			rec := record{colTopic: topic, colPartition: number, colOffset: strings.Trim(offset.text, `"`)}
			if err := r.add(rec, offset.line); err != nil {
				return atLine(offset.line, err)
			}
		}
	}
	return nil
}

// fill takes an object's strings as their text, and other values as they stand.
func (rec record) fill(object value) (err error) {
	for key, v := range object.members() {
		col := meaning(key)
		_, repeated := rec[col]
		isText := slices.Contains([]column{colTopic, colGroup, colTopicID, colMetadata}, col)
		switch {
		case v.isObject() && (key == "partition" || key == "offset") && strings.Contains(v.text, `"kafka_`):
			err = rec.fill(v) // Kafka Connect nests its keys
		case repeated:
			err = fmt.Errorf("the %.40s is given twice", col)
		case isText:
			rec[col], err = v.unquote(col)
		default:
			rec[col] = strings.Trim(v.text, `"`)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v value) unquote(col column) (text string, err error) {
	if json.Unmarshal([]byte(v.text), &text) != nil {
		return "", fmt.Errorf("%s %.40q is not a string", col, v.text)
	}
	// Unmarshal puts U+FFFD for bad bytes and for half a surrogate pair.
	if strings.Count(text, "\ufffd") > strings.Count(v.text, "\ufffd")+strings.Count(strings.ToLower(v.text), `\ufffd`) {
		return "", fmt.Errorf("the %s is not valid Unicode; save the file as UTF-8", col)
	}
	return text, nil
}
