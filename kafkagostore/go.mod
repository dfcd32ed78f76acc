module github.com/offsetstore/offsetstore/kafkagostore

go 1.26.0

require github.com/segmentio/kafka-go v0.4.51

require (
	github.com/gofrs/flock v0.13.1 // indirect
	github.com/google/renameio/v2 v2.0.2 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sync v0.22.0 // indirect
	golang.org/x/sys v0.47.0 // indirect
	golang.org/x/text v0.41.0 // indirect
)

require (
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/pierrec/lz4/v4 v4.1.34 // indirect
	github.com/offsetstore/offsetstore v0.0.0-20270101032140-f01bcba2ec94
	github.com/offsetstore/offsetstore/franzstore v0.0.0-20270101032142-996e7e82fec3
	github.com/stretchr/testify v1.12.1
	github.com/twmb/franz-go v1.22.4
	github.com/twmb/franz-go/pkg/kmsg v1.15.2
)

replace github.com/offsetstore/offsetstore => ../

replace github.com/offsetstore/offsetstore/franzstore => ../franzstore
