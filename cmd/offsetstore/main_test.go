package main

import "reflect"

// The scripts run a binary that is built apart. Linking the command in here too
// stops go test from reusing a cached result once the command has changed.
var _ = reflect.ValueOf(main).Pointer()
