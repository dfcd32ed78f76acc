// Package testenv decides what a test does when the machine lacks something.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Missing skips the test and says why. With CI=true it fails the test instead,
// so that a broken install step cannot turn checks off unnoticed.
func Missing(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s (required when CI=true)", why)
	}
	t.Skip(why)
}

// Tool returns the path of a program that the test needs.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "this test needs "+name+" on PATH")
	}
	return path
}

// Long skips a test of endurance, whose subject quicker ones cover too, unless CI is true
// or OFFSETSTORE_TEST_LONG is set.
func Long(t testing.TB) {
	t.Helper()
	if os.Getenv("CI") != "true" && os.Getenv("OFFSETSTORE_TEST_LONG") == "" {
		t.Skip("this test takes long: set OFFSETSTORE_TEST_LONG=1")
	}
}
