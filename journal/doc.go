// Package journal is an [offsetstore.Store] that commits at the speed of the
// disk's flush. One flush serves all the callers that wait for it, and a batch
// is all-or-nothing. One process writes; any number may read beside it.
//
// # Format, version 1
//
// The store is the file <dir>/@journal, in blocks of 4096 bytes. Numbers are
// little-endian, and checksums are CRC-32C.
//
//	| header | snapshot frames ... | log frames ... | zeros ...       |
//	0        4096                  log start                        size
//
//	header   0  "\xffoffsetjournal\r\n"
//	        16  version          uint32
//	        20  zero             uint32
//	        24  generation       uint64, random, new for each file
//	        32  log start        uint64
//	        40  size             uint64
//	        48  zero             12 bytes
//	        60  checksum         uint32, of bytes 0 to 59; every version keeps it here
//
//	frame    0  "\xffOJF"
//	         4  checksum         uint32, from byte 8 to the end of the payload
//	         8  generation       uint64
//	        16  its own place    uint64, in bytes from the start of the file
//	        24  payload length   uint64
//	        32  payload, then zeros up to the next block
//
//	payload  a run of entries, made of uvarints and of strings with a uvarint length:
//	         0 topic                 what follows is of this topic, with no ID or metadata
//	         1 topic-id metadata     what follows has these
//	         2 partition             deleted
//	         partition+3 offset      stored
//
// A file is written whole, zeros included, under the name @journal.new, then
// synced and renamed into place. Its snapshot holds every position. Each flush
// after that overwrites zeros with one frame, so the file system has no metadata
// to flush, and starts on a block of its own, so a torn write cannot touch an
// earlier frame. When the zeros run out, a new file replaces this one.
//
// Close adds a frame with no payload. It shows that the flush before it had
// returned, and the next writer's first frame takes its place.
//
// # Recovery
//
// The log ends at the first place that holds Close's frame or no valid one. If a
// valid frame lies beyond that place, or the place is in the snapshot, the file
// is damaged: that is [offsetstore.ErrCorrupt], and [Salvage] is the way out.
// Otherwise what stands there is a flush that was torn, and never acknowledged.
// Damage to the last flush of a writer that did not Close looks the same, and
// loses that flush.
//
// After such a writer, what can be read may never have reached the disk, and
// syncing it again would prove nothing. So Open writes all of it to a new file.
package journal
