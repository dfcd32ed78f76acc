package filetest_test

import (
	"testing"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// children are the programs that tests run as processes of their own.
var children = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	testenv.RunChild(children)
	m.Run()
}
