/* cache/entry.h - a true statement about the machine: if these conditions hold, these effects
 * follow after so many instructions.
 *
 * `entry_check` alone carries the promise that speculation never changes a run. Everything that
 * decides which entries get made is a heuristic.
 */
#ifndef ASCVM_CACHE_ENTRY_H
#define ASCVM_CACHE_ENTRY_H

#include "state/operation.h"
#include "state/sparse.h"
#include "state/state.h"

/* From FLOW_MIN on, they are in the order of `enum operation`. */
enum flow_kind {
    FLOW_COPY,
    FLOW_ADD,
    FLOW_XOR,
    FLOW_REPLAY,
    FLOW_MIN,
    FLOW_MAX,
    FLOW_MIN_UNSIGNED,
    FLOW_MAX_UNSIGNED
};

/* The effect "target gets what source held at the start, folded with operand". For a replay,
 * target gets the result of the step whose handle is the operand. */
struct flow {
    guest_addr source;
    guest_addr target;
    uint64_t operand;
    uint32_t kind;  /* enum flow_kind */
    uint32_t width; /* 4 or 8 bytes */
};

/* The condition "this value, which is only ever compared, lies in [low, high]". */
struct guard {
    guest_addr address;
    uint64_t low;
    uint64_t high;
    uint64_t width; /* 4 or 8 bytes */
};

struct entry_header {
    guest_addr start_rip;
    guest_addr end_rip;
    uint64_t instructions;
    uint64_t arrivals; /* at start_rip, not counting the one it begins with */
    uint64_t epoch;    /* the `pages` are as they were at this point of the change log */
    /* The floating-point exceptions that a replay may raise without changing MXCSR. */
    uint64_t quiet_exceptions;
};

/* An entry's items. The arrays are borrowed. */
struct entry_parts {
    struct entry_header header;
    struct sparse equal;       /* these bytes have these values, and are writable */
    const struct range *pages; /* these have not changed; sorted */
    size_t page_count;
    const struct guard *guards;
    size_t guard_count;
    struct sparse write;
    const struct flow *flows; /* their targets overlap neither `write` nor each other */
    size_t flow_count;
    const struct replay_step *steps;
    size_t step_count;
};

/* The same, packed into one block without pointers. Immutable, so threads may share it. */
struct entry {
    struct entry_header header;
    uint64_t equal_count;
    uint64_t write_count;
    uint64_t page_count;
    uint64_t flow_count;
    uint64_t step_count;
    uint64_t guard_count;
};

size_t entry_packed_size(const struct entry_parts *parts);
/* The steps come first, so a worker can log them where they will stay. */
void entry_pack(const struct entry_parts *parts, struct entry *packed);
struct entry_parts entry_parts(const struct entry *entry);
size_t entry_size(const struct entry *entry);
/* The work of handling it, counted in lines. */
uint64_t entry_weight(const struct entry *entry);

/* Entries on the heap are counted references. */
struct entry *entry_create(const struct entry_parts *parts);
struct entry *entry_copy(const struct entry *entry);
struct entry *entry_ref(struct entry *entry);
/* Accepts NULL. */
void entry_unref(struct entry *entry);

/* True if it compares so much memory that freezing would pay. */
bool entry_wants_freeze(const struct entry *entry);

enum verdict {
    VERDICT_VALID,
    VERDICT_PAST_HORIZON,
    VERDICT_VALUE_DIFFERS,
    VERDICT_PAGE_CHANGED,
    VERDICT_NO_ACCESS,
};

/* `horizon` is how many instructions may be skipped. On failure `*where` is the address at fault.
 */
enum verdict entry_check(const struct entry *entry, const struct state *state, uint64_t horizon,
                         guest_addr *where);
/* Lists up to `limit` aligned 4-byte cells in which an `equal` condition or a guard fails. */
size_t entry_differing_cells(const struct entry *entry, const struct state *state,
                             guest_addr *cells, size_t limit);
/* The entry must be valid for `state`. False, with nothing changed, if its replay is refused.
 * `scratch` is an array of uint64_t that the caller keeps between calls. */
bool entry_apply(const struct entry *entry, struct state *state, GArray *scratch);

uint64_t flow_result(const struct flow *flow, uint64_t source_value);

#endif
