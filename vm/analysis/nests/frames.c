#include "vm/analysis/nests/frames.h"

struct unwinder {
    const struct state *state;
    struct cycles *cycles;
    GHashTable *ways; /* spot -> the instructions on its way out that change rsp or rbp */
};

struct unwinder *unwinder_create(const struct state *state, struct cycles *cycles)
{
    struct unwinder *unwinder = g_new(struct unwinder, 1);
    *unwinder = (struct unwinder){
        state, cycles, g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref)};
    return unwinder;
}

void unwinder_destroy(struct unwinder *unwinder)
{
    g_hash_table_unref(unwinder->ways);
    g_free(unwinder);
}

/* By the fewest calls, since one may never return. Failing a `ret`, an indirect jump is taken to be
 * a tail call. */
static const struct spot *find_end(const struct spot *start, GHashTable *came_from)
{
    GQueue queue = G_QUEUE_INIT;
    const struct spot *end = NULL;
    g_hash_table_insert(came_from, (gpointer)start, NULL);
    for (const struct spot *spot = start; spot; spot = g_queue_pop_head(&queue)) {
        const unsigned kind = spot->instruction.kind;
        if (kind == KIND_RETURN || (!end && kind == KIND_JUMP && !spot->next[1]))
            end = spot;
        if (kind == KIND_RETURN)
            break;
        for (size_t i = 0; i < G_N_ELEMENTS(spot->next); i++) {
            if (!spot->next[i] || g_hash_table_contains(came_from, spot->next[i]))
                continue;
            g_hash_table_insert(came_from, spot->next[i], (gpointer)spot);
            (kind == KIND_CALL ? g_queue_push_tail : g_queue_push_head)(&queue, spot->next[i]);
        }
    }
    g_queue_clear(&queue);
    return end;
}

/* Last instruction first; empty if there is no way out. */
static const GPtrArray *way_out(struct unwinder *unwinder, const struct spot *start)
{
    GPtrArray *way = g_hash_table_lookup(unwinder->ways, start);
    if (way)
        return way;
    g_autoptr(GHashTable) came_from = g_hash_table_new(NULL, NULL);
    way = g_ptr_array_new();
    for (const struct spot *spot = find_end(start, came_from); spot;
         spot = g_hash_table_lookup(came_from, spot))
        if (way->len == 0 || (registers_in(spot->instruction.use.written) & (BIT(RSP) | BIT(RBP))))
            g_ptr_array_add(way, (gpointer)&spot->instruction);
    g_hash_table_insert(unwinder->ways, (gpointer)start, way);
    return way;
}

struct walk {
    const struct state *state;
    struct registers registers;
    guest_addr pushed_at; /* of rbp, by a push that has yet to happen */
    uint64_t pushed;
};

static void compute(const struct instruction *instruction, struct registers *registers)
{
    uint64_t *target = &registers->gpr[instruction->target.number];
    const uint64_t right = instruction->right.kind == OPERAND_GPR
                               ? registers->gpr[instruction->right.number]
                               : (uint64_t)instruction->immediate;
    if (instruction->kind == KIND_LEA)
        *target = operand_offset(&instruction->memory, registers);
    else if (instruction->passage == PASSAGE_MOVE)
        *target = right;
    else if (instruction->operation == OPERATION_ADD)
        *target += right;
    else if (instruction->operation == OPERATION_SUBTRACT)
        *target -= right;
}

static void carry_out(struct walk *walk, const struct instruction *instruction)
{
    uint64_t *gpr = walk->registers.gpr;
    if (instruction->kind == KIND_PUSH) {
        gpr[RSP] -= instruction->word;
        if (instruction->right.kind == OPERAND_GPR && instruction->right.number == RBP) {
            walk->pushed_at = gpr[RSP];
            walk->pushed = gpr[RBP];
        }
    } else if (instruction->kind == KIND_POP || instruction->kind == KIND_LEAVE) {
        const guest_addr top = gpr[instruction->kind == KIND_POP ? RSP : RBP];
        if (instruction->target.number == RBP)
            gpr[RBP] = top == walk->pushed_at ? walk->pushed
                                              : state_value(walk->state, top, instruction->word);
        gpr[RSP] = top + instruction->word;
    } else if (instruction->kind <= KIND_LEA && instruction->target.kind == OPERAND_GPR) {
        compute(instruction, &walk->registers);
    }
}

static bool follows_call(const struct state *state, guest_addr address)
{
    enum { LONGEST_CALL = 7, DIRECT_CALL = 5 };
    const uint8_t *bytes = address < GUEST_LIMIT ? state_bytes(state, address - LONGEST_CALL,
                                                               LONGEST_CALL + 1, PAGE_EXECUTE)
                                                 : NULL;
    for (size_t i = 0; bytes && i + 1 < LONGEST_CALL; i++)
        if (bytes[i] == 0xff && (bytes[i + 1] & 0x38) == 0x10)
            return true;
    return bytes && bytes[LONGEST_CALL - DIRECT_CALL] == 0xe8;
}

void unwind(struct unwinder *unwinder, struct frames *frames)
{
    struct walk walk = {.state = unwinder->state, .registers = unwinder->state->registers};
    uint64_t *rsp = &walk.registers.gpr[RSP];
    guest_addr address = walk.registers.rip;
    for (frames->count = 0; frames->count < MAX_FRAMES;) {
        const struct frame frame = {cycles_spot(unwinder->cycles, address), *rsp};
        const GPtrArray *way = way_out(unwinder, frame.spot);
        frames->at[frames->count++] = frame;
        for (guint i = way->len; i-- > 0;)
            carry_out(&walk, way->pdata[i]);
        address = state_value(walk.state, *rsp, frame.spot->instruction.word);
        if (way->len == 0 || *rsp < frame.rsp || !follows_call(walk.state, address))
            return;
        *rsp += frame.spot->instruction.word;
    }
}
