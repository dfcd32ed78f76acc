// Package powercut holds an opt-in test that cuts a virtual machine's power
// while a store is being written, boots it again, and checks that every
// acknowledged write is still there. See docs/power-cut.md.
package powercut
