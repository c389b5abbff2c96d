/* vm/linux/dates.h - the dates that the guest sees on files that change during the run.
 *
 * The host's would differ from run to run. So each change gets an *offset*, which grows with
 * virtual time, and is shown as that much after the *floor*: the newest date seen on an unchanged
 * file. The files themselves keep the host's dates, which the next run sees.
 *
 * That cannot tell this run's version of a file from that of an earlier run, which a cache may
 * remember, nor order it against files that were not looked at yet. So when the guest looks up by
 * name a file that it has changed or replaced, the floor rises to the real time of the run's start.
 * A rerun could not be the same in any case, since that file's earlier version is gone.
 *
 * For a new file, the floor first rises past the files that the looking process is likely to
 * compare it with: see metadata.c.
 *
 * Every function but the first accepts NULL, which stands for the host's dates.
 */
#ifndef ASCVM_VM_LINUX_DATES_H
#define ASCVM_VM_LINUX_DATES_H

#include "vm/linux/kernel.h"

struct dates *dates_create(struct kernel *kernel);
void dates_destroy(struct dates *dates);

enum dated_change {
    DATED_STATUS, /* mode, owner or links: only ctime moves */
    DATED_CONTENTS,
    DATED_CREATION,
    DATED_STREAM, /* the run was given it to write to, and others may as well */
};

/* Starts a change, which may touch several files. */
void dates_advance(struct dates *dates);
void dates_note(struct dates *dates, struct file_id file, enum dated_change change);
/* The file has lost this name, or has got it. Only the last component of a path is given. */
void dates_note_unlinked(struct dates *dates, struct file_id file, const char *name);
void dates_note_linked(struct dates *dates, struct file_id file, const char *name);

/* The host's date for one that the guest gives to a file, which it may have seen on another. */
struct timespec dates_to_host(const struct dates *dates, struct timespec date);
/* After the guest has set the file's modification time to `date`. */
void dates_note_set(struct dates *dates, struct file_id file, struct timespec date);

/* True if the file's date depends on which others have been seen. Then `maker` is set to the
 * process that last changed it. */
bool dates_are_open(const struct dates *dates, struct file_id file, int *maker);
/* Counts an unchanged file as seen. With `whole`, a directory stands for all that may be in it. */
void dates_foresee(struct dates *dates, const struct stat *status, bool whole);
/* The guest has read the directory's entries. */
void dates_note_listing(struct dates *dates, const struct stat *directory);

/* Puts the guest's dates in the place of the host's. True if the file has changed in this run. */
bool dates_show(struct dates *dates, struct stat *status, bool by_name);

#endif
