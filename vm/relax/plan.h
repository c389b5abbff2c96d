/* vm/relax/plan.h - what a loop's variables are to a chunk that starts at a later
 * iteration. */
#ifndef ASCVM_VM_RELAX_PLAN_H
#define ASCVM_VM_RELAX_PLAN_H

#include "vm/analysis/nests/roles.h"

enum { MAX_RELAXED_EXITS = 16, MAX_RELAXED_ITEMS = 64 };

enum item_kind {
    ITEM_INDUCTION,
    ITEM_PRIVATE, /* each iteration writes it before reading it, so the later chunk's value stays */
    ITEM_REDUCTION,
};

struct relaxed_item {
    enum item_kind kind;
    struct range range; /* in the state */
    unsigned bytes;     /* of one element */
    int64_t stride;
    enum operation operation;
    uint64_t margin;     /* how far beyond the range it may go on, unseen */
    bool is_overwritten; /* a private scalar that every iteration writes */
};

/* Without pointers, since it goes to other processes. */
struct relaxed_plan {
    guest_addr head;
    guest_addr rsp;
    struct range dead_stack;
    unsigned exit_count;
    guest_addr exits[MAX_RELAXED_EXITS];
    unsigned item_count;
    struct relaxed_item items[MAX_RELAXED_ITEMS];
    uint64_t needed;           /* places that an iteration may take from the one before */
    uint32_t overwritten;      /* registers that every iteration writes */
    uint64_t page_spacing;     /* iterations that keep two chunks' stores a page apart */
    unsigned narrowest_store;  /* in bytes, of those to arrays */
    uint64_t stored_bytes;     /* how far its even stores move on in an iteration */
    bool reads_earlier_stores; /* so that a chunk's reads may be stale */
    bool is_promising;         /* no conflict is foreseen */
};

/* For a loop that has been observed, with `rsp` at its head. False if it has too many exits. */
bool relaxed_plan_make(struct relaxed_plan *plan, const struct region *region,
                       struct cycles *cycles, guest_addr rsp, struct range stack);

/* Moves the inductions on, or back, by some iterations. False if one is not writable. */
bool relaxed_plan_jump(const struct relaxed_plan *plan, struct state *state, int64_t iterations);
/* A digest of the inductions' values. */
uint64_t relaxed_plan_position(const struct relaxed_plan *plan, const struct state *state);

/* The item that covers the byte, or NULL. `is_float` says what the value there seems to be. */
const struct relaxed_item *relaxed_plan_item(const struct relaxed_plan *plan, guest_addr address,
                                             bool is_float);

#endif
