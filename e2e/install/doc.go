// Package install tests that the library and the command install and work
// outside the checkout, from a release and from git. The slow tests run only with
// OFFSETSTORE_TEST_INSTALL=1.
package install
