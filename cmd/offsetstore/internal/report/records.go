package report

import (
	"encoding/base64"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

// recordRow is one record of peek. The JSON names are a promise to scripts.
type recordRow struct {
	Topic         string      `json:"topic"`
	Partition     int32       `json:"partition"`
	Offset        int64       `json:"offset"`
	Time          *string     `json:"time"`
	Key           *string     `json:"key"`
	KeyEncoding   string      `json:"key_encoding,omitempty"`
	Headers       []headerRow `json:"headers"`
	Value         *string     `json:"value"`
	ValueEncoding string      `json:"value_encoding,omitempty"`
}

type headerRow struct {
	Key           *string `json:"key"`
	KeyEncoding   string  `json:"key_encoding,omitempty"`
	Value         *string `json:"value"`
	ValueEncoding string  `json:"value_encoding,omitempty"`
}

func writeRecordsJSON(to io.Writer, records iter.Seq[*kgo.Record]) error {
	return output.WriteJSON(to, func(yield func(recordRow) bool) {
		for r := range records {
			row := recordRow{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Headers: make([]headerRow, len(r.Headers))}
			if cluster.HasTime(r) {
				row.Time = new(output.Time(r.Timestamp))
			}
			row.Key, row.KeyEncoding = encode(r.Key)
			row.Value, row.ValueEncoding = encode(r.Value)
			for i, h := range r.Headers {
				row.Headers[i].Key, row.Headers[i].KeyEncoding = encode([]byte(h.Key))
				row.Headers[i].Value, row.Headers[i].ValueEncoding = encode(h.Value)
			}
			if !yield(row) {
				return
			}
		}
	})
}

// encode loses no byte.
func encode(data []byte) (text *string, encoding string) {
	switch {
	case data == nil:
		return nil, ""
	case utf8.Valid(data):
		return new(string(data)), ""
	}
	return new(base64.StdEncoding.EncodeToString(data)), "base64"
}

func recordsTable(records iter.Seq[*kgo.Record]) output.Table {
	table := output.NewTable("TOPIC", "PARTITION", "OFFSET", "TIME", "KEY", "HEADERS", "VALUE")
	for r := range records {
		var at string
		if cluster.HasTime(r) {
			at = output.Time(r.Timestamp)
		}
		var headers []byte
		for i, h := range r.Headers {
			if i > 0 {
				headers = append(headers, ',')
			}
			headers = fmt.Appendf(headers, "%s=%s", h.Key, h.Value)
		}
		table.Add(r.Topic, part.In(r.Topic, r.Partition).Number(), output.Number(&r.Offset), at, output.Bytes(r.Key, 48), output.Bytes(headers, 96), output.Bytes(r.Value, 256))
	}
	return table
}
