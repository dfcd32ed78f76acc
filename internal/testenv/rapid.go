package testenv

import (
	"flag"
	"strconv"
	"testing"
)

// SeedRapid makes a property test repeatable and sets its number of cases. The
// flags -rapid.seed and -rapid.checks override it for a longer search.
func SeedRapid(t testing.TB, checks int) {
	t.Helper()
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": strconv.Itoa(checks)}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		// Not flag.Set, after which the next test would take the flag as given.
		if err := flag.Lookup(name).Value.Set(value); err != nil {
			t.Fatal(err)
		}
	}
}
