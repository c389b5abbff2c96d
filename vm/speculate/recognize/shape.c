#include "vm/speculate/recognize/shape.h"

#include <Zydis/Mnemonic.h>

enum {
    SWITCH_REACH = 24, /* instructions from a switch's range check to its jump */
    FUNCTION_ALIGNMENT = 16,
};

/* Cycles end at indirect jumps, so the way to a switch's table looks like a way out. */
static bool leads_to_switch(const struct spot *spot, unsigned reach)
{
    for (; spot && reach > 0; reach--, spot = spot->next[spot->next[0] == NULL]) {
        const struct instruction *instruction = &spot->instruction;
        if (instruction->kind == KIND_JUMP && !instruction_is_direct_branch(instruction))
            return !instruction->rip_relative;
        if (instruction->kind == KIND_BRANCH && leads_to_switch(spot->next[1], reach / 2))
            return true;
    }
    return false;
}

/* The instruction that set the flags for `branch`, if it compares integers or counts down. */
static const struct instruction *test_before(const struct cycle *cycle, const struct spot *branch)
{
    for (guint i = 0; i < cycle->body->len; i++) {
        const struct spot *spot = cycle->body->pdata[i];
        const struct instruction *test = &spot->instruction;
        if (test->mnemonic != ZYDIS_MNEMONIC_CMP && test->mnemonic != ZYDIS_MNEMONIC_SUB &&
            test->mnemonic != ZYDIS_MNEMONIC_ADD && test->mnemonic != ZYDIS_MNEMONIC_DEC &&
            test->mnemonic != ZYDIS_MNEMONIC_INC && test->mnemonic != ZYDIS_MNEMONIC_TEST)
            continue;
        do
            spot = spot->next[0];
        while (spot && !instruction_ends_block(&spot->instruction) &&
               !(spot->instruction.use.written.other & LANE_FLAGS));
        if (spot == branch)
            return test;
    }
    return NULL;
}

static void put_first(struct shape *shape, guest_addr exit)
{
    for (unsigned i = 0; i < shape->exit_count; i++) {
        if (shape->exits[i] == exit) {
            shape->exits[i] = shape->exits[0];
            shape->exits[0] = exit;
        }
    }
}

/* Compilers put a loop's own test last, and the ways out by `break` before it. */
static void find_usual_exit(struct shape *shape, guest_addr head)
{
    const struct spot *usual = NULL;
    for (guint i = 0; i < shape->cycle->body->len; i++) {
        const struct spot *spot = shape->cycle->body->pdata[i];
        const struct instruction *branch = &spot->instruction;
        if (spot->next[1] && spot->next[1]->instruction.address == head)
            shape->last_branch = MAX(shape->last_branch, branch->address);
        if (branch->kind == KIND_BRANCH &&
            (!usual || branch->address > usual->instruction.address) &&
            (shape_exits_at(shape, instruction_end(branch)) ||
             shape_exits_at(shape, (guest_addr)branch->immediate)) &&
            cycle_always_passes(shape->cycle, branch->address))
            usual = spot;
    }
    if (!usual)
        return;
    put_first(shape, (guest_addr)usual->instruction.immediate);
    put_first(shape, instruction_end(&usual->instruction));
    shape->after_test = shape->exits[0] == instruction_end(&usual->instruction)
                            ? (guest_addr)usual->instruction.immediate
                            : instruction_end(&usual->instruction);
    shape->test = test_before(shape->cycle, usual);
}

/* What follows a call that never returns, such as `exit`, may be the next function. */
static const struct spot *next_in_function(const struct spot *spot)
{
    const struct spot *next = spot->next[0];
    while (next && next->instruction.kind == KIND_NOP &&
           next->instruction.address % FUNCTION_ALIGNMENT != 0)
        next = next->next[0];
    const bool starts_function = spot->instruction.kind == KIND_CALL && next &&
                                 next->instruction.address % FUNCTION_ALIGNMENT == 0 &&
                                 (next != spot->next[0] || next->instruction.kind == KIND_PUSH ||
                                  next->instruction.mnemonic == ZYDIS_MNEMONIC_ENDBR64);
    return starts_function ? NULL : next;
}

static bool leads_to(const struct spot *from, const struct cycle *cycle, GHashTable *seen)
{
    for (; from && g_hash_table_add(seen, (gpointer)from); from = next_in_function(from))
        if (cycle_holds(cycle, from->cycle) || leads_to(from->next[1], cycle, seen))
            return true;
    return false;
}

/* A function starts before its loops, so only the nearest such callee can be their own. */
static bool calls_itself(struct cycles *cycles, const struct cycle *cycle)
{
    guest_addr nearest = 0;
    for (guint i = 0; i < cycle->body->len; i++) {
        const struct instruction *call = &((struct spot *)cycle->body->pdata[i])->instruction;
        if (call->kind == KIND_CALL && instruction_is_direct_branch(call) &&
            (guest_addr)call->immediate <= cycle->head)
            nearest = MAX(nearest, (guest_addr)call->immediate);
    }
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    return nearest != 0 && leads_to(cycles_spot(cycles, nearest), cycle, seen);
}

static bool reaches_switch(const struct spot *head)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) ahead = g_ptr_array_new();
    for (g_ptr_array_add(ahead, (gpointer)head); ahead->len > 0;) {
        const struct spot *spot = g_ptr_array_steal_index_fast(ahead, ahead->len - 1);
        if (!spot || !g_hash_table_add(seen, (gpointer)spot))
            continue;
        if (leads_to_switch(spot, 1))
            return true;
        g_ptr_array_add(ahead, spot->next[0]);
        g_ptr_array_add(ahead, spot->next[1]);
    }
    return false;
}

static struct shape shape_in(struct cycles *cycles, const struct cycle *cycle, guest_addr head)
{
    struct shape shape = {.cycle = cycle};
    for (guint i = 0; i < cycle->exits->len && shape.exit_count < MAX_EXITS; i++) {
        const guest_addr exit = g_array_index(cycle->exits, guest_addr, i);
        if (!leads_to_switch(cycles_spot(cycles, exit), SWITCH_REACH))
            shape.exits[shape.exit_count++] = exit;
    }
    find_usual_exit(&shape, head);
    return shape;
}

/* A compiler that copies a loop's test into two paths makes one of them look like an inner loop.
 * But its own test leaves both. */
static bool is_path_of_parent(struct cycles *cycles, const struct cycle *cycle)
{
    if (!cycle->parent)
        return false;
    const struct shape shape = shape_in(cycles, cycle, cycle->head);
    return shape.test && cycle_exits_at(cycle->parent, shape.exits[0]);
}

static bool is_bypassed(struct cycles *cycles, const struct cycle *cycle, const struct spot *head)
{
    for (guint i = 0; i < cycle->body->len; i++) {
        const struct spot *spot = cycle->body->pdata[i];
        const struct cycle *path = spot->cycle;
        if (path->parent == cycle && path->head == spot->instruction.address &&
            !cycle_holds(path, head->cycle) && is_path_of_parent(cycles, path))
            return true;
    }
    return !cycle_always_passes(cycle, head->instruction.address);
}

struct shape shape_read(struct cycles *cycles, guest_addr head)
{
    const struct spot *spot = cycles_spot(cycles, head);
    const struct cycle *cycle = spot->cycle;
    if (!cycle)
        return (struct shape){.is_no_loop = !reaches_switch(spot)};
    if (is_path_of_parent(cycles, cycle))
        cycle = cycle->parent;
    struct shape shape = shape_in(cycles, cycle, head);
    shape.is_rare_path = is_bypassed(cycles, cycle, spot);
    shape.recurses = calls_itself(cycles, cycle);
    return shape;
}

bool shape_exits_at(const struct shape *shape, guest_addr address)
{
    for (unsigned i = 0; i < shape->exit_count; i++)
        if (shape->exits[i] == address)
            return true;
    return false;
}

static uint64_t value_of(const struct instruction *test, struct operand operand,
                         const struct state *state)
{
    switch (operand.kind) {
    case OPERAND_GPR:
        return state->registers.gpr[operand.number];
    case OPERAND_MEMORY:
        return state_value(state, operand_address(&test->memory, &state->registers),
                           test->access_bytes);
    default:
        return (uint64_t)test->immediate;
    }
}

int64_t shape_distance(const struct shape *shape, const struct state *state)
{
    const struct instruction *test = shape->test;
    const uint64_t distance =
        test->mnemonic == ZYDIS_MNEMONIC_CMP
            ? value_of(test, test->left, state) - value_of(test, test->right, state)
            : value_of(test, test->target, state);
    return sign_extend(distance, 8U * MAX(test->width, 1));
}
