//go:build !linux

package disk

// tryHoldStaging takes [stagingLock] shared, unless a sweep has it.
func tryHoldStaging(dir string) (release func(), held bool, err error) {
	lock := stagingLock(dir)
	held, err = lock.TryRLock()
	return func() { _ = lock.Unlock() }, held, err
}
