#include "vm/analysis/nests/features.h"

#include <Zydis/Mnemonic.h>
#include <string.h>

#include "vm/analysis/nests/trained_forest.inc"

_Static_assert(TRAINED_FORMAT == (int)FOREST_FORMAT, "run `make forest`");

enum { MOST_COUNTED_SPOTS = 2048, DEEPEST_CALL = 2 };

const char *const feature_names[FOREST_FEATURES] = {"depth",    "arithmetic", "logic",
                                                    "branches", "arrays",     "scalars"};

struct census {
    struct cycles *cycles;
    uint32_t *features;
    GHashTable *seen;
    GHashTable *operands;
    uint32_t written; /* registers, by the loop's own function */
};

static bool is_logic(const struct instruction *instruction)
{
    const unsigned operation = instruction->operation;
    return instruction->passage == PASSAGE_COMPARE || instruction->passage == PASSAGE_SELECT ||
           instruction->mnemonic == ZYDIS_MNEMONIC_TEST ||
           (operation >= OPERATION_XOR && operation <= OPERATION_ROTATE_RIGHT &&
            operation != OPERATION_MULTIPLY);
}

/* Operands with the same registers are taken for one array. */
static void count_operand(struct census *census, const struct memory_operand *memory)
{
    const bool is_scalar =
        memory->index == NO_GPR && (memory->base == NO_GPR || memory->base == RSP);
    const uint64_t key = is_scalar ? (uint64_t)memory->displacement << 1 | 1
                                   : (uint64_t)(memory->base << 8 | memory->index) << 1;
    census->features[is_scalar ? FEATURE_SCALARS : FEATURE_ARRAYS] +=
        (uint32_t)g_hash_table_add(census->operands, GSIZE_TO_POINTER(key));
}

static void count_callee(struct census *census, const struct spot *spot, unsigned depth,
                         unsigned calls);

/* `depth` is that of the loops around the spot. */
static void count_spot(struct census *census, const struct spot *spot, unsigned depth,
                       unsigned calls)
{
    const struct instruction *instruction = &spot->instruction;
    uint32_t *features = census->features;
    features[FEATURE_DEPTH] = MAX(features[FEATURE_DEPTH], depth);
    if (instruction->reads_memory || instruction->writes_memory)
        count_operand(census, &instruction->memory);
    if (instruction->kind == KIND_BRANCH)
        features[FEATURE_BRANCHES]++;
    else if (is_logic(instruction))
        features[FEATURE_LOGIC]++;
    else if (instruction->passage != PASSAGE_MOVE &&
             (instruction->kind == KIND_PLAIN || instruction->kind == KIND_LEA))
        features[FEATURE_ARITHMETIC]++;
    if (instruction->kind == KIND_CALL && instruction_is_direct_branch(instruction) &&
        calls < DEEPEST_CALL)
        count_callee(census, cycles_spot(census->cycles, (guest_addr)instruction->immediate), depth,
                     calls + 1);
}

static void count_callee(struct census *census, const struct spot *spot, unsigned depth,
                         unsigned calls)
{
    for (; spot && g_hash_table_size(census->seen) < MOST_COUNTED_SPOTS &&
           g_hash_table_add(census->seen, (gpointer)spot);
         spot = spot->next[0]) {
        count_spot(census, spot, depth + (spot->cycle ? spot->cycle->depth + 1 : 0), calls);
        count_callee(census, spot->next[1], depth, calls);
    }
}

void features_count(struct cycles *cycles, const struct cycle *cycle,
                    uint32_t features[FOREST_FEATURES])
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) operands = g_hash_table_new(NULL, NULL);
    struct census census = {cycles, features, seen, operands, 0};
    memset(features, 0, FOREST_FEATURES * sizeof *features);
    for (guint i = 0; i < cycle->body->len; i++) {
        const struct spot *spot = cycle->body->pdata[i];
        count_spot(&census, spot, spot->cycle->depth - cycle->depth + 1, 0);
        census.written |= registers_in(spot->instruction.use.written);
    }
    /* A register that goes from one iteration to the next is a scalar too. */
    FOR_EACH_BIT(number, census.written & ~BIT(RSP))
        features[FEATURE_SCALARS] += cycle_needs_register(cycle, (unsigned)number);
}

double features_ease(const uint32_t features[FOREST_FEATURES])
{
    return forest_vote(&trained_forest, features);
}
