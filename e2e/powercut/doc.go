// Package powercut holds an opt-in test that cuts a virtual machine's power
// while a store is being written, boots it again, and checks that every
// acknowledged write is still there. kill -9 cannot show that, since it leaves the page cache.
//
//	go test ./e2e/powercut -v -timeout 1h -powercut [-run PowerCut/xfs/FileStore] [-cuts 12] [-seed 1]
//
// It needs Debian on amd64 with qemu-system-x86, e2fsprogs, xfsprogs, btrfs-progs and cpio, and
// neither root nor KVM. The first run unpacks Debian's cloud kernel and busybox-static into
// offsetstore-powercut in the user's cache directory; remove that to get a newer kernel. A store
// takes one to three minutes on each file system. To add one, add a line to subjects.
//
// # Method
//
//  1. qemu boots with one CPU, 256 MB, no network and a 512 MB raw disk, whose file system has
//     default options. The guest opens the store and sends what List returns over the serial port.
//  2. It writes, and acknowledges each call once that has returned. Boots take turns at one saver,
//     eight savers, and two writers of batches of 16 with up to 4096 bytes of metadata each. A
//     quarter of the operations write to a new topic, and the savers also delete.
//  3. At a random moment qemu gets SIGKILL. Before every fourth cut the writers stop, so that no
//     later fsync can make up for a missing one.
//  4. On the next boot every partition must hold its last acknowledged value or the one in flight,
//     and no other may exist. Where a store promises whole batches, one in flight must be there
//     whole or not at all.
//
// Three controls must each show their fault within 40 cuts: renameio with no directory sync, no
// fsync of the file, and FileStore held to whole batches. The results in docs/guarantees.md are
// from Debian 12's kernel 6.1 in qemu 7.2.
//
// # Limits
//
// A write that has reached the virtual disk survives even if no flush followed. So the test finds a
// missing or misplaced fsync, but models no drive that loses or reorders its cache, tears a sector,
// or lies about flushes. The cuts sample moments, and do not cover every one.
package powercut
