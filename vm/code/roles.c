#include "vm/code/roles.h"

#include "learners/learner.h"

#include <Zydis/Mnemonic.h>
#include <string.h>

#define M(name) ZYDIS_MNEMONIC_##name

enum { LONGEST_COPY_CHAIN = 16, LEAST_HELD_OUT = 2, CONVINCING_STEPS = 3 };

static bool is_within(const struct nest *nest, const struct site *site)
{
    return site->region == nest->region || nest_child(nest, site);
}

static bool joins(const struct nest *nest, const struct link *link)
{
    return link->depth >= nest->region->depth && is_within(nest, link->writer) &&
           is_within(nest, link->reader);
}

GHashTable *sites_reached(const struct nest *nest, const struct site *start, bool forward)
{
    GHashTable *reached = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    g_hash_table_add(reached, (gpointer)start);
    g_ptr_array_add(pending, (gpointer)start);
    while (pending->len > 0) {
        const struct site *site = g_ptr_array_steal_index(pending, pending->len - 1);
        const GPtrArray *links = forward ? site->outputs : site->inputs;
        for (guint i = 0; i < links->len; i++) {
            const struct link *link = links->pdata[i];
            struct site *next = forward ? link->reader : link->writer;
            if (joins(nest, link) && g_hash_table_add(reached, next))
                g_ptr_array_add(pending, next);
        }
    }
    return reached;
}

static bool is_copy(const struct instruction *instruction)
{
    switch (instruction->mnemonic) {
    case M(MOV):
    case M(MOVZX):
    case M(MOVSX):
    case M(MOVSXD):
    case M(CDQE):
        return true;
    default:
        return instruction->passage == PASSAGE_MOVE;
    }
}

static uint64_t address_places(const struct instruction *instruction)
{
    const struct memory_operand *memory = &instruction->memory;
    return instruction->kind == KIND_LEA || instruction->access_bytes == 0
               ? 0
               : (BIT(memory->base) | BIT(memory->index)) & low_bits(GPR_COUNT);
}

static bool loads_element(const struct nest *nest, const struct site *site)
{
    return site->addresses[0] && !nest_access(nest, site, false)->is_fixed;
}

static bool is_carried(const struct nest *nest, const struct link *link)
{
    return link->carries[nest->region->depth] != NULL;
}

/* Where the value that a site copies was computed or loaded, and how many iterations earlier. */
static const struct site *trace_back(const struct nest *nest, const struct site *site,
                                     int64_t *iterations)
{
    for (int i = 0;
         i < LONGEST_COPY_CHAIN && is_copy(&site->instruction) && !loads_element(nest, site); i++) {
        const struct link *source = NULL;
        for (guint j = 0; j < site->inputs->len; j++) {
            const struct link *link = site->inputs->pdata[j];
            if (joins(nest, link) && !(address_places(&site->instruction) & BIT(link->place)))
                source = link;
        }
        if (!source)
            break;
        site = source->writer;
        *iterations += is_carried(nest, source);
    }
    return site;
}

static const struct site *origin_of(const struct nest *nest, const struct site *site)
{
    int64_t iterations = 0;
    return trace_back(nest, site, &iterations);
}

/* True if the site only copies its value on, for a later iteration. */
static bool only_hands_on(const struct nest *nest, const struct site *site, int hops)
{
    if (hops == 0 || !is_copy(&site->instruction) || site->addresses[0] || site->addresses[1])
        return false;
    for (guint i = 0; i < site->outputs->len; i++) {
        const struct link *link = site->outputs->pdata[i];
        if (joins(nest, link) && !is_carried(nest, link) &&
            !only_hands_on(nest, link->reader, hops - 1))
            return false;
    }
    return true;
}

/* Compilers keep a[i - 3] in three registers that hand their values on. */
static enum role role_of_rotation(const struct nest *nest, struct dependence *dependence)
{
    int64_t distance = 1;
    const struct site *origin = trace_back(nest, dependence->earlier, &distance);
    if (dependence->place == IN_MEMORY ||
        (is_copy(&origin->instruction) && !loads_element(nest, origin)))
        return ROLE_BINDING;
    if (only_hands_on(nest, dependence->later, LONGEST_COPY_CHAIN))
        return ROLE_NONE;
    dependence->earlier = origin;
    distance *= dependence->place >= GPR_COUNT ? nest->lanes : 1;
    dependence->distance[0] = (struct span){distance, distance};
    return ROLE_BINDING;
}

/* An operation whose order does not matter, with the width of its elements. */
struct fold {
    enum operation operation;
    unsigned bytes;
    bool subtracts;
};

static struct fold fold_of(const struct instruction *instruction)
{
    static const struct {
        ZydisMnemonic forms[2];
        struct fold fold;
    } others[] = {
        {{M(ADDPS), M(VADDPS)}, {OPERATION_FLOAT_ADD, 4, false}},
        {{M(MULPS), M(VMULPS)}, {OPERATION_FLOAT_MULTIPLY, 4, false}},
        {{M(MINPS), M(VMINPS)}, {OPERATION_FLOAT_MIN, 4, false}},
        {{M(MAXPS), M(VMAXPS)}, {OPERATION_FLOAT_MAX, 4, false}},
        {{M(MINPD), M(VMINPD)}, {OPERATION_FLOAT_MIN, 8, false}},
        {{M(MAXPD), M(VMAXPD)}, {OPERATION_FLOAT_MAX, 8, false}},
        {{M(PMINSD), M(VPMINSD)}, {OPERATION_MIN, 4, false}},
        {{M(PMAXSD), M(VPMAXSD)}, {OPERATION_MAX, 4, false}},
        {{M(POR), M(VPOR)}, {OPERATION_OR, 8, false}},
        {{M(PAND), M(VPAND)}, {OPERATION_AND, 8, false}},
        {{M(VFMADD231SD), M(VFMADD231PD)}, {OPERATION_FLOAT_ADD, 8, false}},
        {{M(VFMADD231SS), M(VFMADD231PS)}, {OPERATION_FLOAT_ADD, 4, false}},
        /* Those on bytes and 16-bit words have no passage. */
        {{M(ADD), M(INC)}, {OPERATION_ADD, 0, false}},
        {{M(OR), M(OR)}, {OPERATION_OR, 0, false}},
        {{M(AND), M(AND)}, {OPERATION_AND, 0, false}},
        {{M(XOR), M(XOR)}, {OPERATION_XOR, 0, false}},
    };
    const unsigned bytes = instruction->halves_apart ? 4 : instruction->width;
    const enum operation operation = instruction->operation;
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        if (others[i].forms[0] == instruction->mnemonic ||
            others[i].forms[1] == instruction->mnemonic)
            return (struct fold){others[i].fold.operation,
                                 others[i].fold.bytes ? others[i].fold.bytes : bytes, false};
    if (operation == OPERATION_SUBTRACT || operation == OPERATION_FLOAT_SUBTRACT)
        return (struct fold){operation == OPERATION_SUBTRACT ? OPERATION_ADD : OPERATION_FLOAT_ADD,
                             bytes, true};
    const bool ordered = operation == OPERATION_FLOAT_DIVIDE ||
                         (operation >= OPERATION_SHIFT_LEFT && operation <= OPERATION_ROTATE_RIGHT);
    return (struct fold){ordered ? OPERATION_NONE : operation, bytes, false};
}

static uint64_t place_bit(struct operand operand)
{
    switch (operand.kind) {
    case OPERAND_GPR:
        return BIT(operand.number);
    case OPERAND_VECTOR:
        return BIT(GPR_COUNT + operand.number);
    default:
        return operand.kind == OPERAND_MEMORY ? BIT(IN_MEMORY) : 0;
    }
}

/* What a loop does with one carried value, and with all that derives from it. */
struct uses {
    const struct nest *nest;
    const struct dependence *dependence;
    GHashTable *reached;
    struct fold fold;
    const struct site *comparison;
    bool selects;
    bool decides;
    bool updates;
    bool other; /* anything that no reduction does */
};

static uint64_t derived_inputs(const struct uses *uses, const struct site *site)
{
    uint64_t places = site == uses->dependence->later ? BIT(uses->dependence->place) : 0;
    for (guint i = 0; i < site->inputs->len; i++) {
        const struct link *link = site->inputs->pdata[i];
        if (joins(uses->nest, link) && g_hash_table_contains(uses->reached, link->writer))
            places |= BIT(link->place);
    }
    return places;
}

/* The value must go in once, as it is, and not be what is taken away. */
static bool folds_once(const struct instruction *instruction, struct fold fold, uint64_t places)
{
    const uint64_t right =
        instruction->passage == PASSAGE_COMPUTE ? place_bit(instruction->right) : 0;
    const bool distorts_right = fold.subtracts || right == place_bit(instruction->left) ||
                                (instruction->kind == KIND_LEA && instruction->memory.scale != 0);
    places &= instruction->finds_extreme ? ~BIT(IN_FLAGS) : UINT64_MAX;
    return fold.operation != OPERATION_NONE && __builtin_popcountll(places) <= 1 &&
           !(distorts_right && (places & right)) && !(places & BIT(IN_FLAGS));
}

static void note_use(struct uses *uses, const struct site *site)
{
    const struct instruction *instruction = &site->instruction;
    const uint64_t places = derived_inputs(uses, site);
    const struct fold fold = fold_of(instruction);
    const bool stores_element =
        site->addresses[1] && !nest_access(uses->nest, site, true)->is_fixed;
    uses->updates |= stores_element;
    uses->other |= (places & address_places(instruction)) ||
                   (stores_element && !g_hash_table_contains(uses->reached, site->updated));
    if (instruction->passage == PASSAGE_COMPARE || instruction->mnemonic == M(CMP)) {
        uses->comparison = instruction->finds_extreme ? uses->comparison : site;
    } else if (instruction->passage == PASSAGE_SELECT || instruction->kind == KIND_BRANCH) {
        uses->selects = true;
        uses->decides |= (places & BIT(IN_FLAGS)) != 0;
    } else if (!is_copy(instruction)) {
        uses->other |= !folds_once(instruction, fold, places) ||
                       (uses->fold.operation && uses->fold.operation != fold.operation);
        uses->fold = fold;
    }
}

/* As in `if (x > best) best = x`. */
static bool keeps_compared_value(const struct uses *uses)
{
    const struct site *comparison = uses->comparison;
    const struct site *kept = origin_of(uses->nest, uses->dependence->earlier);
    if (kept->instruction.passage == PASSAGE_SELECT ||
        (loads_element(uses->nest, kept) && loads_element(uses->nest, comparison)))
        return true;
    for (guint i = 0; i < comparison->inputs->len; i++) {
        const struct link *link = comparison->inputs->pdata[i];
        if (!joins(uses->nest, link))
            continue;
        const struct site *compared = origin_of(uses->nest, link->writer);
        const bool is_same =
            compared == kept ||
            (loads_element(uses->nest, kept) && loads_element(uses->nest, compared) &&
             same_operand(kept->instruction.memory, compared->instruction.memory));
        if (is_same && link->place != uses->dependence->place &&
            !g_hash_table_contains(uses->reached, link->writer))
            return true;
    }
    return false;
}

static const GArray *series_of(const struct nest *nest, const struct dependence *dependence)
{
    return dependence->is_scalar
               ? g_hash_table_lookup(nest->region->series, GSIZE_TO_POINTER(dependence->address))
               : NULL;
}

/* False unless the values move one way only. */
static bool find_extreme(const struct uses *uses, struct fold *fold, bool *stood_still)
{
    const struct instruction *comparison = &uses->comparison->instruction;
    const GArray *series = series_of(uses->nest, uses->dependence);
    const bool is_float = comparison->vectors != 0;
    const unsigned bits = 8U * comparison->width;
    bool rises = false;
    bool falls = false;
    for (guint i = 1; series && i < series->len; i++) {
        const struct sample *pair = &g_array_index(series, struct sample, i - 1);
        int64_t keys[2];
        for (size_t j = 0; j < 2; j++) {
            keys[j] = sign_extend(pair[j].value, bits);
            keys[j] ^= is_float && keys[j] < 0 ? INT64_MAX : 0;
        }
        rises |= pair[0].visit == pair[1].visit && keys[1] > keys[0];
        falls |= pair[0].visit == pair[1].visit && keys[1] < keys[0];
    }
    const enum operation least = is_float ? OPERATION_FLOAT_MIN : OPERATION_MIN;
    *fold = (struct fold){least + rises, comparison->width, false};
    *stood_still = !rises && !falls;
    return !(rises && falls);
}

/* The steps of a scalar between the iterations that were seen, in `bytes` bytes. */
static unsigned count_even_steps(const GArray *series, unsigned bytes, int64_t *stride)
{
    unsigned steps = 0;
    const struct visit *visit = NULL;
    int64_t step = 0;
    for (guint i = 1; series && i < series->len; i++) {
        const struct sample *pair = &g_array_index(series, struct sample, i - 1);
        const int64_t distance = pair[1].iteration - pair[0].iteration;
        const uint64_t change = pair[1].value - pair[0].value;
        if (pair[0].visit != pair[1].visit)
            continue;
        if (visit != pair[0].visit)
            step = sign_extend(change, 8 * bytes) / distance;
        else
            steps++;
        if (((uint64_t)step * (uint64_t)distance - change) & low_bits(UINT64_C(8) * bytes))
            return 0;
        steps += !visit;
        visit = pair[0].visit;
        *stride = step;
    }
    return steps;
}

static bool predicts_field(const struct learner *learner, const struct row *rows, size_t count,
                           unsigned field)
{
    const size_t taught = count - MAX(count / 4, LEAST_HELD_OUT);
    const struct examples examples = {rows, taught, taught - 1, field_for(0, field), 1, NULL, 0};
    g_autofree void *model = g_malloc0(learner->model_bytes);
    bool right = taught >= learner->least_examples && learner->fit(model, &examples);
    for (size_t i = taught; right && i < count; i++) {
        const struct question question = {&rows[i - 1], i - 1, 1, examples.field};
        right = (learner->predict(model, &question) & low_bits(examples.field.bits)) ==
                field_of(&rows[i], examples.field);
    }
    return right;
}

/* A learner that, taught the start of the longest slice, gets all the rest of it right. */
static const char *find_learner(const GArray *series, unsigned bytes)
{
    static const struct learner *const learners[] = {
        &stride_learner, &float_learner,   &polynomial_learner, &wrapping_learner,
        &affine_learner, &modular_learner, &binary_learner};
    const struct sample *best = NULL;
    size_t count = 0;
    for (guint i = 0, start = 0; series && i < series->len; i++) {
        const struct sample *sample = &g_array_index(series, struct sample, i);
        if (i > 0 &&
            (sample->visit != sample[-1].visit || sample->iteration != sample[-1].iteration + 1))
            start = i;
        if (i + 1 - start > count) {
            count = i + 1 - start;
            best = sample + 1 - count;
        }
    }
    if (count <= LEAST_HELD_OUT)
        return NULL;
    g_autofree struct row *rows = g_new0(struct row, count);
    for (size_t i = 0; i < count; i++)
        rows[i].words[0] = best[i].value & low_bits(UINT64_C(8) * bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(learners); i++)
        if (predicts_field(learners[i], rows, count, WHOLE) ||
            (predicts_field(learners[i], rows, count, LOW_HALF) &&
             predicts_field(&stride_learner, rows, count, HIGH_HALF)))
            return learners[i]->name;
    return NULL;
}

/* Where a compiler enters a loop near the end of its body, that end seems to begin the next
 * iteration. */
static bool only_finishes_iteration(const struct uses *uses)
{
    const struct site *writer = uses->dependence->earlier;
    const struct region *child = nest_child(uses->nest, writer);
    const GPtrArray *sites = uses->nest->region->sites;
    bool finishes = uses->dependence->place != IN_MEMORY && !uses->updates && !uses->decides &&
                    uses->fold.operation != OPERATION_NONE;
    for (guint i = 0; i < sites->len && finishes; i++) {
        const struct site *site = sites->pdata[i];
        finishes = !g_hash_table_contains(uses->reached, site) ||
                   (site->region == uses->nest->region &&
                    site->order < (child ? child->order : writer->order));
    }
    return finishes;
}

static enum role role_of_scalar(const struct uses *uses, struct dependence *dependence)
{
    const struct site *origin = origin_of(uses->nest, dependence->earlier);
    const GArray *series = series_of(uses->nest, dependence);
    const bool recurs = g_hash_table_contains(uses->reached, origin);
    const bool is_loaded = is_copy(&origin->instruction) && loads_element(uses->nest, origin);
    if (is_loaded && !recurs && nest_access(uses->nest, origin, false)->is_affine &&
        origin->count >= uses->nest->region->observed)
        return ROLE_NONE;
    if (only_finishes_iteration(uses))
        return ROLE_NONE;
    if (origin->instruction.width == 4)
        dependence->bytes = MIN(dependence->bytes, 4);
    const unsigned bytes = MIN(dependence->bytes, 8);
    const unsigned steps = count_even_steps(series, bytes, &dependence->stride);
    const bool adds = fold_of(&origin->instruction).operation == OPERATION_ADD;
    const bool too_short = uses->nest->visit->observed <= CONVINCING_STEPS;
    if (steps > 0 && dependence->stride == 0 && is_copy(&origin->instruction))
        return ROLE_NONE;
    if (!is_loaded && (steps >= CONVINCING_STEPS || (adds && (steps > 0 || too_short))) &&
        origin->instruction.operation < OPERATION_FLOAT_ADD)
        return ROLE_INDUCTION;
    dependence->learner = find_learner(series, bytes);
    return dependence->learner ? ROLE_PREDICTABLE : role_of_rotation(uses->nest, dependence);
}

static enum role role_of(const struct nest *nest, struct dependence *dependence)
{
    /* The dynamic linker has bound a function at its first call. */
    if (dependence->later->instruction.kind == KIND_JUMP && dependence->earlier->count == 1)
        return ROLE_NONE;
    g_autoptr(GHashTable) reached = sites_reached(nest, dependence->later, true);
    struct uses uses = {.nest = nest, .dependence = dependence, .reached = reached};
    for (guint i = 0; i < nest->region->sites->len && !uses.other; i++)
        if (g_hash_table_contains(reached, nest->region->sites->pdata[i]))
            note_use(&uses, nest->region->sites->pdata[i]);
    const bool recurs = g_hash_table_contains(reached, dependence->earlier);
    const bool folds = uses.fold.operation != OPERATION_NONE;
    /* The flags of a minimum may also choose what goes with it, such as its index. */
    const bool is_extreme =
        operation_is_extreme(uses.fold.operation) || uses.fold.operation >= OPERATION_FLOAT_MIN;
    const bool steers = uses.decides && !is_extreme;

    if (!uses.other && !folds && !uses.comparison && !uses.selects && !uses.updates &&
        dependence->is_scalar)
        return ROLE_NONE;
    const bool reduces = uses.comparison && !is_extreme
                             ? !folds && keeps_compared_value(&uses) &&
                                   find_extreme(&uses, &uses.fold, &dependence->stood_still)
                             : recurs && !steers && (folds || uses.selects);
    if (!uses.other && reduces) {
        dependence->operation = uses.fold.operation;
        dependence->bytes = uses.fold.bytes ? uses.fold.bytes : dependence->bytes;
        return ROLE_REDUCTION;
    }
    return dependence->is_scalar ? role_of_scalar(&uses, dependence) : ROLE_BINDING;
}

void roles_assign(struct nest *nest)
{
    for (EACH_ITEM(struct dependence, dependence, nest->dependences))
        if (dependence->kind == DEPENDENCE_FLOW)
            dependence->role = role_of(nest, dependence);
}
