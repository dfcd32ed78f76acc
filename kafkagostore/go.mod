module github.com/offsetstore/offsetstore/kafkagostore

go 1.25.0

require github.com/segmentio/kafka-go v0.4.51

require (
	github.com/klauspost/compress v1.15.9 // indirect
	github.com/pierrec/lz4/v4 v4.1.15 // indirect
	github.com/offsetstore/offsetstore v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1 // indirect
)

replace github.com/offsetstore/offsetstore => ../
