/* vm/engine/stepper/batches.c - runs instructions that need no attention several at a time.
 *
 * They use memory in place. Whatever is out of the ordinary, such as a first touch, a tag or a
 * fault, ends the batch, and that instruction is stepped.
 */
#include "vm/engine/stepper/stepper.h"

#include <string.h>

static uint8_t *locate_untracked(void *context, const struct instruction *instruction)
{
    const struct state *state = ((const struct stepper *)context)->state;
    const guest_addr address = operand_address(&instruction->memory, &state->registers);
    const unsigned flags = memory_page_flags(state->memory, address);
    const bool allowed = instruction->writes_memory
                             ? (flags & (PAGE_WRITE | PAGE_FROZEN | PAGE_CODE)) == PAGE_WRITE
                             : flags & PAGE_READ;
    return allowed && !(flags & PAGE_SHARED) &&
                   address % PAGE_BYTES + instruction->access_bytes <= PAGE_BYTES
               ? memory_host(state->memory, address)
               : NULL;
}

/* False for a size that is not whole cells. */
static bool cells_are(const uint8_t *shadow, size_t size, uint8_t value)
{
    uint32_t cell = value * UINT32_C(0x01010101);
    bool are = size % CELL_BYTES == 0;
    for (size_t at = 0; at < size && are; at += CELL_BYTES)
        are = memcmp(shadow + at, &cell, CELL_BYTES) == 0;
    return are;
}

static uint8_t *locate_tracked(void *context, const struct instruction *instruction)
{
    struct stepper *stepper = context;
    struct tracker *tracker = stepper->tracker;
    const struct view *view = tracker->view;
    const guest_addr address = operand_address(&instruction->memory, &stepper->state->registers);
    const size_t size = instruction->access_bytes;
    const enum openness openness = view_openness(view, address);

    if (openness == VIEW_CLOSED || address % PAGE_BYTES + size > PAGE_BYTES)
        return NULL;
    if (openness == VIEW_STABLE)
        return instruction->writes_memory ? NULL : (uint8_t *)view->source + address;
    /* Most accesses meet no tag, and are either the first to their bytes or not. */
    if (cells_are(view->shadow + address, size, SHADOW_TOUCHED))
        return view->data + address;
    if (cells_are(view->shadow + address, size, SHADOW_UNTOUCHED)) {
        if (instruction->reads_memory)
            tracker_note_read(tracker, address, size);
        memset(view->shadow + address, SHADOW_TOUCHED, size);
        return view->data + address;
    }
    if (instruction->reads_memory) {
        if (flow_can_load(instruction) && any_tags(tracker_peek_tags(tracker, address, size)))
            return NULL;
        tracker_read(tracker, instruction->address, address, thunks_operand(stepper->thunks), size,
                     NULL);
    }
    if (instruction->writes_memory)
        memset(view->shadow + address, SHADOW_TOUCHED, size);
    return view->data + address;
}

bool stepper_advance_flow(const struct stepper *stepper, const struct block *block, uint32_t index,
                          struct flow_state *flow, uint32_t *escaped)
{
    if (stepper_folds_counter(stepper, flow, block, index))
        return false;
    const struct flow_effect effect = flow_step(flow, &block->instructions[index], NO_MEMORY_TAGS);
    *escaped |= effect.escaped;
    return !effect.deferred && !effect.guarded && !any_tags(effect.stored);
}

static void follow_flow(const struct stepper *stepper, const struct block *block, uint32_t index,
                        struct batch *batch)
{
    const struct tracker *tracker = stepper->tracker;
    struct batch_flow *flow = &batch->flow;
    if (flow->known && flow->folds_counters == tracker->plan.fold_counters &&
        memcmp(&flow->before, &tracker->flow, sizeof flow->before) == 0)
        return;
    *flow = (struct batch_flow){true,         tracker->plan.fold_counters, true, 0, tracker->flow,
                                tracker->flow};
    for (uint32_t i = index; i < index + batch->count && flow->allowed; i++)
        flow->allowed = stepper_advance_flow(stepper, block, i, &flow->after, &flow->escaped);
}

static uint64_t run_tracked(struct stepper *stepper, const struct block *block, uint32_t index,
                            struct batch *batch, uint32_t rounds)
{
    struct tracker *tracker = stepper->tracker;
    const struct batch_flow *flow = &batch->flow;
    follow_flow(stepper, block, index, batch);
    if (!flow->allowed)
        return 0;
    if (rounds > 1 && memcmp(&flow->before, &flow->after, sizeof flow->after) != 0)
        rounds = 1;
    const uint64_t done = thunks_run_batch(stepper->thunks, batch, &stepper->state->registers,
                                           (struct locator){locate_tracked, stepper}, rounds);
    if (done >= batch->count) {
        tracker->flow = flow->after;
        tracker->escaped |= flow->escaped;
        lane_use_append(&tracker->use, &batch->use);
    }
    for (uint32_t i = index; i < index + done % batch->count; i++) {
        stepper_advance_flow(stepper, block, i, &tracker->flow, &tracker->escaped);
        lane_use_append(&tracker->use, &block->instructions[i].use);
    }
    return done;
}

static uint64_t run_batch(struct stepper *stepper, struct block *block, uint32_t index,
                          uint32_t rounds)
{
    if (!thunks_can_batch(&block->instructions[index]) || stepper->like_unicorn ||
        state_is_paged(stepper->state))
        return 0;
    struct batch *batch =
        thunks_batch(stepper->thunks, &block->instructions[index], block->count - index);
    return stepper->tracker ? run_tracked(stepper, block, index, batch, rounds)
                            : thunks_run_batch(stepper->thunks, batch, &stepper->state->registers,
                                               (struct locator){locate_untracked, stepper}, rounds);
}

uint64_t stepper_run_batch(struct stepper *stepper, struct block *block, uint32_t index,
                           uint32_t rounds)
{
    const uint64_t done = run_batch(stepper, block, index, rounds);
    thunks_settle(stepper->thunks, &stepper->state->registers);
    return done;
}

int64_t stepper_run_chain(struct stepper *stepper, struct block *(*next)(void *context),
                          void *context, uint32_t budget)
{
    int64_t total = 0;
    for (struct block *block = NULL; total < budget && (block = next(context));) {
        const uint32_t rounds = (uint32_t)(budget - total) / MAX_BLOCK_INSTRUCTIONS + 1;
        const uint64_t done = run_batch(stepper, block, 0, rounds);
        total += (int64_t)done;
        if (done < block->count)
            break;
    }
    thunks_settle(stepper->thunks, &stepper->state->registers);
    return total;
}
