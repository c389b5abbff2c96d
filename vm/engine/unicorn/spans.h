/* vm/engine/unicorn/spans.h - what is known about each run of instructions that Unicorn translates.
 *
 * Unicorn cuts code where it likes, so its spans need not be ascvm's blocks.
 */
#ifndef ASCVM_VM_ENGINE_UNICORN_SPANS_H
#define ASCVM_VM_ENGINE_UNICORN_SPANS_H

#include "vm/engine/backend.h"
#include "vm/engine/unicorn/machine.h"

struct span {
    struct range range;
    uint32_t count;
    bool suspect;                /* it holds an instruction that Unicorn must not run */
    bool is_one_batch;           /* its first block is */
    bool trusts_later_code;      /* to overwrite the flags that it leaves undefined */
    bool touches_private;        /* a worker has seen it access a private page */
    bool loads_tags;             /* a worker has seen it load tagged memory */
    struct register_set stepped; /* what stepping its first block needs */
    struct lane_use use;
};

/* Decodes the span. The caller frees it. */
struct span *span_create(struct engine *engine, struct range range);

/* How many of its instructions lie before `address`. */
uint32_t span_count_before(struct code *code, const struct span *span, guest_addr address);

/* `stepper_advance_flow` for the first `count` instructions. */
bool span_advance_flow(struct engine *engine, const struct span *span, uint32_t count,
                       struct flow_state *flow, uint32_t *escaped);

#endif
