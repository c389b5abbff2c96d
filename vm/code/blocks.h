/* vm/code/blocks.h - the guest's code, decoded into basic blocks as it is reached. */
#ifndef ASCVM_VM_CODE_BLOCKS_H
#define ASCVM_VM_CODE_BLOCKS_H

#include "vm/code/instruction.h"

#include <glib.h>

enum { MAX_BLOCK_INSTRUCTIONS = 128 };

/* Only the last instruction branches. A KIND_SYSTEM or KIND_FAULT one has a block to itself. */
struct block {
    struct range range;
    uint32_t count;
    struct instruction instructions[];
};

struct code_source {
    void *context;
    /* The bytes of the page at `page`, or NULL if it may not be executed. They must hold still
     * until `code_forget_page` is told otherwise. */
    const uint8_t *(*fetch)(void *context, guest_addr page);
    /* Told of each direct call and backward branch that is decoded. May be NULL. */
    void (*found_branch)(void *context, const struct instruction *branch);
};

struct code;

struct code *code_create(struct code_source source);
void code_destroy(struct code *code);
/* For blocks that are decoded from now on. */
void code_set_mode(struct code *code, struct mode mode);

/* The block that starts at `address`. It lives until its range is forgotten. */
struct block *code_block(struct code *code, guest_addr address);

/* The pages in `range` that blocks came from, as an array of addresses owned by the caller. */
GArray *code_pages_in(const struct code *code, struct range range);
void code_forget_page(struct code *code, guest_addr page);

/* Makes blocks end before `address`, and frees those that run through it. */
void code_add_boundary(struct code *code, guest_addr address);

enum lookahead {
    WITHIN_BLOCK,
    PAST_DIRECT_BRANCHES,
    HOPEFUL, /* the same, and takes the flags to be dead after an indirect branch */
};

/* True if the flags are all overwritten before any is read, starting at `instructions[index]`. */
bool code_flags_dead(struct code *code, const struct block *block, uint32_t index,
                     enum lookahead lookahead);

/* A mask of the flags that are dead at `address`. It covers all that PAST_DIRECT_BRANCHES found
 * dead on the way there, and that have not been written since. */
uint64_t code_dead_flags(struct code *code, guest_addr address);

static inline const struct instruction *block_last(const struct block *block)
{
    return &block->instructions[block->count - 1];
}

#endif
