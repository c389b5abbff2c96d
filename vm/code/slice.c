#include "vm/code/slice.h"

#include "vm/code/assembler.h"

#include <string.h>

enum {
    LARGEST_PERCENT = 40, /* of the loop's instructions */
    MAX_SEARCHES = 200,   /* for forks; each reads the whole trace */
    MAX_NODE_BYTES = 48,
    NOWHERE = -1,
};

/* The way from a member of the slice to the next member, as it was first seen. */
struct way {
    int64_t next; /* a node, or NOWHERE */
    size_t start; /* in the trace */
};

struct slicer {
    const struct dependences *dependences;
    const uint32_t *trace;
    bool *members; /* for each node. Node 0 is always passed through, and runs only if a member */
    struct way (*ways)[2]; /* for each node: not taken, taken */
    uint8_t **starts;      /* for each node: its code, once written */
    unsigned searches;
};

static struct node *node_at(const struct slicer *slicer, size_t index)
{
    return slicer->dependences->nodes->pdata[index];
}

static bool can_copy(const struct instruction *instruction)
{
    if (instruction->rip_relative && instruction->memory.displacement > INT32_MAX)
        return false;
    return instruction->kind < KIND_JUMP || instruction->kind == KIND_BRANCH;
}

/* Adds a node and all that feeds it. False if the slice becomes too costly, or cannot be written.
 */
static bool include(struct slicer *slicer, struct node *node)
{
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    for (g_ptr_array_add(pending, node); pending->len > 0;) {
        GHashTableIter iterator;
        gpointer input = NULL;
        node = g_ptr_array_steal_index_fast(pending, pending->len - 1);
        if (slicer->members[node->index])
            continue;
        if (!can_copy(&node->instruction))
            return false;
        slicer->members[node->index] = true;
        for (g_hash_table_iter_init(&iterator, node->inputs);
             g_hash_table_iter_next(&iterator, &input, NULL);)
            g_ptr_array_add(pending, input);
    }
    uint64_t cost = 0;
    for (size_t i = 0; i < slicer->dependences->nodes->len; i++)
        cost += slicer->members[i] ? node_at(slicer, i)->count : 0;
    return cost * 100 <= (uint64_t)slicer->dependences->trace->len * LARGEST_PERCENT;
}

static bool was_taken(const struct slicer *slicer, size_t position)
{
    const struct instruction *instruction = &node_at(slicer, slicer->trace[position])->instruction;
    return instruction->kind == KIND_BRANCH && slicer->members[slicer->trace[position]] &&
           node_at(slicer, slicer->trace[position + 1])->instruction.address !=
               instruction_end(instruction);
}

/* The last branch that two ways from one node have in common and leave differently, before they
 * reach different members. Detours that join again do not matter. */
static struct node *find_fork(const struct slicer *slicer, size_t first, size_t first_end,
                              size_t second, size_t second_end)
{
    g_autoptr(GHashTable) on_second = g_hash_table_new(NULL, NULL);
    for (size_t i = second; i < second_end; i++)
        g_hash_table_add(on_second, GUINT_TO_POINTER(slicer->trace[i]));
    while (--first_end > first &&
           !g_hash_table_contains(on_second, GUINT_TO_POINTER(slicer->trace[first_end])))
        continue;
    return node_at(slicer, slicer->trace[first_end]);
}

/* Fills in the ways. Returns a branch outside the slice that decides between two, or NULL. */
static struct node *find_ways(struct slicer *slicer)
{
    size_t from = 0;
    for (size_t i = 0; i < slicer->dependences->nodes->len; i++)
        slicer->ways[i][0].next = slicer->ways[i][1].next = NOWHERE;
    for (size_t to = 1; to < slicer->dependences->trace->len; to++) {
        if (slicer->trace[to] != 0 && !slicer->members[slicer->trace[to]])
            continue;
        struct way *way = &slicer->ways[slicer->trace[from]][was_taken(slicer, from)];
        if (way->next == NOWHERE)
            *way = (struct way){slicer->trace[to], from};
        if (way->next != slicer->trace[to]) {
            size_t end = way->start + 1;
            while (slicer->trace[end] != way->next)
                end++;
            return find_fork(slicer, way->start, end, from, to);
        }
        from = to;
    }
    return NULL;
}

/* Adds a node, and the branches that decide when the members run. */
static bool include_with_control(struct slicer *slicer, struct node *node)
{
    for (; node; node = find_ways(slicer))
        if (slicer->members[node->index] || slicer->searches++ == MAX_SEARCHES ||
            !include(slicer, node))
            return false;
    return true;
}

static void choose_members(struct slicer *slicer)
{
    size_t count = slicer->dependences->nodes->len;
    for (size_t i = 0; i < count && slicer->searches < MAX_SEARCHES; i++) {
        if (!node_at(slicer, i)->carried || slicer->members[i])
            continue;
        g_autofree bool *before = g_memdup2(slicer->members, count);
        if (!include_with_control(slicer, node_at(slicer, i)))
            memcpy(slicer->members, before, count);
    }
}

/* A byte counts only if every node that carries a value in it is a member. */
static bool list_lines(const struct slicer *slicer, struct slice *slice)
{
    g_autoptr(GArray) lines = sparse_create();
    for (int members = 1; members >= 0; members--) {
        for (size_t i = 0; i < slicer->dependences->nodes->len; i++) {
            GHashTableIter iterator;
            gpointer byte = NULL;
            if (!node_at(slicer, i)->carried || slicer->members[i] != members)
                continue;
            for (g_hash_table_iter_init(&iterator, node_at(slicer, i)->carried);
                 g_hash_table_iter_next(&iterator, &byte, NULL);) {
                if (members)
                    sparse_set(lines, GPOINTER_TO_SIZE(byte), 1, 0);
                else
                    sparse_clear(lines, GPOINTER_TO_SIZE(byte), 1);
                if (lines->len > MAX_SLICE_LINES)
                    return false;
            }
        }
    }
    for (slice->line_count = 0; slice->line_count < lines->len; slice->line_count++) {
        const struct line *line = &sparse_of(lines).lines[slice->line_count];
        slice->lines[slice->line_count] = (struct slice_line){line->address, line->mask};
    }
    return slice->line_count > 0;
}

static bool emit_member(struct assembler *assembler, const struct node *node)
{
    const struct instruction *instruction = &node->instruction;
    if (instruction->gprs & BIT(RSP))
        emit_constant(assembler, RSP, node->rsp);
    if (instruction->rip_relative)
        return emit_relocated(assembler, instruction, instruction->memory);
    if (instruction->kind != KIND_BRANCH)
        emit_bytes(assembler, instruction->bytes, instruction->length);
    return true;
}

struct pending_jump {
    uint8_t *end;
    int64_t node;
};

/* Lays each member out after one that leads to it. A way that was never seen leads to a fault. */
static bool emit_code(const struct slicer *slicer, struct slice *slice)
{
    uint8_t **starts = slicer->starts;
    g_autoptr(GArray) jumps = g_array_new(false, false, sizeof(struct pending_jump));
    struct assembler assembler = {slice->code};
    struct pending_jump jump = {NULL, 0};

    for (g_array_append_val(jumps, jump); jumps->len > 0;) {
        jump = g_array_index(jumps, struct pending_jump, jumps->len - 1);
        g_array_set_size(jumps, jumps->len - 1);
        bool written = jump.node != NOWHERE && starts[jump.node];
        if (jump.end)
            retarget_jump(jump.end, written ? starts[jump.node] : assembler.at);
        int64_t index = jump.node;
        for (; index != NOWHERE && !starts[index]; index = slicer->ways[index][0].next) {
            const struct node *node = node_at(slicer, (size_t)index);
            starts[index] = assembler.at;
            if (assembler.at + MAX_NODE_BYTES > slice->code + SLICE_CODE_BYTES ||
                (slicer->members[index] && !emit_member(&assembler, node)))
                return false;
            if (slicer->members[index] && node->instruction.kind == KIND_BRANCH) {
                jump = (struct pending_jump){
                    emit_jump(&assembler, instruction_condition(&node->instruction), NULL),
                    slicer->ways[index][1].next};
                g_array_append_val(jumps, jump);
            }
        }
        if (assembler.at + MAX_NODE_BYTES > slice->code + SLICE_CODE_BYTES)
            return false;
        if (index == NOWHERE)
            EMIT(&assembler, 0x0f, 0x0b); /* ud2 */
        else if (!written)
            emit_jump(&assembler, ALWAYS, starts[index]);
    }
    slice->code_size = (uint32_t)(assembler.at - slice->code);
    return true;
}

void slice_build(struct slice *slice, const struct dependences *dependences)
{
    size_t count = dependences->nodes->len;
    memset(slice, 0, sizeof *slice);
    if (count == 0)
        return;
    struct slicer slicer = {.dependences = dependences,
                            .trace = (const uint32_t *)(void *)dependences->trace->data,
                            .members = g_new0(bool, count),
                            .ways = g_malloc0_n(count, sizeof *slicer.ways),
                            .starts = g_new0(uint8_t *, count)};
    choose_members(&slicer);
    if (find_ways(&slicer) || !list_lines(&slicer, slice) || !emit_code(&slicer, slice))
        slice->code_size = slice->line_count = 0;
    g_free(slicer.members);
    g_free(slicer.ways);
    g_free(slicer.starts);
}

uint64_t slice_mask(const struct slice *slice, guest_addr address)
{
    for (size_t i = 0; i < slice->line_count; i++)
        if (address - slice->lines[i].address < LINE_BYTES)
            return slice->lines[i].mask;
    return 0;
}
