package kafkatest

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// Apache returns the Apache Kafka broker of scripts/with-kafka. All tests share
// it, so each takes the names of its topics and groups from [Broker.Name].
func Apache(t testing.TB) *Broker {
	t.Helper()
	addr := getenv(t, "OFFSETSTORE_TEST_KAFKA")
	suffix := []byte("-........") // no digits, which a test could take for an offset in a message
	for i := 1; i < len(suffix); i++ {
		suffix[i] = byte('a' + rand.IntN(26))
	}
	return &Broker{t: t, Addr: addr, seeds: []string{addr}, suffix: string(suffix)}
}

func getenv(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		testenv.Missing(t, "this test needs Apache Kafka: run it under scripts/with-kafka, which needs Java and Maven")
	}
	return value
}
