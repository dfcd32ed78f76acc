package clientconfig

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func (s *settings) sasl() (sasl.Mechanism, error) {
	const supported = "use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
	given := s.get("sasl.mechanism", "sasl.mechanisms")
	name := strings.ToUpper(given)
	switch name {
	case "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512":
	case "":
		return nil, errors.New("sasl.mechanism is not set, and its default GSSAPI is not supported; " + supported)
	default:
		return nil, fmt.Errorf("sasl.mechanism %s is not supported; %s", shown(given), supported)
	}
	if key, _ := s.first("sasl.client.callback.handler.class", "sasl.login.callback.handler.class", "sasl.login.class"); key != "" {
		return nil, fmt.Errorf("%s names Java code, which cannot run here", key)
	}
	auth, err := s.credentials()
	if err != nil {
		return nil, err
	}
	switch name {
	case "PLAIN":
		return plain.Auth{User: auth.User, Pass: auth.Pass}.AsMechanism(), nil
	case "SCRAM-SHA-256":
		return auth.AsSha256Mechanism(), nil
	}
	return auth.AsSha512Mechanism(), nil
}

func (s *settings) credentials() (scram.Auth, error) {
	auth := scram.Auth{User: s.get("sasl.username"), Pass: s.get("sasl.password")}
	if text := s.get("sasl.jaas.config"); text != "" {
		options, err := parseJAAS(text)
		if err != nil {
			return auth, err
		}
		for name, field := range map[string]*string{"username": &auth.User, "password": &auth.Pass} {
			if value := options[name]; value != "" {
				if *field != "" && *field != value {
					return auth, errors.New("sasl.jaas.config disagrees with sasl.username or sasl.password; keep one of them")
				}
				*field = value
			}
		}
		auth.IsToken = strings.EqualFold(options["tokenauth"], "true")
	}
	if auth.User == "" || auth.Pass == "" {
		return auth, errors.New("SASL needs a username and a password, in sasl.jaas.config or in sasl.username and sasl.password")
	}
	return auth, nil
}

var (
	jaasHead   = regexp.MustCompile(`^([\w.$]+)\s+(?i:required|requisite|sufficient|optional)\b`)
	jaasOption = regexp.MustCompile(`^\s*([\w.-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"'“”‘’]+))`)
	jaasEscape = regexp.MustCompile(`\\(?:[0-3][0-7]{2}|[0-7]{1,2}|.)`)
	// jaasToken's group is all but a comment. Slashes within quotes or a word start none.
	jaasToken = regexp.MustCompile(`//.*|/\*(?s:.*?)\*/|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)`)
)

// parseJAAS returns the options of one login module: Class flag key="value" ... ;
func parseJAAS(text string) (map[string]string, error) {
	malformed := errors.New(`sasl.jaas.config must have the form CLASS required username="..." password="..."; with straight quotes, and a \ as the last character of each line that continues`)
	text = strings.TrimSpace(jaasToken.ReplaceAllString(text, "$1"))
	head := jaasHead.FindStringSubmatch(text)
	if head == nil {
		return nil, malformed
	}
	if !strings.HasSuffix(head[1], "PlainLoginModule") && !strings.HasSuffix(head[1], "ScramLoginModule") {
		return nil, errors.New("sasl.jaas.config names a login module that is not supported; use PlainLoginModule or ScramLoginModule")
	}
	options := map[string]string{}
	rest := text[len(head[0]):]
	for m := jaasOption.FindStringSubmatch(rest); m != nil; m = jaasOption.FindStringSubmatch(rest) {
		options[m[1]] = jaasEscape.ReplaceAllStringFunc(m[2]+m[3], unescape) + m[4]
		rest = rest[len(m[0]):]
	}
	if rest = strings.TrimSpace(rest); len(options) == 0 || rest != "" && rest != ";" {
		return nil, malformed
	}
	return options, nil
}

// unescape reads an escape as Java's StreamTokenizer does.
func unescape(escape string) string {
	if code, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
		return string(rune(code))
	}
	if i := strings.Index("abfnrtv", escape[1:]); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return escape[1:]
}
