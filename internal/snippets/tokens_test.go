package snippets

import (
	"cmp"
	"go/scanner"
	"go/token"
	"slices"
)

// word is a token that layout does not decide.
type word struct {
	text         string
	line, offset int
}

// scan leaves out comments, semicolons, and the comma before a closing bracket.
func scan(source []byte) (words []word, err error) {
	var s scanner.Scanner
	var problems scanner.ErrorList
	file := token.NewFileSet().AddFile("", -1, len(source))
	s.Init(file, source, problems.Add, 0)
	for {
		pos, kind, literal := s.Scan()
		switch kind {
		case token.EOF:
			return words, problems.Err()
		case token.SEMICOLON:
			continue
		case token.RPAREN, token.RBRACE, token.RBRACK:
			if last := len(words) - 1; last >= 0 && words[last].text == "," {
				words = words[:last]
			}
		}
		words = append(words, word{cmp.Or(literal, kind.String()), file.Line(pos), file.Offset(pos)})
	}
}

// find returns the index after the first whole lines of code that spell run, or -1.
// A part of a line will not do, or "n = 4" would be found in "n = 4 * cores".
func find(code, run []word) int {
	startsLine := func(i int) bool { return i == 0 || i == len(code) || code[i-1].line != code[i].line }
	for start := 0; start+len(run) <= len(code); start++ {
		end := start + len(run)
		if startsLine(start) && startsLine(end) && slices.EqualFunc(code[start:end], run, sameText) {
			return end
		}
	}
	return -1
}

// longestStart returns how many of run's first words stand together in code, and the line of the last.
func longestStart(code, run []word) (longest, line int) {
	for start := range code {
		n := 0
		for n < len(run) && start+n < len(code) && sameText(code[start+n], run[n]) {
			n++
		}
		if n > longest {
			longest, line = n, code[start+n-1].line
		}
	}
	return longest, line
}

func sameText(a, b word) bool { return a.text == b.text }
