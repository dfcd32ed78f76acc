// Package snippets tests that each Go block in README.md and docs/ is code that the
// tests compile and run. That is
//
//   - an Example with an Output comment, and what it uses of its package's test files
//   - what the tests of a program under examples/ use of that program
//
// A block must be whole lines of one file, one after the other. Comments and layout
// do not count. A line that holds only "// ..." skips any number of lines.
//
// Use is judged by the names that a declaration mentions, and a type brings its
// methods. So a branch that no test takes still counts.
//
// It also tests that the pages' links lead somewhere, and that they mention each exported
// function, type, value and method.
package snippets
