// Package journal is an [offsetstore.Store] that commits at the speed of the
// disk's flush. One flush serves all the callers that wait for it, and a batch
// is all-or-nothing. One process writes; any number may read beside it.
//
// # Format, version 2
//
// The store is the file <dir>/@journal, in blocks of 4096 bytes. Numbers are
// little-endian, and checksums are CRC-32C.
//
//	file     | header | pointer | pointer | region | region, in a full-grown file |
//
//	lap      | snapshot frames ... | log frames ... | zeros, or an old lap ... |
//	         start                 log start                                  end
//
//	header   0  "\xffoffsetjournal\r\n"
//	        16  version          uint32
//	        20  zero             uint32
//	        24  generation       uint64, random, new for each file
//	        32  zero             uint64
//	        40  size             uint64
//	        48  zero             12 bytes
//	        60  checksum         uint32, of bytes 0 to 59; every version keeps it here
//
//	frame    0  "\xffOJ2"
//	         4  checksum         uint32, from byte 8 to the end of the payload
//	         8  generation       uint64, the lap's
//	        16  its own place    uint64, in bytes from the start of the file
//	        24  payload length   7 bytes
//	        31  kind             1 in a snapshot, otherwise 0
//	        32  payload, then zeros up to the next block
//
//	pointer  a frame of the header's generation. Its payload is four uint64: the lap's
//	         generation, start, log start and end. The upper half of a lap's generation
//	         counts the file's laps from 0, and the lower half is random.
//
//	payload  a run of entries, made of uvarints and of strings with a uvarint length:
//	         0 topic                 what follows is of this topic, with nothing else set
//	         1 topic-id metadata     what follows has these
//	         2 partition             deleted
//	         3 number value          what follows has this field, or with "" does not.
//	                                 Field 1 is the leader epoch, as a uvarint, and
//	                                 field 2 the progress's data. A reader
//	                                 passes over the fields that it does not know.
//	         partition+4 offset      stored
//
// A file is written whole, zeros included, under the name @journal.new, then
// synced and renamed into place. A lap's snapshot holds every position. Each flush
// after that overwrites blocks with one frame, so the file system has no metadata
// to flush, and starts on a block of its own, so a torn write cannot touch an
// earlier frame.
//
// When a lap's region is used up, a larger file replaces this one. Once the file is
// full-grown, the next lap takes the other region instead: its snapshot is written and
// synced, then the first pointer, and the second goes with the lap's first flush. So a
// torn pointer leaves the other, and either is enough once a commit depends on it. The
// newer of the two counts. An old lap's frames have another generation, and never do. If
// the other region holds a later lap than the pointers name, and more than its snapshot,
// the disk has lost the pointers' writes, and the file is damaged.
//
// Close adds a frame with no payload. It shows that the flush before it had
// returned, and the next writer's first frame takes its place.
//
// # Version 1
//
// It has no pointers and one lap, from the second block to the end. That has the
// header's generation, and the log start at byte 32 of the header. A frame starts
// with "\xffOJF". There are no kinds and no fields, so a stored entry starts with partition+3. A
// writer replaces such a file before its first flush.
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
