package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// textLog reads a file's complete lines from the start.
type textLog struct {
	file   *os.File
	reader *bufio.Reader
	topic  string

	lines      int64     // read so far
	sum        hash.Hash // of those lines
	ended      bool      // the end of the file was reached
	unfinished bool      // and it came in the middle of a line
}

func openLog(path string) (*textLog, error) {
	// Stat comes first because opening a named pipe would block.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file, so it cannot be resumed", path)
	}
	topic, err := topicFor(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	reader := bufio.NewReaderSize(file, 64<<10)
	// A newline is two bytes in UTF-16, and cutting between them garbles the text.
	if mark, _ := reader.Peek(2); string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff" {
		file.Close()
		return nil, fmt.Errorf("%s is UTF-16; convert it to UTF-8", path)
	}
	return &textLog{file: file, reader: reader, topic: topic, sum: sha256.New()}, nil
}

var unsafeInTopic = regexp.MustCompile(`[^a-z0-9]+`)

// topicFor joins a file's base name, for people, to a hash of its whole path,
// which keeps apart files that share a base name.
func topicFor(path string) (string, error) {
	// Links are resolved before Abs, which would drop "link/.." unseen, and
	// after it, for those in the working directory.
	path, err := filepath.EvalSymlinks(path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", err
	}
	name := unsafeInTopic.ReplaceAllString(strings.ToLower(filepath.Base(path)), "_")
	return fmt.Sprintf("%.40s-%.8x", name, sha256.Sum256([]byte(path))), nil
}

// read copies up to limit lines to w, fewer if they are long, and counts them.
func (l *textLog) read(w *bytes.Buffer, limit uint64) (count uint64, err error) {
	// Nothing is read after the end: the rest of an unfinished line could
	// arrive and pass for a whole one.
	for count < limit && w.Len() < batchBytes && !l.ended {
		line, err := l.reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			l.ended, l.unfinished = true, len(line) > 0
			break
		}
		if err != nil {
			return count, err
		}
		w.Write(line)
		l.sum.Write(line)
		l.lines++
		count++
	}
	return count, nil
}

// skip passes the lines that earlier runs printed, and fails unless they are
// the same ones. An offset written by hand has no checksum, and is trusted.
func (l *textLog) skip(lines int64, checksum string) error {
	var discard bytes.Buffer
	for l.lines < lines && !l.ended {
		discard.Reset()
		if _, err := l.read(&discard, uint64(lines-l.lines)); err != nil {
			return err
		}
	}
	if l.lines < lines {
		return fmt.Errorf("the file has shrunk: it has %d complete lines, and the saved offset is %d", l.lines, lines)
	}
	if checksum != "" && checksum != l.checksum() {
		return fmt.Errorf("its first %d lines are not those that were printed: the file was replaced or edited, or the offset was changed and its metadata line kept", lines)
	}
	return nil
}

func (l *textLog) checksum() string { return fmt.Sprintf("sha256:%x", l.sum.Sum(nil)) }
