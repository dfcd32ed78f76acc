//go:build !windows

package main

import (
	"path/filepath"

	"github.com/google/renameio/v2"
)

func replaceFile(path string, content []byte) error {
	return renameio.WriteFile(path, content, 0o666, renameio.WithTempDir(filepath.Dir(path)))
}

const haveRenameio = true
