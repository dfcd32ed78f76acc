// Package install tests that the library and the command install and work
// outside the checkout, from a release and from git.
package install
