// Package simulation runs the real franzstore against kfake on a fake clock. A seed
// draws the settings and the faults, and package oracle judges what happened.
//
//	go test -tags synctests ./e2e/simulation -seeds 5000
//	go test -tags synctests ./e2e/simulation -seed 1234 -seeds 1 -count 20
//
// The tag makes franz-go's locks such that the fake clock can pass while one is held. A
// seed replays the faults and not the order of goroutines, so a failure prints its history.
package simulation
