//go:build !unix

package stores

// actAsOwner has nothing to do where a new file takes its rights from its directory.
func actAsOwner(string) (finish func() error, _ error) { return func() error { return nil }, nil }
