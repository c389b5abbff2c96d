/* cache/store/portable.h - entries that hold in other runs.
 *
 * Within a run, the change log vouches for an entry's pages. A *portable* entry is followed by a
 * content hash for each of its ranges instead. Its *index record* says in a few words where it may
 * apply.
 */
#ifndef ASCVM_CACHE_STORE_PORTABLE_H
#define ASCVM_CACHE_STORE_PORTABLE_H

#include "cache/entry.h"
#include "state/page_hashes.h"

enum { INDEX_WORDS = 16 };

struct index_word {
    guest_addr address;
    uint64_t bits;
    uint64_t value;
};

struct index_record {
    XXH128_hash_t name;  /* of the portable entry */
    XXH128_hash_t after; /* the one before it in the run that made it; zero for none */
    uint64_t gap;        /* instructions between those two */
    uint64_t instructions;
    uint64_t size_bytes;
    guest_addr rip;
    uint32_t at_head;                     /* rip is the head of a loop */
    uint32_t gap_is_unprofitable;         /* neither tracking nor speculation paid there */
    struct index_word words[INDEX_WORDS]; /* some of its conditions; unused ones have no bits */
};

/* For bytes from outside: the size of the entry that they start with, or 0 if checking or applying
 * it could go astray. */
size_t entry_checked_size(const void *bytes, size_t size);

/* The entry must be valid for the state. Fills in the record, but for its link to the entry before.
 * The caller frees the result. */
struct entry *portable_create(const struct entry *entry, const struct state *state,
                              struct page_hashes *hashes, struct index_record *record);
bool portable_is_well_formed(const void *bytes, size_t size);
/* True if it is valid for the state as it is now, and so may be applied. */
bool portable_admit(struct entry *portable, const struct state *state, struct page_hashes *hashes,
                    uint64_t horizon);

bool index_record_matches(const struct index_record *record, const struct state *state);

#endif
