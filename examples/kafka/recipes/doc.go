// Package recipes has the examples of docs/recipes.md that need a broker. They start one in
// their own process: go test -v ./examples/kafka/recipes
package recipes
