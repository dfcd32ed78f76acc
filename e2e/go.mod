module github.com/offsetstore/offsetstore/e2e

go 1.25.0

require (
	github.com/google/renameio/v2 v2.0.2
	github.com/offsetstore/offsetstore v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	golang.org/x/sys v0.47.0
)

require (
	github.com/gofrs/flock v0.13.1 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
)

replace github.com/offsetstore/offsetstore => ../
