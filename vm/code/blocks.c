#include "vm/code/blocks.h"

#include <string.h>

enum {
    RECENT_BLOCKS = 4096,
    FLAG_LOOKAHEAD_BLOCKS = 3,
    LONGEST_LOOKAHEAD = (FLAG_LOOKAHEAD_BLOCKS + 1) * MAX_BLOCK_INSTRUCTIONS + 1
};

struct code {
    struct code_source source;
    struct mode mode;
    GHashTable *blocks;     /* start -> block */
    GHashTable *pages;      /* page -> GArray of the starts of blocks that touch it */
    GHashTable *boundaries; /* a set of addresses */
    struct block *recent[RECENT_BLOCKS];
};

struct code *code_create(struct code_source source)
{
    struct code *code = g_new0(struct code, 1);
    code->source = source;
    code->mode = LINUX_MODE;
    code->blocks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    code->pages = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    code->boundaries = g_hash_table_new(NULL, NULL);
    return code;
}

void code_destroy(struct code *code)
{
    g_hash_table_unref(code->blocks);
    g_hash_table_unref(code->pages);
    g_hash_table_unref(code->boundaries);
    g_free(code);
}

void code_set_mode(struct code *code, struct mode mode)
{
    code->mode = mode;
}

static void note_page(struct code *code, guest_addr page, guest_addr block_start)
{
    GArray *starts = g_hash_table_lookup(code->pages, GSIZE_TO_POINTER(page));
    if (!starts) {
        starts = g_array_new(false, false, sizeof(guest_addr));
        g_hash_table_insert(code->pages, GSIZE_TO_POINTER(page), starts);
    }
    g_array_append_val(starts, block_start);
}

/* Follows a block's bytes, and fetches a page only when an instruction reaches into it. */
struct fetcher {
    struct code *code;
    guest_addr block_start;
    guest_addr page;
    const uint8_t *bytes;
};

static void turn_to(struct fetcher *fetcher, guest_addr page)
{
    fetcher->page = page;
    fetcher->bytes = fetcher->code->source.fetch(fetcher->code->source.context, page);
    note_page(fetcher->code, page, fetcher->block_start);
}

static void decode_at(struct fetcher *fetcher, guest_addr address, struct instruction *instruction)
{
    if (page_floor(address) != fetcher->page)
        turn_to(fetcher, page_floor(address));
    size_t available = fetcher->bytes ? bytes_in_page(address, MAX_INSTRUCTION_BYTES) : 0;
    const uint8_t *bytes = fetcher->bytes ? fetcher->bytes + address % PAGE_BYTES : NULL;
    instruction_decode(instruction, fetcher->code->mode, address, bytes, available);
    if (!bytes || instruction->kind != KIND_FAULT || available == MAX_INSTRUCTION_BYTES)
        return;

    uint8_t joined[MAX_INSTRUCTION_BYTES];
    memcpy(joined, bytes, available);
    turn_to(fetcher, fetcher->page + PAGE_BYTES);
    if (fetcher->bytes) {
        memcpy(joined + available, fetcher->bytes, sizeof joined - available);
        instruction_decode(instruction, fetcher->code->mode, address, joined, sizeof joined);
    }
}

/* An engine that leaves an instruction to the stepper leaves it the rest of the block too. */
static bool is_last(const struct instruction *instruction)
{
    return instruction_ends_block(instruction) || instruction->kind == KIND_IRREGULAR ||
           instruction->kind == KIND_EMULATED;
}

static struct block *decode_block(struct code *code, guest_addr start)
{
    struct instruction instructions[MAX_BLOCK_INSTRUCTIONS];
    struct fetcher fetcher = {.code = code, .block_start = start};
    guest_addr end = start;
    uint32_t count = 0;

    turn_to(&fetcher, page_floor(start));
    do {
        decode_at(&fetcher, end, &instructions[count]);
        if (count > 0 && instructions[count].kind >= KIND_SYSTEM)
            break;
        end = instruction_end(&instructions[count++]);
    } while (count < MAX_BLOCK_INSTRUCTIONS && !is_last(&instructions[count - 1]) &&
             !g_hash_table_contains(code->boundaries, GSIZE_TO_POINTER(end)));

    instructions_find_extremes(instructions, count);
    struct block *block = g_malloc(sizeof *block + count * sizeof *instructions);
    block->range = (struct range){start, end};
    block->count = count;
    memcpy(block->instructions, instructions, count * sizeof *instructions);

    const struct instruction *last = block_last(block);
    if (code->source.found_branch && instruction_is_direct_branch(last) &&
        (last->kind == KIND_CALL || (guest_addr)last->immediate <= last->address))
        code->source.found_branch(code->source.context, last);
    return block;
}

struct block *code_block(struct code *code, guest_addr address)
{
    struct block **recent = &code->recent[address % RECENT_BLOCKS];
    if (*recent && (*recent)->range.start == address)
        return *recent;
    struct block *block = g_hash_table_lookup(code->blocks, GSIZE_TO_POINTER(address));
    if (!block) {
        block = decode_block(code, address);
        g_hash_table_insert(code->blocks, GSIZE_TO_POINTER(address), block);
    }
    *recent = block;
    return block;
}

GArray *code_pages_in(const struct code *code, struct range range)
{
    GArray *pages = g_array_new(false, false, sizeof(guest_addr));
    if ((range.end - range.start) >> PAGE_BITS < g_hash_table_size(code->pages)) {
        for (guest_addr page = range.start; page < range.end; page += PAGE_BYTES)
            if (g_hash_table_contains(code->pages, GSIZE_TO_POINTER(page)))
                g_array_append_val(pages, page);
        return pages;
    }
    GHashTableIter iterator;
    gpointer key = NULL;
    for (g_hash_table_iter_init(&iterator, code->pages);
         g_hash_table_iter_next(&iterator, &key, NULL);) {
        guest_addr page = GPOINTER_TO_SIZE(key);
        if (range_holds(range, page))
            g_array_append_val(pages, page);
    }
    return pages;
}

static void forget_block(struct code *code, guest_addr start)
{
    code->recent[start % RECENT_BLOCKS] = NULL;
    g_hash_table_remove(code->blocks, GSIZE_TO_POINTER(start));
}

void code_forget_page(struct code *code, guest_addr page)
{
    GArray *starts = g_hash_table_lookup(code->pages, GSIZE_TO_POINTER(page));
    for (guint i = 0; starts && i < starts->len; i++)
        forget_block(code, g_array_index(starts, guest_addr, i));
    g_hash_table_remove(code->pages, GSIZE_TO_POINTER(page));
}

void code_add_boundary(struct code *code, guest_addr address)
{
    GArray *starts = g_hash_table_lookup(code->pages, GSIZE_TO_POINTER(page_floor(address)));
    if (!g_hash_table_add(code->boundaries, GSIZE_TO_POINTER(address)))
        return;
    for (guint i = 0; starts && i < starts->len; i++) {
        guest_addr start = g_array_index(starts, guest_addr, i);
        const struct block *block = g_hash_table_lookup(code->blocks, GSIZE_TO_POINTER(start));
        if (block && start < address && address < block->range.end)
            forget_block(code, start);
    }
}

static bool overwritten(struct code *code, const struct block *block, uint32_t index,
                        uint64_t flags, int depth, bool hopeful)
{
    for (; index < block->count; index++) {
        const struct instruction *instruction = &block->instructions[index];
        if ((instruction->use.read.other & flags) || instruction->kind >= KIND_SYSTEM)
            return false;
        flags &= ~instruction->use.written.other;
        if (flags == 0)
            return true;
    }
    const struct instruction *last = block_last(block);
    bool direct = instruction_is_direct_branch(last);
    if (instruction_ends_block(last) && !direct)
        return hopeful;
    if (depth == 0)
        return false;
    if (direct && !overwritten(code, code_block(code, (guest_addr)last->immediate), 0, flags,
                               depth - 1, hopeful))
        return false;
    return last->kind == KIND_JUMP || last->kind == KIND_CALL ||
           overwritten(code, code_block(code, block->range.end), 0, flags, depth - 1, hopeful);
}

bool code_flags_dead(struct code *code, const struct block *block, uint32_t index,
                     enum lookahead lookahead)
{
    return overwritten(code, block, index, LANE_FLAGS,
                       lookahead == WITHIN_BLOCK ? 0 : FLAG_LOOKAHEAD_BLOCKS, lookahead == HOPEFUL);
}

/* Those of `flags` that every path from `address` overwrites unread. Only real branches count
 * against `depth`, so the answer does not depend on where blocks were split. */
static uint64_t dead_flags(struct code *code, guest_addr address, uint64_t flags, int depth)
{
    uint64_t dead = 0;
    for (uint32_t seen = 0; flags != 0 && seen < LONGEST_LOOKAHEAD;) {
        const struct block *block = code_block(code, address);
        for (uint32_t i = 0; i < block->count && seen++ < LONGEST_LOOKAHEAD; i++) {
            const struct instruction *instruction = &block->instructions[i];
            flags &= instruction->kind >= KIND_SYSTEM ? 0 : ~instruction->use.read.other;
            dead |= flags & instruction->use.written.other;
            flags &= ~dead;
        }
        const struct instruction *last = block_last(block);
        address = block->range.end;
        if (!instruction_ends_block(last))
            continue;
        if (depth == 0 || !instruction_is_direct_branch(last) || seen >= LONGEST_LOOKAHEAD)
            break;
        flags = dead_flags(code, (guest_addr)last->immediate, flags, depth - 1);
        return dead | (last->kind == KIND_JUMP || last->kind == KIND_CALL
                           ? flags
                           : dead_flags(code, address, flags, depth - 1));
    }
    return dead;
}

uint64_t code_dead_flags(struct code *code, guest_addr address)
{
    return dead_flags(code, address, LANE_FLAGS, FLAG_LOOKAHEAD_BLOCKS);
}
