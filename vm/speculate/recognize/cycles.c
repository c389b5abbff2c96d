#include "vm/speculate/recognize/cycles.h"

enum { MOST_NEW_SPOTS = 16384, SWEEP_MARGIN = 1024, LONGEST_SWEEP = 65536, DEEPEST = 32 };

#define PLACED UINT32_MAX /* as a spot's number */

struct cycles {
    const struct state *state;
    GHashTable *spots;
    GPtrArray *all;
};

static void free_cycle(gpointer pointer)
{
    struct cycle *cycle = pointer;
    g_ptr_array_unref(cycle->body);
    g_array_unref(cycle->exits);
    g_free(cycle);
}

struct cycles *cycles_create(const struct state *state)
{
    struct cycles *cycles = g_new(struct cycles, 1);
    *cycles = (struct cycles){state, g_hash_table_new_full(NULL, NULL, NULL, g_free),
                              g_ptr_array_new_with_free_func(free_cycle)};
    return cycles;
}

void cycles_destroy(struct cycles *cycles)
{
    g_hash_table_unref(cycles->spots);
    g_ptr_array_unref(cycles->all);
    g_free(cycles);
}

bool cycle_holds(const struct cycle *cycle, const struct cycle *inner)
{
    while (inner && inner != cycle)
        inner = inner->parent;
    return inner != NULL;
}

const struct spot *cycle_head_spot(const struct cycle *cycle)
{
    for (guint i = 0; i < cycle->body->len; i++)
        if (((const struct spot *)cycle->body->pdata[i])->instruction.address == cycle->head)
            return cycle->body->pdata[i];
    g_assert_not_reached();
}

bool cycle_exits_at(const struct cycle *cycle, guest_addr address)
{
    for (guint i = 0; i < cycle->exits->len; i++)
        if (g_array_index(cycle->exits, guest_addr, i) == address)
            return true;
    return false;
}

static void decode(const struct cycles *cycles, guest_addr address, struct instruction *instruction)
{
    const struct memory *memory = cycles->state->memory;
    instruction_decode(instruction, mode_of(&cycles->state->registers), address,
                       memory_host(memory, address),
                       memory_span(memory, address, MAX_INSTRUCTION_BYTES, PAGE_EXECUTE));
}

static bool falls_through(const struct instruction *instruction)
{
    return instruction->kind != KIND_JUMP && instruction->kind != KIND_RETURN &&
           instruction->kind != KIND_FAULT;
}

static bool jumps(const struct instruction *instruction)
{
    return instruction->kind != KIND_CALL && instruction_is_direct_branch(instruction);
}

static struct spot *find(const struct cycles *cycles, guest_addr address)
{
    return g_hash_table_lookup(cycles->spots, GSIZE_TO_POINTER(address));
}

static struct spot *reach(struct cycles *cycles, guest_addr address, GPtrArray *fresh)
{
    struct spot *spot = find(cycles, address);
    if (!spot && fresh->len < MOST_NEW_SPOTS) {
        spot = g_new0(struct spot, 1);
        decode(cycles, address, &spot->instruction);
        g_hash_table_insert(cycles->spots, GSIZE_TO_POINTER(address), spot);
        g_ptr_array_add(fresh, spot);
    }
    return spot;
}

struct search {
    struct cycle *parent;
    GPtrArray *stack;
    GPtrArray *found;
    uint32_t count;
};

static void take_component(struct search *search, struct spot *root, bool loops)
{
    struct cycle *cycle = search->parent;
    if (loops) {
        cycle = g_new(struct cycle, 1);
        *cycle = (struct cycle){0, search->parent, search->parent ? search->parent->depth + 1 : 0,
                                g_ptr_array_new(), g_array_new(false, false, sizeof(guest_addr))};
        g_ptr_array_add(search->found, cycle);
    }
    for (struct spot *spot = NULL; spot != root;) {
        spot = g_ptr_array_steal_index(search->stack, search->stack->len - 1);
        spot->number = PLACED;
        spot->cycle = cycle;
        if (loops)
            g_ptr_array_add(cycle->body, spot);
    }
}

static void connect(struct search *search, struct spot *spot)
{
    bool loops = false;
    spot->number = spot->lowest = ++search->count;
    g_ptr_array_add(search->stack, spot);
    for (size_t i = 0; i < G_N_ELEMENTS(spot->next); i++) {
        struct spot *next = spot->next[i];
        if (!next || (search->parent && next->instruction.address == search->parent->head))
            continue;
        if (next->number == 0)
            connect(search, next);
        if (next->number != PLACED) {
            spot->lowest = MIN(spot->lowest, next->lowest);
            loops = true;
        }
    }
    if (spot->lowest == spot->number)
        take_component(search, spot, loops);
}

static bool is_in(const struct cycles *cycles, const struct cycle *cycle, guest_addr address)
{
    const struct spot *spot = find(cycles, address);
    return spot && spot->cycle == cycle;
}

/* Reading began inside the cycle, so the way in lies in code around it that has not been read. A
 * sweep from any byte soon falls into step with the real instructions. */
static guest_addr sweep_for_head(const struct cycles *cycles, const struct cycle *cycle)
{
    struct range span = {UINT64_MAX, 0};
    for (guint i = 0; i < cycle->body->len; i++) {
        const guest_addr address = ((struct spot *)cycle->body->pdata[i])->instruction.address;
        span = (struct range){MIN(span.start, address), MAX(span.end, address)};
    }
    bool falling = false;
    struct instruction instruction;
    for (guest_addr at = span.start - MIN(span.start, SWEEP_MARGIN);
         at < MIN(span.end + SWEEP_MARGIN, span.start + LONGEST_SWEEP);
         at += MAX(instruction.length, 1)) {
        const bool inside = is_in(cycles, cycle, at);
        if (inside && falling)
            return at;
        decode(cycles, at, &instruction);
        if (!inside && jumps(&instruction) &&
            is_in(cycles, cycle, (guest_addr)instruction.immediate))
            return (guest_addr)instruction.immediate;
        falling = !inside && (instruction.kind == KIND_NOP ? falling : falls_through(&instruction));
    }
    return span.start;
}

/* An edge after a call is the weaker evidence of a way in, since the call may never return. */
static void note_edges(const GPtrArray *spots, const struct cycle *parent, bool after_calls)
{
    for (guint i = 0; i < spots->len; i++) {
        const struct spot *spot = spots->pdata[i];
        for (size_t way = 0; way < G_N_ELEMENTS(spot->next); way++) {
            const struct spot *next = spot->next[way];
            if (!next || next->cycle == spot->cycle ||
                (spot->instruction.kind == KIND_CALL) != after_calls)
                continue;
            if (next->cycle && next->cycle->head == 0)
                next->cycle->head = next->instruction.address;
            if (spot->cycle != parent && !cycle_exits_at(spot->cycle, next->instruction.address))
                g_array_append_val(spot->cycle->exits, next->instruction.address);
        }
    }
}

static void decompose(struct cycles *cycles, const GPtrArray *spots, struct cycle *parent)
{
    g_autoptr(GPtrArray) stack = g_ptr_array_new();
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    struct search search = {parent, stack, found, 0};
    for (guint i = 0; i < spots->len; i++)
        ((struct spot *)spots->pdata[i])->number = 0;
    for (guint i = 0; i < spots->len; i++)
        if (((struct spot *)spots->pdata[i])->number == 0)
            connect(&search, spots->pdata[i]);
    note_edges(spots, parent, false);
    note_edges(spots, parent, true);
    for (guint i = 0; i < found->len; i++) {
        struct cycle *cycle = found->pdata[i];
        g_ptr_array_add(cycles->all, cycle);
        if (cycle->head == 0)
            cycle->head = sweep_for_head(cycles, cycle);
        if (cycle->depth < DEEPEST)
            decompose(cycles, cycle->body, cycle);
    }
}

/* What has been read leads only to what has been read, so new cycles lie wholly in new code. */
const struct spot *cycles_spot(struct cycles *cycles, guest_addr address)
{
    const struct spot *known = find(cycles, address);
    if (known)
        return known;
    g_autoptr(GPtrArray) fresh = g_ptr_array_new();
    reach(cycles, address, fresh);
    for (guint i = 0; i < fresh->len; i++) {
        struct spot *spot = fresh->pdata[i];
        if (falls_through(&spot->instruction))
            spot->next[0] = reach(cycles, instruction_end(&spot->instruction), fresh);
        if (jumps(&spot->instruction))
            spot->next[1] = reach(cycles, (guest_addr)spot->instruction.immediate, fresh);
    }
    decompose(cycles, fresh, NULL);
    return fresh->pdata[0];
}

static bool is_needed(const struct cycle *cycle, const struct spot *spot, uint64_t bit,
                      GHashTable *seen)
{
    const uint64_t results = BIT(RAX) | BIT(GPR_COUNT);
    if (!spot || !cycle_holds(cycle, spot->cycle) || !g_hash_table_add(seen, (gpointer)spot))
        return false;
    if (registers_in(spot->instruction.use.read) & bit)
        return true;
    if ((registers_in(spot->instruction.use.written) & bit) ||
        (spot->instruction.kind == KIND_CALL && (bit & results)))
        return false;
    return is_needed(cycle, spot->next[0], bit, seen) || is_needed(cycle, spot->next[1], bit, seen);
}

/* A search for a way back to the head that avoids one address, and all writes of some registers. */
struct detour {
    const struct cycle *cycle;
    guest_addr address;
    uint64_t registers;
    GHashTable *seen;
};

static bool comes_round(const struct detour *detour, const struct spot *from)
{
    for (size_t way = 0; way < G_N_ELEMENTS(from->next); way++) {
        const struct spot *spot = from->next[way];
        if (!spot || !cycle_holds(detour->cycle, spot->cycle))
            continue;
        const struct instruction *instruction = &spot->instruction;
        if (instruction->address == detour->cycle->head ||
            (instruction->address != detour->address &&
             !(registers_in(instruction->use.written) & detour->registers) &&
             g_hash_table_add(detour->seen, (gpointer)spot) && comes_round(detour, spot)))
            return true;
    }
    return false;
}

bool cycle_always_passes(const struct cycle *cycle, guest_addr address)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    return address == cycle->head ||
           !comes_round(&(struct detour){cycle, address, 0, seen}, cycle_head_spot(cycle));
}

bool cycle_hands_on(const struct cycle *cycle, const struct spot *writer, unsigned number)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    return (registers_in(writer->instruction.use.written) & BIT(number)) &&
           comes_round(&(struct detour){cycle, 0, BIT(number), seen}, writer);
}

bool cycle_needs_register(const struct cycle *cycle, unsigned number)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    return is_needed(cycle, cycle_head_spot(cycle), BIT(number), seen);
}
