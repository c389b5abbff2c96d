#include "vm/analysis/nests/merging.h"

#include <Zydis/Mnemonic.h>

static bool has_rival(const struct nest *nest, const struct dependence *reduction)
{
    for (EACH_ITEM(const struct dependence, other, nest->dependences))
        if (reduction->is_scalar && other->is_scalar && other->address == reduction->address &&
            other->role != ROLE_NONE && other->operation != reduction->operation)
            return true;
    return false;
}

/* The rest of its register would not follow the merged part. */
static bool changes_width(const struct instruction *instruction, unsigned bytes)
{
    switch (instruction->mnemonic) {
    case ZYDIS_MNEMONIC_MOVZX:
    case ZYDIS_MNEMONIC_MOVSX:
    case ZYDIS_MNEMONIC_MOVSXD:
    case ZYDIS_MNEMONIC_CDQE:
        return true;
    default:
        return instruction->mnemonic == ZYDIS_MNEMONIC_MOV && instruction->width < bytes;
    }
}

/* What may run from `spot` on, within an iteration of `cycle`, which is NULL outside any loop. */
static void add_onward(const struct spot *spot, const struct cycle *cycle, GHashTable *spots)
{
    for (; spot &&
           (!cycle ||
            (cycle_holds(cycle, spot->cycle) && spot->instruction.address != cycle->head)) &&
           g_hash_table_add(spots, (gpointer)spot);
         spot = spot->next[0])
        add_onward(spot->next[1], cycle, spots);
}

static bool has_result(const struct instruction *instruction)
{
    return instruction->writes_memory || registers_in(instruction->use.written) != 0;
}

/* As in `if (x > best) { best = x; index = i; }`. `feeders` are the addresses of the instructions
 * that serve the reduction itself. */
static bool guards_other_work(const struct spot *branch, GHashTable *feeders)
{
    g_autoptr(GHashTable) straight = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
    GHashTable *const ways[] = {straight, taken};
    for (size_t way = 0; way < G_N_ELEMENTS(ways); way++)
        add_onward(branch->next[way], branch->cycle, ways[way]);
    for (size_t way = 0; way < G_N_ELEMENTS(ways); way++) {
        GHashTableIter iterator;
        gpointer key = NULL;
        for (g_hash_table_iter_init(&iterator, ways[way]);
             g_hash_table_iter_next(&iterator, &key, NULL);) {
            const struct instruction *instruction = &((const struct spot *)key)->instruction;
            if (!g_hash_table_contains(ways[1 - way], key) && has_result(instruction) &&
                !g_hash_table_contains(feeders, GSIZE_TO_POINTER(instruction->address)))
                return true;
        }
    }
    return false;
}

/* The addresses of the instructions that the variable feeds, or is fed by. */
static GHashTable *addresses_reached(const struct nest *nest, const struct dependence *reduction,
                                     enum direction direction)
{
    g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL);
    GHashTable *addresses = g_hash_table_new(NULL, NULL);
    for (EACH_ITEM(const struct dependence, other, nest->dependences))
        if (other->address == reduction->address)
            sites_reach_more(nest, direction == FORWARD ? other->later : other->earlier, direction,
                             reached);
    for (guint i = 0; i < nest->region->sites->len; i++) {
        const struct site *site = nest->region->sites->pdata[i];
        if (g_hash_table_contains(reached, site))
            g_hash_table_add(addresses, GSIZE_TO_POINTER(site->instruction.address));
    }
    return addresses;
}

/* Goes by the code, since the path that does it may never have been seen. */
static bool may_reset(const struct cycle *cycle, const struct dependence *reduction,
                      GHashTable *fed)
{
    for (guint i = 0; reduction->is_scalar && i < cycle->body->len; i++) {
        const struct spot *spot = cycle->body->pdata[i];
        const struct instruction *instruction = &spot->instruction;
        const bool writes =
            reduction->place == IN_MEMORY
                ? instruction->writes_memory &&
                      same_operand(instruction->memory, reduction->earlier->instruction.memory)
                : cycle_hands_on(cycle, spot, reduction->place);
        if (writes && instruction->operation != reduction->operation &&
            !g_hash_table_contains(fed, GSIZE_TO_POINTER(instruction->address)))
            return true;
    }
    return false;
}

bool reduction_can_merge(const struct nest *nest, struct cycles *cycles,
                         const struct dependence *reduction)
{
    const enum operation operation = reduction->operation;
    if (operation == OPERATION_NONE || operation == OPERATION_MULTIPLY ||
        operation == OPERATION_FLOAT_MULTIPLY || has_rival(nest, reduction))
        return false;
    g_autoptr(GHashTable) fed = addresses_reached(nest, reduction, FORWARD);
    g_autoptr(GHashTable) feeders = addresses_reached(nest, reduction, BACKWARD);
    for (guint i = 0; i < nest->region->sites->len; i++) {
        const struct instruction *instruction =
            &((const struct site *)nest->region->sites->pdata[i])->instruction;
        if (g_hash_table_contains(fed, GSIZE_TO_POINTER(instruction->address)) &&
            (instruction->kind == KIND_BRANCH
                 ? guards_other_work(cycles_spot(cycles, instruction->address), feeders)
                 : reduction->place < GPR_COUNT && changes_width(instruction, reduction->bytes)))
            return false;
    }
    /* An extreme is replaced by values that it does not feed. */
    return operation_is_extreme(operation) || operation >= OPERATION_FLOAT_MIN ||
           !may_reset(nest->region->cycle, reduction, fed);
}
