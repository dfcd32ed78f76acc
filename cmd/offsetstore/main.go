package main

import (
	_ "github.com/creack/pty"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/magiconair/properties"
	_ "github.com/rogpeppe/go-internal/testscript"
	_ "github.com/offsetstore/offsetstore/franzstore"
	_ "github.com/spf13/cobra"
	_ "github.com/stretchr/testify/require"
	_ "github.com/twmb/franz-go/pkg/kadm"
	_ "github.com/twmb/franz-go/pkg/kfake"
	_ "github.com/twmb/franz-go/pkg/sasl/scram"
	_ "golang.org/x/term"
	_ "golang.org/x/text/encoding/unicode"
	_ "modernc.org/sqlite"
	_ "software.sslmate.com/src/go-pkcs12"
)

func main() {}
