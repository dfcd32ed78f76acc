package clientconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"
)

const dialTimeout = 10 * time.Second // franz-go's default

// dialTLS explains Go's refusal of a certificate that Java accepts by its
// Common Name. A tls.Config hook could do so only by taking over the name
// check, and it is not told the host when that is an IP address.
func dialTLS(config *tls.Config) func(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := &tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		mismatch, ok := errors.AsType[x509.HostnameError](err)
		if ok && len(mismatch.Certificate.DNSNames) == 0 && len(mismatch.Certificate.IPAddresses) == 0 {
			return nil, fmt.Errorf("%w; the broker's certificate has only a Common Name, %q: reissue it with %s as a subject alternative name, "+
				"or add the line ssl.endpoint.identification.algorithm= to --command-config, which checks the authority but not the host name",
				err, mismatch.Certificate.Subject.CommonName, mismatch.Host)
		}
		return conn, err
	}
}
