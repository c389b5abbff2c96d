/* vm/engine/unicorn/unicorn.h - the state of the default engine, shared by its files. */
#ifndef ASCVM_VM_ENGINE_UNICORN_UNICORN_H
#define ASCVM_VM_ENGINE_UNICORN_UNICORN_H

#include "vm/engine/tracking/windows.h"
#include "vm/engine/unicorn/spans.h"

enum { SLOT_COUNT = 4096 };

struct slot {
    _Alignas(64) uint64_t quick_key; /* set if the span needs only counting */
    int64_t count;
    const struct flow_state *flow_before;
    const struct flow_state *flow_after;
    uint64_t key;
    struct span *span;
    struct block *block; /* set if the span is this block, and may run in a chain of batches */
    bool stepped;        /* for reasons of flow */
};

struct unicorn {
    struct slot slots[SLOT_COUNT]; /* first, which saves the hook some arithmetic */
    int64_t budget;
    struct slot *running;          /* the span that Unicorn last began, if it may not be done */
    const struct flow_state *flow; /* NULL in the main run */
    struct engine *engine;
    struct machine machine;
    GHashTable *spans; /* key -> span */
    GHashTable *pages; /* that Unicorn has translated code from */
    int64_t until_flush;
    bool stopped_by_hook;
    int exception;

    /* While the stepper runs in the hook. */
    struct register_set held; /* what has been fetched from Unicorn */
    int patience;             /* blocks until it hands back, unless one is suspect */

    /* A worker's; see private_pages.c. */
    struct windows windows;
    guest_addr last_fault; /* mapped once the stepper has opened it */
    bool hooks_memory;
    uint64_t private_uses; /* accesses if it hooks memory, else stepped spans */
    uint64_t instructions; /* in which those fell */
};

/* Installs the memory hooks on a new instance, if they are wanted. */
void private_pages_hook(struct unicorn *unicorn);
/* Lets Unicorn reach the open page at `address`, as far as is safe. */
void private_pages_map(struct unicorn *unicorn, guest_addr address);
/* Maps the slice for a segment that runs it, and unmaps it for any other. */
void private_pages_lend_code(struct unicorn *unicorn);
void private_pages_closed(void *self, struct range range, enum openness was);
/* True if it has changed `hooks_memory`, so that the instance must start over. */
bool private_pages_reconsider(struct unicorn *unicorn);

#endif
