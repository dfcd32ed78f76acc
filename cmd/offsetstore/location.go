package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
)

type kind int

const (
	filesKind kind = iota
	journalKind
	postgresKind
	sqliteKind
	kafkaKind
)

// location is a parsed --store or --to.
type location struct {
	kind    kind
	address string // a path, a URL or a list of brokers
	group   string
}

// location returns the store that the command line means.
func (a *app) location() (location, error) { return a.locationOf(a.group) }

func (a *app) locationOf(group string) (location, error) {
	spec := cmp.Or(a.store, os.Getenv("OFFSETSTORE_STORE"))
	switch {
	case spec != "":
		l, err := parseLocation(spec, group)
		if err == nil && a.store == "" && a.servers != "" && a.group != "" && l.kind != kafkaKind {
			a.say("Using %s, from OFFSETSTORE_STORE, and not Kafka's own offsets.", l)
		}
		return l, err
	case a.servers != "":
		return parseLocation("kafka://"+a.servers, group)
	}
	return location{}, usagef("name the store with --store or OFFSETSTORE_STORE, or Kafka's own offsets with --bootstrap-server and --group")
}

// A word and a colon, which a drive letter is too short for, or a database's file.
var looksLikeAnotherKind = regexp.MustCompile(`^[\w.\[\]-]{2,}:(.*[^/])?$|\.(db|sqlite3?)$`)

func parseLocation(spec, group string) (location, error) {
	l := location{address: spec, group: group}
	switch scheme, rest, found := strings.Cut(spec, ":"); {
	case found && scheme == "journal":
		l.kind, l.address = journalKind, strings.TrimPrefix(rest, "//")
	case found && scheme == "sqlite":
		l.kind, l.address = sqliteKind, strings.TrimPrefix(rest, "//")
	case scheme == "kafka" && strings.HasPrefix(rest, "//"):
		l.kind, l.address = kafkaKind, strings.Trim(rest, "/")
	case (scheme == "postgres" || scheme == "postgresql") && strings.HasPrefix(rest, "//"):
		l.kind = postgresKind
	case strings.Contains(spec, "://") || redact(spec) != spec || found && slices.Contains([]string{"kafka", "postgres", "postgresql"}, scheme):
		// Never taken for a directory, which a write would create.
		return l, usagef("a store is a directory, journal:DIR, postgres://..., sqlite:PATH or kafka://HOST:PORT")
	case looksLikeAnotherKind.MatchString(spec) && l.missing():
		return l, usagef("%s does not exist, and does not look like a directory; write sqlite:PATH, kafka://HOST:PORT or journal:DIR, or end it with / if it is one", spec)
	default:
		if _, err := os.Lstat(filepath.Join(spec, journalFile)); err == nil {
			l.kind = journalKind
		}
	}
	switch {
	case l.address == "":
		return l, usagef("the store %q has no path or address", spec)
	case l.kind == kafkaKind && strings.Contains(l.address, "@"):
		return l, usagef("a login for Kafka goes in --command-config, not in the address")
	case group == "" && !l.isDirectory():
		return l, usagef("a store in a database or in Kafka needs --group")
	}
	return l, nil
}

func (l location) isDirectory() bool { return l.kind == filesKind || l.kind == journalKind }

// missing reports whether the store is a path at which there is nothing.
func (l location) missing() bool {
	if !l.isDirectory() && l.kind != sqliteKind {
		return false
	}
	_, err := os.Lstat(l.address)
	return errors.Is(err, fs.ErrNotExist)
}

// foreign reports whether the path is a directory of other things, such as a
// store's parent or one of its topics. An empty volume is an empty store.
func (l location) foreign() bool {
	if !l.isDirectory() || holdsStore(l.address) {
		return false
	}
	entries, _ := os.ReadDir(l.address)
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() != "lost+found" })
}

// The names that docs/file-format.md and docs/journal.md give.
const journalFile, lockFile = "@journal", "@lock"

// holdsStore reports whether a writer has opened the directory, or someone has put
// a store's files there.
func holdsStore(dir string) bool {
	files := os.DirFS(dir)
	for _, name := range []string{lockFile, journalFile} {
		if _, err := fs.Lstat(files, name); err == nil {
			return true
		}
	}
	names, _ := fs.Glob(files, "*/*.offset")
	return slices.ContainsFunc(names, func(name string) bool {
		topic, file, _ := strings.Cut(name, "/")
		_, numbered := posfile.ParsePartition(strings.TrimSuffix(file, ".offset"))
		return numbered && checkTopic(topic) == nil
	})
}

func (l location) same(other location) bool {
	if l.kind != other.kind || !l.isDirectory() && l.group != other.group {
		return false
	}
	one, _ := os.Stat(l.address)
	two, _ := os.Stat(other.address)
	return l.address == other.address || os.SameFile(one, two)
}

// String names the store in a message.
func (l location) String() string {
	switch l.kind {
	case journalKind:
		return "the journal " + l.address
	case postgresKind:
		return fmt.Sprintf("group %q in PostgreSQL", l.group)
	case sqliteKind:
		return fmt.Sprintf("group %q in %s", l.group, l.address)
	case kafkaKind:
		return fmt.Sprintf("Kafka's offsets of group %q", l.group)
	}
	return l.address
}
