/* vm/linux/recorder.h - writes what the kernel does to the guest into a recording. Every function
 * but the first accepts a NULL recorder. */
#ifndef ASCVM_VM_LINUX_RECORDER_H
#define ASCVM_VM_LINUX_RECORDER_H

#include "vm/linux/effects.h"

/* For a kernel that has its first space, and no process. Borrows the log. */
struct recorder *recorder_create(struct kernel *kernel, struct log_writer *log);
void recorder_destroy(struct recorder *recorder);

/* Between these two, changes to registers and memory are the kernel's. */
void recorder_enter(struct recorder *recorder, enum cause cause);
void recorder_leave(struct recorder *recorder);

/* For an effect that has no bytes, and is about no space. */
void recorder_note(struct recorder *recorder, enum effect effect, uint64_t first, uint64_t second);
/* `original` is NULL for an empty one. */
void recorder_note_space(struct recorder *recorder, struct space *space,
                         const struct space *original);
void recorder_note_program(struct recorder *recorder, const struct space *space);
void recorder_note_program_end(struct recorder *recorder, const struct space *space, bool for_good);
/* Of the buffer that was last made writable, only this much was written. */
void recorder_note_short_write(struct recorder *recorder, uint64_t size);
void recorder_note_output(struct recorder *recorder, int stream, const uint8_t *bytes, size_t size);

/* True if a guest has mapped the file shared, so that changes to it must be told. */
bool recorder_follows(const struct recorder *recorder, struct file_id file);
/* These bytes of the file may have changed, and so may its size. */
void recorder_note_file(struct recorder *recorder, struct file_id file, struct range changed);

#endif
