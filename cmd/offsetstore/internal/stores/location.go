package stores

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
)

// Kind is what keeps the positions.
type Kind int

// The kinds of store.
const (
	Files Kind = iota
	Journal
	Postgres
	SQLite
	Kafka
)

// Location is a parsed --store or --to.
type Location struct {
	Kind    Kind
	Address string // a path, a URL or a list of brokers
	Group   string
}

// A word and a colon, which a drive letter is too short for; a host and its port; or a database's file.
var looksLikeAnotherKind = regexp.MustCompile(`^[\w.\[\]-]{2,}:(.*[^/])?$|@.*:(.*[^/])?$|\.(db|sqlite3?)$`)

// Parse reads a store as it is typed. Its errors never repeat that, which may hold a password.
func Parse(spec, group string) (Location, error) {
	l := Location{Address: spec, Group: group}
	switch scheme, rest, found := strings.Cut(spec, ":"); {
	case found && scheme == "journal":
		l.Kind, l.Address = Journal, strings.TrimPrefix(rest, "//")
	case found && scheme == "sqlite":
		l.Kind, l.Address = SQLite, strings.TrimPrefix(rest, "//")
	case scheme == "kafka" && strings.HasPrefix(rest, "//"):
		l.Kind, l.Address = Kafka, strings.Trim(rest, "/")
	case (scheme == "postgres" || scheme == "postgresql") && strings.HasPrefix(rest, "//"):
		l.Kind = Postgres
	case strings.Contains(spec, "://") || found && slices.Contains([]string{"kafka", "postgres", "postgresql"}, scheme):
		return l, errNoKind // never taken for a directory, which a write would create
	case looksLikeAnotherKind.MatchString(spec) && l.isMissing():
		return l, cli.Usagef("the store does not exist, and does not look like a directory; write postgres://..., sqlite:PATH, kafka://HOST:PORT or journal:DIR, or end it with / if it is one")
	default:
		if _, err := os.Lstat(filepath.Join(spec, journalFile)); err == nil {
			l.Kind = Journal
		}
	}
	switch {
	case l.Address == "":
		return l, cli.Usagef("the store has no path or address")
	case l.isPath() && output.HasPassword(l.Address) && !exists(l.Address):
		return l, errNoKind
	case l.Kind == Kafka && strings.Contains(l.Address, "@"):
		return l, cli.Usagef("a login for Kafka goes in --command-config, not in the address")
	case group == "" && !l.IsDirectory():
		return l, cli.Usagef("a store in a database or in Kafka needs --group")
	}
	return l, nil
}

var errNoKind = cli.Usagef("a store is a directory, journal:DIR, postgres://..., sqlite:PATH or kafka://HOST:PORT")

// IsDirectory reports whether it is a FileStore or a journal.
func (l Location) IsDirectory() bool { return l.Kind == Files || l.Kind == Journal }

func (l Location) isPath() bool { return l.IsDirectory() || l.Kind == SQLite }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// isMissing reports whether the store is a path at which there is nothing.
func (l Location) isMissing() bool {
	if !l.isPath() {
		return false
	}
	_, err := os.Lstat(l.Address)
	return errors.Is(err, fs.ErrNotExist)
}

// isForeign reports whether the path is a directory of other things, such as a
// store's parent or one of its topics. An empty volume is an empty store.
func (l Location) isForeign() bool {
	if !l.IsDirectory() || holdsStore(l.Address) {
		return false
	}
	entries, _ := os.ReadDir(l.Address)
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() != "lost+found" })
}

// mustExist keeps a mistyped path from passing for an empty store.
func (l Location) mustExist() error {
	switch {
	case l.isMissing():
		return fmt.Errorf("the store %s does not exist; check the path", l.Address)
	case l.isForeign():
		return fmt.Errorf("the directory %s holds no store; check the path", l.Address)
	}
	return nil
}

// NeedHistory fails for Kafka's own offsets.
func (l Location) NeedHistory() error {
	if l.Kind == Kafka {
		return fmt.Errorf("there is no history of %s; each change there prints the commands that take it back", l)
	}
	return nil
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
		return numbered && part.CheckTopic(topic) == nil
	})
}

// Same reports whether both name one store.
func (l Location) Same(other Location) bool {
	if l.Kind != other.Kind || !l.IsDirectory() && l.Group != other.Group {
		return false
	}
	one, _ := os.Stat(l.Address)
	two, _ := os.Stat(other.Address)
	return l.Address == other.Address || os.SameFile(one, two)
}

// String names the store in a message.
func (l Location) String() string {
	switch l.Kind {
	case Journal:
		return "the journal " + l.Address
	case Postgres:
		return fmt.Sprintf("group %q in PostgreSQL", l.Group)
	case SQLite:
		return fmt.Sprintf("group %q in %s", l.Group, l.Address)
	case Kafka:
		return fmt.Sprintf("Kafka's offsets of group %q", l.Group)
	}
	return l.Address
}
