// Command operator opens a store and runs the lines of its input on partition 0 of
// orders. It answers each with the stored offset. Tests build it at the released commit.
package main

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	db, err := sql.Open(os.Args[1], os.Args[2])
	check(err)
	s, err := sqlstore.Open(ctx, db, "billing")
	check(err)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var verb string
		var stored *offsetstore.Position
		p := offsetstore.Position{Topic: "orders"}
		_, _ = fmt.Sscan(lines.Text(), &verb, &p.Offset, &p.TopicID) // the last two are optional
		if verb == "claim" || verb == "commit" || verb == "transact" {
			stored, p.Token, err = s.Claim(ctx, "orders", 0)
			check(err)
		}
		switch verb {
		case "set", "commit":
			check(s.Commit(ctx, p))
		case "transact":
			check(s.Transact(ctx, stored.Offset, p, nil))
		case "delete":
			check(s.Delete(ctx, "orders", 0))
		}
		list, err := s.List(ctx)
		check(err)
		if len(list) == 0 {
			fmt.Println("none")
		} else {
			fmt.Println(list[0].Offset)
		}
	}
}
