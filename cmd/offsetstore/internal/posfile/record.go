package posfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// record is one position of any format, still as text.
type record map[column]string

// unknown is the offset of a record whose format says that it has none. No input holds a NUL.
const unknown = "\x00"

// column is the meaning of a header's cell or a JSON key.
type column string

const (
	colTopic     column = "topic"
	colPartition column = "partition"
	colOffset    column = "offset"
	colGroup     column = "group"
	colStatus    column = "status"
	colLag       column = "lag"
	colLogEnd    column = "logend"
	colTopicID   column = "topicid"
	colMetadata  column = "metadata"
	colProgress  column = "progress"
	colEpoch     column = "epoch"
)

func meaning(name string) column {
	switch name = fold(name); name {
	case "topics", "topicname", "kafkatopic":
		return colTopic
	case "partitions", "partitionid", "partitionno", "partitionnumber", "kafkapartition":
		return colPartition
	case "offsets", "currentoffset", "committedoffset", "consumeroffset", "nextoffset", "newoffset", "position", "kafkaoffset":
		return colOffset
	case "groupid", "groupname", "consumergroup", "consumergroupid":
		return colGroup
	case "logendoffset", "endoffset":
		return colLogEnd
	}
	return column(name)
}

// fold drops what differs between spellings of one name.
func fold(name string) string {
	return strings.Map(func(c rune) rune {
		if isSpace(c) || strings.ContainsRune("_-.:#*'", c) {
			return -1
		}
		return unicode.ToLower(c)
	}, name)
}

// position takes the topic ID, metadata, epoch and progress only from a complete format.
func (rec record) position(complete bool) (offsetstore.Position, error) {
	p := offsetstore.Position{Topic: rec[colTopic]}
	if p.Topic == "" {
		return p, errors.New("the topic is missing")
	}
	number, err := parseNumber("partition", rec[colPartition], 31)
	p.Partition = int32(number)
	if err == nil && rec[colOffset] != unknown {
		p.Offset, err = parseNumber("offset", rec[colOffset], 63)
	}
	if complete {
		p.TopicID, p.Metadata = rec[colTopicID], rec[colMetadata]
		epoch := offsetstore.Epoch{Number: -1} // a missing number must not read as epoch 0
		if json.Unmarshal([]byte(rec[colEpoch]), &epoch) == nil && counts(epoch, p.Offset) {
			p.Epoch = epoch
		}
		if err == nil {
			p.Progress, err = parseProgress(rec[colProgress], p.Offset)
		}
	}
	if invalid := p.Validate(); invalid != nil {
		// Without "invalid argument": the file is at fault, not the caller.
		return p, fmt.Errorf("%.40q: %s", p.Topic, strings.TrimPrefix(invalid.Error(), offsetstore.ErrInvalid.Error()+": "))
	}
	return p, err
}

// parseProgress returns none for that of another offset, as after an edit.
func parseProgress(text string, offset int64) (offsetstore.Progress, error) {
	p := offsetstore.Position{Offset: offset, Progress: offsetstore.Progress{Offset: -1}}
	err := json.Unmarshal([]byte(cmp.Or(text, "null")), &p.Progress)
	if err == nil {
		_, err = checkpoint.FinishedAhead(p)
	}
	if err != nil {
		return offsetstore.Progress{}, errors.New("the progress is damaged; without it, the records that it covered come again")
	}
	if p.Progress.Offset != offset || p.Progress.Data == "" {
		return offsetstore.Progress{}, nil
	}
	return p.Progress, nil
}

// isPastCut reports whether describe counted the lag from below the offset, as it does from a cut in the log.
func (rec record) isPastCut(offset int64) bool {
	lag, lagErr := strconv.ParseInt(rec[colLag], 10, 64)
	end, endErr := strconv.ParseInt(rec[colLogEnd], 10, 64)
	return cmp.Or(lagErr, endErr) == nil && lag > 0 && end-lag < offset
}

// numeric matches a number in any spelling.
var numeric = regexp.MustCompile(`^[-+]?\d[\d.,]*([eE][-+]?\d+)?$`)

func parseNumber(what, s string, bits int) (int64, error) {
	n, err := strconv.ParseUint(s, 10, bits)
	switch {
	case err == nil:
		return int64(n), nil
	case s == "":
		return 0, fmt.Errorf("the %s is missing", what)
	case isDigits(s):
		return 0, fmt.Errorf("%s %.40q is too large", what, s)
	case isNegative(s):
		return 0, fmt.Errorf("%s %.40q is negative; for a log's start or end, use reset --to-earliest or --to-latest", what, s)
	case numeric.MatchString(s) && strings.ContainsAny(s, "eE"):
		return 0, fmt.Errorf("%s %.40q is in scientific notation, which loses digits; have the spreadsheet treat the column as text", what, s)
	}
	return 0, fmt.Errorf("%s %.40q is not a whole number of the digits 0-9 and nothing else", what, s)
}

func isDigits(s string) bool   { return s != "" && strings.Trim(s, "0123456789") == "" }
func isNegative(s string) bool { return strings.HasPrefix(s, "-") && isDigits(s[1:]) }
