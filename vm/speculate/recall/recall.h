/* vm/speculate/recall/recall.h - fast-forwards through the entries that earlier runs stored.
 *
 * Each stored entry names the one before it, so a run's entries form a *chain*, with gaps where
 * nothing was tracked. A run that is on a chain *expects* the next entry at an instruction count.
 * One that is off it, as with other arguments, *searches* for it at the heads of the loops.
 */
#ifndef ASCVM_VM_SPECULATE_RECALL_RECALL_H
#define ASCVM_VM_SPECULATE_RECALL_RECALL_H

#include "cache/store/store.h"
#include "vm/speculate/commit/main_run.h"

struct recall {
    struct main_run *run;
    struct store *store;
    struct page_hashes *hashes;
    struct ledger ledger;

    XXH128_hash_t last_name; /* of the latest entry that was stored or recalled */
    uint64_t last_end;
    uint64_t skipped_before_gap; /* by the tally, when tracking first paused since; or UNLIMITED */

    uint64_t looked_at;
    bool is_recalling; /* the entry that is being committed is a stored one */
    GArray *expected;
    bool is_on_chain;
    uint64_t guess_until; /* a chain that was lost is followed blindly until then */
    GHashTable *searches; /* head -> search */
    /* Until then nothing is tracked and no loop is followed: in a gap where neither paid, and
     * during a search, since a hit would jump over the chain. */
    uint64_t quiet_until;
};

struct recall *recall_create(struct main_run *run);
void recall_destroy(struct recall *recall);

/* Fast-forwards for as long as there are stored entries. True if there was one. */
bool recall_entries(struct recall *recall, const struct stop *stop);
/* The instructions until the next expected entry, or UNLIMITED. */
uint64_t recall_room(const struct recall *recall);

/* Says in the index record where an entry that starts now lies in this run's chain. */
void recall_link(const struct recall *recall, struct index_record *record);
/* That entry has been committed. */
void recall_extend_chain(struct recall *recall, XXH128_hash_t name);

/* Freezes memory if hashing the same pages again and again costs more. */
void recall_freeze_if_due(struct recall *recall);

#endif
