#include "vm/speculate/commit/commit.h"

#include "cache/replay.h"
#include "state/failure.h"

#include <inttypes.h>
#include <string.h>

/* The bytes of memory that the entry will change, as they are now. */
static GArray *save_targets(const struct entry *entry, const struct state *state)
{
    struct entry_parts parts = entry_parts(entry);
    GArray *saved = sparse_create();
    for (size_t i = 0; i < parts.write.count && !is_register_address(parts.write.lines[i].address);
         i++) {
        struct line line = parts.write.lines[i];
        memcpy(line.bytes, memory_host(state->memory, line.address), LINE_BYTES);
        g_array_append_val(saved, line);
    }
    for (size_t i = 0; i < parts.flow_count; i++) {
        const struct flow *flow = &parts.flows[i];
        if (!is_register_address(flow->target))
            sparse_set(saved, flow->target, flow->width,
                       state_value(state, flow->target, flow->width));
    }
    g_autofree uint64_t *replayed = g_new0(uint64_t, parts.step_count + 1);
    replay_run(parts.steps, parts.step_count, state, parts.header.quiet_exceptions, replayed);
    for (size_t i = 0; i < parts.step_count; i++) {
        const unsigned size = replay_stored_bytes(&parts.steps[i]);
        if (size != 0 && replayed[i] <= GUEST_LIMIT - size)
            sparse_set(saved, replayed[i], size, state_value(state, replayed[i], size));
    }
    return saved;
}

/* Flags that nothing will read are no part of the promise. */
static void hash_live_state(const struct committer *committer, char hex[STATE_HASH_DIGITS + 1])
{
    struct state state = *committer->state;
    struct code *code = engine_code(committer->engine);
    const struct block *block = code_block(code, state.registers.rip);
    if (code_flags_dead(code, block, 0, PAST_DIRECT_BRANCHES))
        memset(state.registers.flags, 0, FLAG_COUNT);
    /* Unicorn and the processor differ in these where the manuals leave them undefined. */
    state.registers.flags[FLAG_AF] = 0;
    state_hash(&state, hex);
}

static bool execute(struct committer *committer, uint64_t instructions)
{
    while (instructions > 0) {
        struct stop stop =
            engine_run(committer->engine, (struct run_limits){UNLIMITED, instructions, UNLIMITED});
        instructions -= stop.instructions;
        if (stop.reason > STOP_INTERRUPT)
            return false;
    }
    return true;
}

static bool commit_and_verify(struct committer *committer, const struct entry *entry)
{
    struct state *state = committer->state;
    const struct registers before = state->registers;
    g_autoptr(GArray) saved = save_targets(entry, state);
    char promised[STATE_HASH_DIGITS + 1];
    char found[STATE_HASH_DIGITS + 1];

    if (!entry_apply(entry, state, committer->scratch))
        return false;
    hash_live_state(committer, promised);
    state->registers = before;
    for (guint i = 0; i < saved->len; i++) {
        const struct line *line = &sparse_of(saved).lines[i];
        line_apply(line, state_writable(state, line->address, LINE_BYTES));
    }

    bool executed = execute(committer, entry->header.instructions);
    hash_live_state(committer, found);
    if (!committer->failure && (!executed || strcmp(promised, found) != 0))
        fail(&committer->failure, STATUS_FAILED,
             "--verify: skipping %" PRIu64 " instructions from 0x%" PRIx64
             " gives another state than executing them; this is a bug in ascvm, and --plain avoids "
             "it",
             entry->header.instructions, entry->header.start_rip);
    return true;
}

bool commit(struct committer *committer, const struct entry *entry)
{
    return committer->verify ? commit_and_verify(committer, entry)
                             : entry_apply(entry, committer->state, committer->scratch);
}
