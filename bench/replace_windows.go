package main

import "errors"

func replaceFile(string, []byte) error { return errors.ErrUnsupported }

// renameio does not support Windows.
const haveRenameio = false
