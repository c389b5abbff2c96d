#include "vm/speculate/commit/verify.h"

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
static void hash_live_state(struct state state, struct engine *engine,
                            char hex[STATE_HASH_DIGITS + 1])
{
    struct code *code = engine_code(engine);
    const struct block *block = code_block(code, state.registers.rip);
    if (code_flags_dead(code, block, 0, PAST_DIRECT_BRANCHES))
        memset(state.registers.flags, 0, FLAG_COUNT);
    state_hash(&state, hex);
}

/* A skip leaves the probes on its way set, so this must too. */
static bool execute(struct engine *engine, uint64_t instructions)
{
    g_autoptr(GArray) passed = g_array_new(false, false, sizeof(guest_addr));
    while (instructions > 0) {
        struct stop stop =
            engine_run(engine, (struct run_limits){UNLIMITED, instructions, UNLIMITED});
        instructions -= stop.instructions;
        if (stop.reason > STOP_INTERRUPT)
            return false;
        if (stop.reason == STOP_PROBE)
            g_array_append_val(passed, stop.address);
    }
    for (guint i = 0; i < passed->len; i++)
        engine_probe(engine, g_array_index(passed, guest_addr, i));
    return true;
}

bool verify_and_apply(const struct entry *entry, struct state *state, struct engine *engine,
                      GArray *scratch, GError **failure)
{
    const struct registers before = state->registers;
    g_autoptr(GArray) saved = save_targets(entry, state);
    char promised[STATE_HASH_DIGITS + 1];
    char found[STATE_HASH_DIGITS + 1];

    if (!entry_apply(entry, state, scratch))
        return false;
    hash_live_state(*state, engine, promised);
    state->registers = before;
    for (guint i = 0; i < saved->len; i++) {
        const struct line *line = &sparse_of(saved).lines[i];
        line_apply(line, state_writable(state, line->address, LINE_BYTES));
    }

    bool executed = execute(engine, entry->header.instructions);
    hash_live_state(*state, engine, found);
    if (!*failure && (!executed || strcmp(promised, found) != 0))
        fail(failure, STATUS_FAILED,
             "--verify: skipping %" PRIu64 " instructions from 0x%" PRIx64
             " gives another state than executing them; this is a bug in ascvm, and --plain avoids "
             "it",
             entry->header.instructions, entry->header.start_rip);
    return true;
}
