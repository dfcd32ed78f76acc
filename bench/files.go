package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/disk"
)

// tree is a directory with FileStore's layout.
type tree string

const suffix = ".offset"

// put calls write for each position's file, and syncs each topic's directory once.
func (t tree) put(batch []position, write func(path string, content []byte) error) error {
	for i, p := range batch {
		dir := filepath.Join(string(t), p.Topic)
		if i == 0 || p.Topic != batch[i-1].Topic {
			if _, err := os.Stat(dir); err != nil {
				if err := errors.Join(os.MkdirAll(dir, 0o777), disk.SyncDir(string(t))); err != nil {
					return err
				}
			}
		}
		err := write(filepath.Join(dir, strconv.Itoa(int(p.Partition))+suffix), append(strconv.AppendInt(nil, p.Offset, 10), '\n'))
		if err == nil && (i == len(batch)-1 || p.Topic != batch[i+1].Topic) {
			err = disk.SyncDir(dir)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fill skips the files' flushes, which would take minutes and are not timed.
func (t tree) fill(all []position) error {
	return t.put(all, func(path string, content []byte) error { return os.WriteFile(path, content, 0o666) })
}

type fileStore struct {
	ours
	tree
}

func openFileStore(dir string, _ int) (store, error) {
	s, err := offsetstore.NewFileStore(dir)
	return fileStore{ours{s}, tree(dir)}, err
}

// renameStore is what one would write by hand with renameio.
type renameStore struct{ tree }

func (s renameStore) each(visit func(position)) error {
	topics, err := os.ReadDir(string(s.tree))
	if err != nil {
		return err
	}
	for _, topic := range topics {
		dir := filepath.Join(string(s.tree), topic.Name())
		files, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, file := range files {
			content, err := os.ReadFile(filepath.Join(dir, file.Name()))
			partition, badName := strconv.ParseInt(strings.TrimSuffix(file.Name(), suffix), 10, 32)
			offset, badContent := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
			if err := errors.Join(err, badName, badContent); err != nil {
				return err
			}
			visit(position{Topic: topic.Name(), Partition: int32(partition), Offset: offset})
		}
	}
	return nil
}

func (renameStore) Close() error { return nil }

func openRenameio(dir string, _ int) (store, error) { return renameStore{tree(dir)}, nil }

func (s renameStore) commit(batch []position) error { return s.put(batch, replaceFile) }
