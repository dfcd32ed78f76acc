module github.com/offsetstore/offsetstore/e2e

go 1.26.0

require (
	github.com/google/renameio/v2 v2.0.2
	github.com/offsetstore/offsetstore v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	github.com/twmb/franz-go/pkg/kmsg v1.15.1
	golang.org/x/sys v0.47.0
)

require (
	github.com/klauspost/compress v1.20.3 // indirect
	github.com/pierrec/lz4/v4 v4.1.33 // indirect
)

require (
	github.com/gofrs/flock v0.13.1 // indirect
	github.com/offsetstore/offsetstore/franzstore v0.0.0-00010101000000-000000000000
	github.com/twmb/franz-go v1.22.3
	github.com/twmb/franz-go/pkg/kadm v1.20.0
	github.com/twmb/franz-go/pkg/kfake v0.0.0-20260918054303-01f206a7e32c
	go.uber.org/goleak v1.3.0
	go.yaml.in/yaml/v3 v3.0.5 // indirect
)

replace github.com/offsetstore/offsetstore => ../

replace github.com/offsetstore/offsetstore/franzstore => ../franzstore
