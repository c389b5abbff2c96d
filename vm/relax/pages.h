/* vm/relax/pages.h - what each of two processes, or *lanes*, sees of guest memory while
 * it runs a chunk of a relaxed loop.
 *
 * Chunks run untracked, and page protection keeps them apart. A lane reads in place what nobody
 * writes, and writes to a private *copy*, which is merged when the round ends. If the rounds
 * repeat, it comes to *own* the pages that it writes. It then writes them in place, at no cost, and
 * the other lane reads copies of them. What a lane sees never depends on how far the other has got.
 *
 * A *stretch* is some rounds that stand or fall together. Each page is saved before the stretch
 * first changes it.
 */
#ifndef ASCVM_VM_RELAX_PAGES_H
#define ASCVM_VM_RELAX_PAGES_H

#include "vm/engine/engine.h"
#include "vm/relax/merge.h"

enum { LANES = 2 };

/* What the lanes share. It is made before they are forked. NULL if the host refuses. */
struct page_ledger *ledger_create(void);
void ledger_destroy(struct page_ledger *ledger);

struct lane_pages;

/* Maps the memory, and takes over SIGSEGV from the engine. One to a process; NULL on failure. With
 * `notes_reads`, it can tell which pages the lane has read. */
struct lane_pages *pages_create(struct page_ledger *ledger, unsigned lane, struct memory *memory,
                                struct engine *engine, bool notes_reads);

/* Gives up every page. Both lanes must. */
void pages_reset(struct lane_pages *pages);
void pages_begin_stretch(struct lane_pages *pages);
/* Brings the copies up to date. Neither lane may be running. */
void pages_begin_round(struct lane_pages *pages);

/* Where the copy of a page that the other lane owns comes from. */
enum page_source {
    SOURCE_LIVE,  /* the other lane is not running */
    SOURCE_SAVED, /* this is the stretch's first round */
    SOURCE_NONE,  /* the snapshot is gone, so the round must fail */
};

void pages_set_source(struct lane_pages *pages, enum page_source source);

struct page_report {
    bool lacked_snapshot;
    bool refused; /* a shared mapping was used, or too many pages written */
    uint64_t faults, copies;
};

/* Since the round began. */
struct page_report pages_report(const struct lane_pages *pages);

/* The rest are for one lane at a time, while neither runs. */

/* After the other lane has merged: true if that changed a page which this one may have used. */
bool pages_were_stale(const struct lane_pages *pages, const struct relaxed_plan *plan);
/* False on a conflict, after which the stretch must be undone. */
bool pages_merge(struct lane_pages *pages, const struct relaxed_plan *plan);
/* After the later chunk has merged. A store of the value that it began with changes nothing in its
 * copy, yet must undo the earlier chunk's. */
void pages_overwrite(struct lane_pages *pages, const struct relaxed_plan *plan);
/* Drops the copies that are no longer likely to be needed, and may take the written pages over. */
void pages_end_round(struct lane_pages *pages, bool takes_over);
/* Restores what both lanes have changed in this stretch. */
void pages_undo(struct lane_pages *pages);

#endif
