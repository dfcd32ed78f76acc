package offsetstore_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

// Positions are stored under these topics, so none may ever change.
func TestEscapedTopicsStayAsTheyAre(t *testing.T) {
	store, err := offsetstore.NewFileStore(t.TempDir())
	require.NoError(t, err)
	defer store.Close()
	for name, want := range map[string]string{
		"orders.eu-1":            "orders.eu-1",
		"/var/log/app.log":       "_2fvar_2flog_2fapp.log",
		"app:events":             "app_3aevents",
		"App:Events":             "_41pp_3a_45vents",
		"app_3aevents":           "app_5f3aevents",
		`C:\logs\a b`:            "_43_3a_5clogs_5ca_20b",
		"caf\u00e9":              "caf_c3_a9",
		"cafe\u0301":             "cafe_cc_81",
		"\x00\xff%+":             "_00_ff_25_2b",
		".":                      "_2e",
		"..":                     "_2e_2e",
		".tmp":                   "_2etmp",
		"-rf":                    "_2drf",
		"log.":                   "log_2e",
		"nul":                    "_6eul",
		"nul.":                   "_6eul_2e",
		"com1.log":               "_63om1.log",
		"console":                "console",
		strings.Repeat("/", 83):  strings.Repeat("_2f", 83),
		strings.Repeat("a", 249): strings.Repeat("a", 249),
	} {
		topic, err := offsetstore.EscapeTopic(name)
		require.NoError(t, err)
		assert.Equal(t, want, topic)
		back, err := offsetstore.UnescapeTopic(topic)
		require.NoError(t, err)
		assert.Equal(t, name, back)
		assert.NoError(t, store.Save(topic, 0, 1))
	}
}

func TestANameThatDoesNotFitIsRefused(t *testing.T) {
	for name, says := range map[string]string{"": "not 0", strings.Repeat("a", 250): "not 250", strings.Repeat("/", 84): "249 characters, not 252"} {
		_, err := offsetstore.EscapeTopic(name)
		require.ErrorIs(t, err, offsetstore.ErrInvalid)
		assert.ErrorContains(t, err, says)
	}
}

func TestUnescapeTopicRefusesWhatEscapeTopicWouldNotWrite(t *testing.T) {
	for _, topic := range []string{"", "Orders", "a_b", "a_", "a_2", "a_2F", "_61", "a%2f", "a/b", "nul", "log.", ".tmp", "a_2eb"} {
		_, err := offsetstore.UnescapeTopic(topic)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, topic)
	}
}

func TestTwoNamesNeverShareATopicInAnyCase(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "A", "_", "_41", "4", "1", ".", "-", "/", "%", " ", "nul", "NUL", "\xff"}
	names := map[string]string{}
	for range 20_000 {
		var name string
		for range 1 + rng.IntN(4) {
			name += pieces[rng.IntN(len(pieces))]
		}
		topic, err := offsetstore.EscapeTopic(name)
		require.NoError(t, err)
		asWindowsSeesIt := strings.ToLower(strings.TrimRight(topic, "."))
		if other, taken := names[asWindowsSeesIt]; taken {
			require.Equal(t, other, name)
		}
		names[asWindowsSeesIt] = name
	}
}
