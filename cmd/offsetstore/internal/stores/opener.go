// Package stores finds the store that a command line means, and opens it.
package stores

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/journal"
)

// Variable names the store where --store does not.
const Variable = "OFFSETSTORE_STORE"

// Opener holds the flags that all commands share, and closes what it has opened.
type Opener struct {
	cluster.Dialer
	Spec, Group, Servers string // --store, --group and --bootstrap-server
	KafkaSpelling        bool   // the command was named as Kafka's tool names it

	saidWhich bool
	databases map[string]*sql.DB // by address
	cleanup   []func()
}

// Close ends all stores and connections.
func (o *Opener) Close() {
	for _, f := range slices.Backward(o.cleanup) {
		f()
	}
	o.Dialer.Close()
}

// Location returns the store that the command line means.
func (o *Opener) Location() (Location, error) {
	l, err := o.Named(o.Group)
	if err == nil && o.Spec == "" && l.IsDirectory() && o.Group != "" && (o.Servers != "" || o.KafkaSpelling) {
		return l, cli.Usagef("this could mean Kafka's offsets of group %q, or the directory %s, which %s names; give --store kafka://%s or --store %s",
			o.Group, l.Address, Variable, cmp.Or(o.Servers, "HOST:PORT"), output.ShellWord(l.Address))
	}
	if err == nil && o.Spec == "" && l.Kind != Kafka && o.Group != "" && o.Servers != "" && !o.saidWhich {
		o.saidWhich = true
		o.Console.Say("Using %s, from %s, and not Kafka's own offsets.", l, Variable)
	}
	return l, err
}

// Named returns a group in the store that the flags or the environment name.
func (o *Opener) Named(group string) (Location, error) {
	switch spec := cmp.Or(o.Spec, os.Getenv(Variable)); {
	case spec != "":
		return Parse(spec, group)
	case o.Servers != "":
		return Parse("kafka://"+o.Servers, group)
	}
	return Location{}, cli.Usagef("name the store with --store or %s, or Kafka's own offsets with --bootstrap-server and --group", Variable)
}

// Locations returns the store of the command line or, for all groups, that of each.
func (o *Opener) Locations(ctx context.Context, allGroups bool) ([]Location, error) {
	if !allGroups {
		l, err := o.Location()
		return []Location{l}, err
	}
	if o.Group != "" {
		return nil, cli.Usagef("--group does not go with a list of all groups")
	}
	l, err := o.Named("*") // any name will do
	if err != nil {
		return nil, err
	}
	names, err := o.groupsIn(ctx, l)
	slices.Sort(names)
	locations := make([]Location, len(names))
	for i, name := range names {
		locations[i] = Location{l.Kind, l.Address, name}
	}
	return locations, err
}

func (o *Opener) groupsIn(ctx context.Context, l Location) ([]string, error) {
	switch {
	case l.IsDirectory():
		return nil, cli.Usagef("%s has no groups: a directory holds the positions of one consumer, and only a database or Kafka those of several", l)
	case l.Kind != Kafka:
		return o.groupsInSQL(ctx, l)
	}
	b, err := o.Dial(ctx, l.Address)
	if err != nil {
		return nil, err
	}
	return b.Groups(ctx)
}

// Broker returns the cluster that goes with a store, or nil if none is named.
func (o *Opener) Broker(ctx context.Context, l Location) (*cluster.Broker, error) {
	switch {
	case o.Servers != "":
		return o.Dial(ctx, o.Servers)
	case l.Kind == Kafka:
		return o.Dial(ctx, l.Address)
	}
	return nil, nil
}

// NeedBroker is the usage error for a job that cannot do without one.
func (o *Opener) NeedBroker(l Location, job string) error {
	if o.Servers == "" && l.Kind != Kafka {
		return cli.Usagef("%s needs --bootstrap-server", job)
	}
	return nil
}

// WithBroker returns the command line's store and its cluster, for a job that needs both.
func (o *Opener) WithBroker(ctx context.Context, job string) (l Location, b *cluster.Broker, err error) {
	if l, err = o.Location(); err == nil {
		err = o.NeedBroker(l, job)
	}
	if err == nil {
		b, err = o.Broker(ctx, l)
	}
	return l, b, err
}

// Access is what a command does to a store.
type Access int

// The kinds of access.
const (
	Reading  Access = iota // works beside a consumer, and creates nothing
	Changing               // the store must exist
	Creating
)

// ChangingIf is the access of a command that has a dry run.
func ChangingIf(execute bool) Access {
	if execute {
		return Changing
	}
	return Reading
}

// Open opens the store of the command line.
func (o *Opener) Open(ctx context.Context, mode Access) (Store, error) {
	l, err := o.Location()
	if err != nil {
		return Store{}, err
	}
	return o.OpenAt(ctx, l, mode)
}

// Read opens the store of the command line, and lists the positions in scope.
func (o *Opener) Read(ctx context.Context, mode Access, in part.Scope) (s Store, stored Contents, err error) {
	if s, err = o.Open(ctx, mode); err == nil {
		stored, err = s.Read(ctx, in)
	}
	return s, stored, err
}

// OpenWithHistory is Open for a command that needs one.
func (o *Opener) OpenWithHistory(ctx context.Context, mode Access) (Store, error) {
	l, err := o.Location()
	if err = cmp.Or(err, l.NeedHistory()); err != nil {
		return Store{}, err
	}
	return o.OpenAt(ctx, l, mode)
}

// OpenAt opens a store until the Opener is closed. Files that only root may read must
// be read before one is opened for a change.
func (o *Opener) OpenAt(ctx context.Context, l Location, mode Access) (s Store, err error) {
	s = Store{Location: l, timeout: o.Timeout}
	absent := l.mustExist()
	if absent != nil && mode != Creating {
		return s, absent
	}
	option := offsetstore.ReadOnly()
	if mode != Reading {
		option = offsetstore.Exclusive()
		if err := o.prepareToWrite(l); err != nil {
			return s, err
		}
	}
	switch l.Kind {
	case Files:
		s.Store, err = offsetstore.NewFileStore(l.Address, option)
	case Journal:
		s.Store, err = journal.Open(l.Address, option)
	case Kafka:
		if s.Broker, err = o.Dial(ctx, l.Address); err == nil {
			s.Store, err = franzstore.NewStore(s.Broker.Client, l.Group)
		}
	default:
		s.Store, err = o.openSQL(ctx, l, mode)
	}
	if err != nil {
		return s, explainOpen(l, err)
	}
	if absent != nil {
		o.Console.Say("Created a new store: %s.", l)
	}
	o.closeLater(s.Close)
	return s, nil
}

// OpenTarget opens a store that is created if it is missing. A dry run gets an empty one in that case.
func (o *Opener) OpenTarget(ctx context.Context, l Location, execute bool) (Store, error) {
	if execute {
		return o.OpenAt(ctx, l, Creating)
	}
	if l.mustExist() != nil {
		o.Console.Say("The store %s does not exist yet, and would be created.", l.Address)
	} else if s, err := o.OpenAt(ctx, l, Reading); (l.Kind == Postgres || l.Kind == SQLite) && errors.Is(err, fs.ErrNotExist) {
		o.Console.Say("The database has no tables for positions yet, and they would be created.")
	} else {
		return s, err
	}
	return Store{Store: offsetstore.NewMemoryStore(), Location: l, timeout: o.Timeout}, nil
}

// Salvage rebuilds a damaged journal.
func (o *Opener) Salvage(l Location) (report journal.Report, err error) {
	if err = o.prepareToWrite(l); err == nil {
		report, err = journal.Salvage(l.Address)
	}
	if errors.Is(err, offsetstore.ErrLocked) {
		err = explainOpen(l, err)
	}
	return report, err
}

// prepareToWrite keeps root from making files that the consumer cannot write. SQLite
// itself gives a database's side files to its owner.
func (o *Opener) prepareToWrite(l Location) error {
	if !l.IsDirectory() && !l.isMissing() {
		return nil
	}
	o.ReadConfig()
	finish, err := actAsOwner(l.Address)
	if err != nil {
		return fmt.Errorf("cannot act as the owner of %s, so run the command as that user: %w", l.Address, err)
	}
	o.closeLater(finish)
	return nil
}

func (o *Opener) closeLater(end func() error) {
	o.cleanup = append(o.cleanup, func() {
		if err := end(); err != nil {
			o.Console.Say("warning: %v", err) // no position depends on it
		}
	})
}

func explainOpen(l Location, err error) error {
	switch {
	case l.IsDirectory() && errors.Is(err, offsetstore.ErrLocked):
		return inUse{l}
	case l.Kind == Journal && errors.Is(err, offsetstore.ErrCorrupt):
		return fmt.Errorf("%w: run 'offsetstore --store %s repair'", err, output.ShellWord(l.Address))
	}
	return err
}

type inUse struct{ l Location }

func (e inUse) Error() string {
	return e.l.String() + " is locked: a running consumer has it open, and would overwrite the change; stop the consumer first"
}

func (inUse) Unwrap() error { return offsetstore.ErrLocked }
