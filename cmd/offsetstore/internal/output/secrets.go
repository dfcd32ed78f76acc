package output

import (
	"regexp"
	"strconv"
	"strings"
)

const (
	hidden       = "xxxxx"
	passwordName = `(?i)(?:pass(?:word|wd)?|pwd|secret)`
)

var (
	urlPassword   = regexp.MustCompile(`(:/+[^:/\s]*:).*@`)
	fieldPassword = regexp.MustCompile(`(` + passwordName + `\s*=\s*)('(?:\\.|[^'])*'|"[^"]*"|[^\s&]+)`)

	// These are for one typed word, where they cannot mistake a message's own text.
	login = regexp.MustCompile(`(?s)^(?:-+[\w-]+=)?(?:[\w:+]+:/+|journal:|sqlite:)?[^:/\\]*:([^/\\].*|/.*[^/\\])@`)
	// A scheme that is mistyped, and Oracle's user/password@host.
	oddLogin   = regexp.MustCompile(`(?s)/[^:/\\]*:([^/\\].*)@|^(?:-+[\w-]+=)?\w+/([^/@]+)@[^/@]*(?:/[^/]*)?$`)
	typedField = regexp.MustCompile(`(?s)` + passwordName + `["']?\s*[=:].+`)
	notLogin   = regexp.MustCompile(`^(?:-+[\w-]+=)?(?:[\w+]+://|(?:journal|sqlite|[A-Za-z]):)(?:[A-Za-z]:)?[/\\.][^:]*$|^(?:journal|sqlite):[^:]*$|^[\w+]+://[^:@]*@`)
)

// HasPassword reports whether a typed word looks as if it held one.
func HasPassword(word string) bool { return len(secretsIn(word)) > 0 || redact(word) != word }

// secretsIn returns pairs: a password with what marks it as one, and what is shown for that.
func secretsIn(word string) (pairs []string) {
	if m := login.FindStringSubmatch(word); m != nil && !notLogin.MatchString(word) {
		pairs = append(pairs, m[1]+"@", hidden+"@")
	}
	if m := oddLogin.FindStringSubmatch(word); m != nil {
		pairs = append(pairs, m[1]+m[2]+"@", hidden+"@")
	}
	if field := typedField.FindString(word); field != "" {
		pairs = append(pairs, field, field[:strings.IndexAny(field, "=:")+1]+hidden)
	}
	if strings.HasPrefix(word, "-p") && len(word) > 2 { // as MySQL's tools take it
		pairs = append(pairs, " in "+word, " in -p"+hidden)
	}
	return pairs
}

func hiderOf(typed []string) *strings.Replacer {
	var pairs []string
	for _, word := range typed {
		for _, spelling := range []string{word, unquoted(strconv.Quote(word))} {
			pairs = append(pairs, secretsIn(spelling)...)
		}
	}
	return strings.NewReplacer(pairs...)
}

// redact hides the passwords that any text shows by their form.
func redact(text string) string {
	return fieldPassword.ReplaceAllString(urlPassword.ReplaceAllString(text, "${1}"+hidden+"@"), "${1}"+hidden)
}
