package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestOnlyThePoisonRecordIsADeadLetter(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	r, w := io.Pipe()
	go func() { w.CloseWithError(run(ctx, "", w)) }()
	lines := bufio.NewReader(r)
	first, err := lines.ReadString('\n')
	require.NoError(t, err)
	url := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(first)
	require.NotEmpty(t, url, first)
	var out strings.Builder
	ended := make(chan error, 1)
	go func() {
		_, err := io.Copy(&out, lines)
		ended <- err
	}()

	require.EventuallyWithT(t, func(c *assert.CollectT) {
		metrics := get(c, url+"/metrics")
		assert.Contains(c, metrics, "offsetstore_records_handled_total 9999\n")
		assert.Contains(c, metrics, "offsetstore_records_failed_total 1\n")
		assert.Contains(c, metrics, "offsetstore_retries_total 2\n")
		assert.Len(c, regexp.MustCompile(`offsetstore_lag_records\{.*\} 0\n`).FindAllString(metrics, -1), 2)
	}, time.Minute, 50*time.Millisecond)
	assert.Equal(t, "ok\n", get(t, url+"/healthz"))
	assert.Equal(t, "ok\n", get(t, url+"/readyz"))

	stop()
	require.NoError(t, <-ended)
	assert.Equal(t, 1, strings.Count(out.String(), "dead letter:"))
	for _, line := range []string{
		"inserted a batch of 5000", "Stopped with 9999 of 10000 orders in the sink.",
		"partition 0 resumes at offset 5000", "partition 1 resumes at offset 5000",
		"dead letter: order-4242", "offsetstore-partition: 1", "offsetstore-offset: 2120", "offsetstore-error: " + errPoison.Error(),
	} {
		assert.Contains(t, out.String(), line+"\n")
	}
}

func TestAConsumerThatIsNotRunningIsUnavailable(t *testing.T) {
	page := httptest.NewRecorder()
	endpoints(new(checkpoint.Monitor)).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/healthz", nil))
	assert.Equal(t, http.StatusServiceUnavailable, page.Code)
	assert.Equal(t, "the consumer has not started\n", page.Body.String())
}

func get(t require.TestingT, url string) string {
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, string(body))
	return string(body)
}
