package clientconfig

import (
	"crypto/x509"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

var hashName = regexp.MustCompile(`^[0-9a-f]{8}\.\d+$`)

// directoryAuthorities reads only the hash links, as OpenSSL does: a certificate
// that merely lies beside them is not trusted. With no links it reads every file.
func (s *settings) directoryAuthorities(dir string) (*x509.CertPool, error) {
	name := "ssl.ca.location " + shown(dir)
	entries, err := fs.ReadDir(os.DirFS(dir), ".") // so that the error has no path
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	hashed := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return hashName.MatchString(e.Name()) })
	pool, found := x509.NewCertPool(), false
	for _, entry := range entries {
		switch {
		case hashed && !hashName.MatchString(entry.Name()):
		case pool.AppendCertsFromPEM(certificatesIn(filepath.Join(dir, entry.Name()))):
			found = true
		case hashed:
			s.note(name + ": " + entry.Name() + " is passed over, because it leads to no readable PEM certificate")
		}
	}
	switch {
	case !found && hashed:
		return nil, fmt.Errorf("%s: no hash link leads to a readable PEM certificate; renew them with openssl rehash", name)
	case !found:
		return nil, fmt.Errorf("%s: the directory holds no readable PEM certificate", name)
	case !hashed:
		s.note(name + " has no hash links, so every certificate in it is trusted; openssl rehash makes them")
	}
	return pool, nil
}

// certificatesIn returns nothing for a file that is not readable text.
func certificatesIn(path string) []byte {
	// Opening a named pipe would block.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := readFile(path)
	text, _ := decode(data)
	return tidyPEM(text).certs
}
