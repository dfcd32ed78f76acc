package clientconfig

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 16 << 20

// continuation matches a line's last backslash even with blanks after it, which
// an editor does not show.
var continuation = regexp.MustCompile(`(?m)((?:^|[^\\])(?:\\\\)*\\)[ \t]+\n`)

type settings struct {
	values map[string]string
	notes  []string
	// garbled is a setting that was asked for and is not UTF-8. Such bytes do
	// no harm in a comment or in a setting that nothing reads.
	garbled string
}

func readSettings(path string) (*settings, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	text, err := decode(data)
	if err != nil {
		return nil, err
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	text = continuation.ReplaceAllString(keepBackslashes(text), "$1\n")
	parsed, err := loader.LoadBytes([]byte(text + "\n"))
	if err != nil {
		// The parser's message may quote the text, so only its line is kept.
		return nil, fmt.Errorf(`%scannot be read as key=value; a backslash is written \\`, lineOf(err))
	}
	s := &settings{values: map[string]string{}}
	for _, key := range parsed.Keys() {
		value, _ := parsed.Get(key)
		// A pasted key that went unrecognised could turn encryption off.
		s.values[strings.ToLower(strings.Trim(key, "\ufeff\u200b\u00a0\ufffd"))] = value
	}
	return s, nil
}

var (
	librdkafkaLine = regexp.MustCompile(`(?im)^[ \t]*(sasl\.(username|password|mechanisms)|ssl\.(ca|certificate|key)\.location|metadata\.broker\.list|enable\.ssl\.certificate\.verification)[ \t]*=.*`)
	javaLine       = regexp.MustCompile(`(?im)^[ \t]*(sasl\.jaas\.config|ssl\.truststore\.|ssl\.keystore\.(type|key|certificate))`)
	// librdkafka's files cannot hold an inline PEM, so that is written as for Java.
	unlessPEM = regexp.MustCompile(`(?im)^[ \t]*ssl\.\w+\.pem(?:.*\\[ \t]*\n)*.*|(.+)`)
)

// keepBackslashes doubles them in librdkafka's settings, where they escape nothing. In a
// file that has none of Java's, all are librdkafka's.
func keepBackslashes(text string) string {
	double := strings.NewReplacer(`\`, `\\`).Replace
	if !librdkafkaLine.MatchString(text) || javaLine.MatchString(text) {
		return librdkafkaLine.ReplaceAllStringFunc(text, double)
	}
	return unlessPEM.ReplaceAllStringFunc(text, func(setting string) string {
		if unlessPEM.FindStringSubmatch(setting)[1] == "" {
			return setting
		}
		return double(setting)
	})
}

func lineOf(err error) string {
	if m := regexp.MustCompile(`Line (\d+)`).FindStringSubmatch(err.Error()); m != nil {
		return "line " + m[1] + " "
	}
	return ""
}

// readFile leaves the path out of its errors, because a path that came from
// the file must pass through shown.
func readFile(path string) (data []byte, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, maxFileSize+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxFileSize>>20)
	}
	return data, err
}

// decode returns the text in UTF-8 with "\n" line ends: the parser does not
// continue a line across "\r\n".
func decode(data []byte) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return "", errors.New("this is not a text file in UTF-8, or in UTF-16 with a byte order mark")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), nil
}

// get returns the first of the keys' values that is set. Like Kafka, it drops
// the white space around a value.
func (s *settings) get(keys ...string) string {
	_, value := s.first(keys...)
	return value
}

func (s *settings) first(keys ...string) (key, value string) {
	for _, key := range keys {
		if value := strings.TrimSpace(s.values[key]); value != "" {
			if strings.ContainsRune(value, '\ufffd') {
				s.garbled = key
			}
			return key, value
		}
	}
	return "", ""
}

func (s *settings) hasPrefix(prefix string) bool {
	for key, value := range s.values {
		if strings.HasPrefix(key, prefix) && strings.TrimSpace(value) != "" {
			return true
		}
	}
	return false
}

func (s *settings) note(text string) { s.notes = append(s.notes, text) }

var nextSetting = regexp.MustCompile(`(?is)(=|password|-----BEGIN).*`)

// shown quotes a value for a message. A stray backslash or a lost line end
// joins the next setting to a value, and that one may be a secret.
func shown(value string) string {
	return strconv.Quote(nextSetting.ReplaceAllString(value, "$1..."))
}
