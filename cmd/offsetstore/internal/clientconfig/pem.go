package clientconfig

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
)

// pemStore holds PEM text. The key and the certificates may come from two settings.
type pemStore struct{ certs, keys []byte }

var (
	pemBlock = regexp.MustCompile(`(?s)(-----BEGIN [A-Z0-9 ]+-----)(.*?)(-----END [A-Z0-9 ]+-----)`)
	// With the white space gone, only the IV's length shows where the headers end.
	pemHeaders = regexp.MustCompile(`^Proc-Type:4,ENCRYPTEDDEK-Info:(DES[\w-]*,[[:xdigit:]]{16}|[\w-]+,[[:xdigit:]]{32})`)
)

// tidyPEM restores the line ends that continuation lines take out.
func tidyPEM(text string) (p pemStore) {
	for _, m := range pemBlock.FindAllStringSubmatch(text, -1) {
		body := pemHeaders.ReplaceAllString(strings.Join(strings.Fields(m[2]), ""), "Proc-Type: 4,ENCRYPTED\nDEK-Info: $1\n\n")
		block := fmt.Appendf(nil, "%s\n%s\n%s\n", m[1], body, m[3])
		if strings.Contains(m[1], "PRIVATE KEY") {
			p.keys = append(p.keys, block...)
		} else {
			p.certs = append(p.certs, block...)
		}
	}
	return p
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func keyPEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

func (p pemStore) authorities(*settings) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(p.certs) {
		return nil, errors.New("it holds no PEM certificate")
	}
	return pool, nil
}

func (p pemStore) identities(s *settings) ([]tls.Certificate, error) {
	block, _ := pem.Decode(p.keys)
	if block == nil {
		return nil, errors.New("there is no PEM private key, or it is damaged")
	}
	key, err := decryptKey(block, s.keyPassword())
	if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(p.certs, keyPEM(key))
	if err != nil {
		return nil, fmt.Errorf("a certificate and its private key are needed: %w", err)
	}
	return []tls.Certificate{cert}, nil
}

var (
	errKeyPassword = wrongPassword("ssl.key.password")
	errKeyCipher   = errors.New("the key's encryption is not supported; encrypt it anew: openssl pkcs8 -topk8 -v2 aes256 -provider legacy -provider default -in KEY -out NEW")
)

// decryptKey returns the key's DER, whether it is encrypted or not.
func decryptKey(block *pem.Block, password string) ([]byte, error) {
	if block.Type == "ENCRYPTED PRIVATE KEY" {
		return decryptPKCS8(block.Bytes, password)
	}
	if block.Headers["DEK-Info"] == "" {
		return block.Bytes, nil
	}
	der, err := x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // Weak, but OpenSSL 1 writes it by default.
	if err != nil && strings.Contains(err.Error(), "unknown encryption mode") {
		return nil, errKeyCipher
	}
	// One wrong password in 256 gives valid padding.
	if rest, derErr := asn1.Unmarshal(der, new(asn1.RawValue)); err != nil || derErr != nil || len(rest) > 0 {
		return nil, errKeyPassword
	}
	return der, nil
}

func decryptPKCS8(encrypted []byte, password string) (der []byte, err error) {
	// pkcs8 hands the IV and the ciphertext to crypto/cipher unchecked, which
	// panics on a wrong length.
	defer func() {
		if recover() != nil {
			der, err = nil, errors.New("the encrypted key is damaged")
		}
	}()
	if password == "" {
		return nil, errKeyPassword
	}
	key, pkcs8Err := pkcs8.ParsePKCS8PrivateKey(encrypted, []byte(password))
	if pkcs8Err == nil {
		return x509.MarshalPKCS8PrivateKey(key)
	}
	// pkcs8 lacks PBE-SHA1-3DES, the usual choice for Java clients, and PBKDF2
	// with SHA-512 or a stated key length. Neither library has typed errors here.
	der, err = decryptAsPKCS12(encrypted, password)
	switch {
	case err == nil:
		return der, nil
	case strings.Contains(pkcs8Err.Error(), "incorrect password"):
	case strings.Contains(err.Error(), "not supported"), strings.Contains(err.Error(), "unknown private key type"):
		return nil, errKeyCipher
	}
	return nil, errKeyPassword
}
