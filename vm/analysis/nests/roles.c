#include "vm/analysis/nests/roles.h"

#include "vm/analysis/nests/series.h"
#include "vm/analysis/nests/unrolling.h"

#include <Zydis/Mnemonic.h>
#include <string.h>

#define M(name) ZYDIS_MNEMONIC_##name

enum { LONGEST_COPY_CHAIN = 16, HOPS_TO_FORK = 3, CONVINCING_STEPS = 3 };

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

/* Of the value that its reader copies, and not of an address. */
static bool is_source(const struct nest *nest, const struct link *link)
{
    return link_is_inside(nest, link) &&
           !(address_places(&link->reader->instruction) & BIT(link->place));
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
            if (is_source(nest, link))
                source = link;
        }
        if (!source)
            break;
        site = source->writer;
        *iterations += link_carry(nest, source) != NULL;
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
        if (link_is_inside(nest, link) && !link_carry(nest, link) &&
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
        {{M(PMINUD), M(VPMINUD)}, {OPERATION_MIN_UNSIGNED, 4, false}},
        {{M(PMAXUD), M(VPMAXUD)}, {OPERATION_MAX_UNSIGNED, 4, false}},
        {{M(PMINSW), M(VPMINSW)}, {OPERATION_MIN, 2, false}},
        {{M(PMAXSW), M(VPMAXSW)}, {OPERATION_MAX, 2, false}},
        {{M(PMINUB), M(VPMINUB)}, {OPERATION_MIN_UNSIGNED, 1, false}},
        {{M(PMAXUB), M(VPMAXUB)}, {OPERATION_MAX_UNSIGNED, 1, false}},
        {{M(PADDW), M(VPADDW)}, {OPERATION_ADD, 2, false}},
        {{M(PADDB), M(VPADDB)}, {OPERATION_ADD, 1, false}},
        {{M(PMULLD), M(VPMULLD)}, {OPERATION_MULTIPLY, 4, false}},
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
    bool is_unsigned; /* the comparison is */
    bool blends;      /* the comparison makes a vector mask, with which bit operations select */
    bool selects;
    bool replaces; /* a selection may take a value that does not derive from it */
    bool decides;
    bool updates;
    bool other; /* anything that no reduction does */
};

/* All the readers of a scalar are judged together. */
static bool carries_same_scalar(const struct dependence *dependence, const struct carry *carry)
{
    return dependence->is_scalar && carry && carry->address == dependence->address;
}

static uint64_t derived_inputs(const struct uses *uses, const struct site *site)
{
    uint64_t places = site == uses->dependence->later ? BIT(uses->dependence->place) : 0;
    for (guint i = 0; i < site->inputs->len; i++) {
        const struct link *link = site->inputs->pdata[i];
        if (link_is_inside(uses->nest, link) &&
            (g_hash_table_contains(uses->reached, link->writer) ||
             carries_same_scalar(uses->dependence, link_carry(uses->nest, link))))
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

static bool makes_mask(const struct site *site)
{
    return g_str_has_prefix(instruction_legacy_name(&site->instruction), "pcmpgt");
}

static bool is_selection(const struct uses *uses, const struct instruction *instruction)
{
    static const char *const blending[] = {"pand",     "pandn",    "por", "pblendvb",
                                           "blendvps", "blendvpd", NULL};
    return instruction->passage == PASSAGE_SELECT ||
           (uses->blends && g_strv_contains(blending, instruction_legacy_name(instruction)));
}

/* Vectors can be compared only with signs, so unsigned ones have their top bits flipped first. */
static bool is_bias(const struct site *site, struct fold fold)
{
    bool bias = site->outputs->len > 0 &&
                (fold.operation == OPERATION_ADD || fold.operation == OPERATION_XOR);
    for (guint i = 0; bias && i < site->outputs->len; i++) {
        const struct link *link = site->outputs->pdata[i];
        bias = link->reader->region != site->region || makes_mask(link->reader);
    }
    return bias;
}

static void note_choice(struct uses *uses, const struct instruction *instruction, uint64_t places)
{
    const uint64_t options = place_bit(instruction->left) | place_bit(instruction->right);
    uses->selects = true;
    if (places & BIT(IN_FLAGS)) {
        uses->decides = true;
        uses->is_unsigned = instruction->use.read.other & BIT(FLAG_CF);
    } else if (instruction->passage == PASSAGE_SELECT) {
        uses->replaces |= (places & options) != options;
    }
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
    if (instruction->passage == PASSAGE_COMPARE || instruction->mnemonic == M(CMP) ||
        makes_mask(site)) {
        uses->comparison = instruction->finds_extreme ? uses->comparison : site;
    } else if (is_selection(uses, instruction) || instruction->kind == KIND_BRANCH) {
        note_choice(uses, instruction, places);
    } else if (uses->blends && is_bias(site, fold)) {
        uses->is_unsigned = true;
    } else if (!is_copy(instruction)) {
        uses->other |= !folds_once(instruction, fold, places) ||
                       (uses->fold.operation && uses->fold.operation != fold.operation);
        uses->fold = fold;
    }
}

static void note_uses(struct uses *uses)
{
    const GPtrArray *carries = uses->nest->region->carries;
    const GPtrArray *sites = uses->nest->region->sites;
    for (guint i = 0; i < carries->len; i++) {
        const struct carry *carry = carries->pdata[i];
        if (carries_same_scalar(uses->dependence, carry))
            sites_reach_more(uses->nest, carry->link->reader, FORWARD, uses->reached);
    }
    for (guint i = 0; i < sites->len && !uses->blends; i++)
        uses->blends =
            g_hash_table_contains(uses->reached, sites->pdata[i]) && makes_mask(sites->pdata[i]);
    for (guint i = 0; i < sites->len && !uses->other; i++)
        if (g_hash_table_contains(uses->reached, sites->pdata[i]))
            note_use(uses, sites->pdata[i]);
}

static bool was_compared(const struct uses *uses, const struct site *kept)
{
    const struct site *comparison = uses->comparison;
    if (is_selection(uses, &kept->instruction) ||
        (loads_element(uses->nest, kept) && loads_element(uses->nest, comparison)))
        return true;
    for (guint i = 0; i < comparison->inputs->len; i++) {
        const struct link *link = comparison->inputs->pdata[i];
        if (!link_is_inside(uses->nest, link))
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

/* As in `if (x > best) best = x`. In `best = x > best ? x : best` the way back to x forks. */
static bool keeps_compared_value(const struct uses *uses, const struct site *writer, int hops)
{
    if (was_compared(uses, origin_of(uses->nest, writer)))
        return true;
    for (guint i = 0; hops > 0 && is_copy(&writer->instruction) && i < writer->inputs->len; i++) {
        const struct link *link = writer->inputs->pdata[i];
        if (is_source(uses->nest, link) && keeps_compared_value(uses, link->writer, hops - 1))
            return true;
    }
    return false;
}

/* The x87 stack counts as one place, and has no one value. */
static const GArray *series_of(const struct nest *nest, const struct dependence *dependence)
{
    return dependence->is_scalar && dependence->place != IN_X87
               ? g_hash_table_lookup(nest->region->series, GSIZE_TO_POINTER(dependence->address))
               : NULL;
}

/* False unless the values move one way only. */
static bool find_extreme(const struct uses *uses, struct fold *fold, bool *stood_still)
{
    static const enum operation minima[] = {[AS_SIGNED] = OPERATION_MIN,
                                            [AS_UNSIGNED] = OPERATION_MIN_UNSIGNED,
                                            [AS_FLOAT] = OPERATION_FLOAT_MIN};
    const struct instruction *comparison = &uses->comparison->instruction;
    const unsigned bytes = uses->blends ? instruction_element_bytes(comparison) : comparison->width;
    const enum ordering ordering = comparison->vectors != 0 && !uses->blends ? AS_FLOAT
                                   : uses->is_unsigned                       ? AS_UNSIGNED
                                                                             : AS_SIGNED;
    const enum course course =
        series_course(series_of(uses->nest, uses->dependence), CLAMP(bytes, 1, 8), ordering);
    *fold = (struct fold){minima[ordering] + (course == COURSE_RISES), bytes, false};
    *stood_still = course == COURSE_STILL;
    return course != COURSE_BOTH;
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
    /* The width of other vector instructions says nothing of their operands. */
    if (origin->instruction.width == 4 &&
        (origin->instruction.vectors == 0 || origin->instruction.passage != PASSAGE_NONE))
        dependence->bytes = MIN(dependence->bytes, 4);
    const unsigned bytes = MIN(dependence->bytes, 8);
    const unsigned steps = series_even_steps(series, bytes, &dependence->stride);
    const bool adds = fold_of(&origin->instruction).operation == OPERATION_ADD;
    const bool too_short = uses->nest->visit->observed <= CONVINCING_STEPS;
    if (steps > 0 && dependence->stride == 0 && is_copy(&origin->instruction))
        return ROLE_NONE;
    if (!is_loaded && (steps >= CONVINCING_STEPS || (adds && (steps > 0 || too_short))) &&
        origin->instruction.operation < OPERATION_FLOAT_ADD)
        return ROLE_INDUCTION;
    dependence->learner = series_learner(series, bytes);
    return dependence->learner ? ROLE_PREDICTABLE : role_of_rotation(uses->nest, dependence);
}

/* An index looks like a sum if no path that uses it was taken. */
static bool only_counts(const struct uses *uses)
{
    const struct nest *nest = uses->nest;
    const struct dependence *dependence = uses->dependence;
    const struct site *adder = origin_of(nest, dependence->earlier);
    int64_t stride = 0;
    if (uses->fold.operation != OPERATION_ADD || uses->selects || adder->region != nest->region ||
        adder->instruction.vectors != 0 ||
        series_even_steps(series_of(nest, dependence), MIN(uses->fold.bytes, 8), &stride) <
            CONVINCING_STEPS ||
        !cycle_always_passes(nest->region->cycle, adder->instruction.address))
        return false;
    g_autoptr(GHashTable) feeding = sites_reached(nest, adder, BACKWARD);
    for (guint i = 0; i < nest->region->sites->len; i++) {
        const struct site *site = nest->region->sites->pdata[i];
        if (g_hash_table_contains(feeding, site) && !g_hash_table_contains(uses->reached, site) &&
            (!is_copy(&site->instruction) || loads_element(nest, site)))
            return false;
    }
    return true;
}

static enum role role_of(const struct nest *nest, struct dependence *dependence)
{
    /* The dynamic linker has bound a function at its first call. */
    if (dependence->later->instruction.kind == KIND_JUMP && dependence->earlier->count == 1)
        return ROLE_NONE;
    g_autoptr(GHashTable) reached = sites_reached(nest, dependence->later, FORWARD);
    struct uses uses = {.nest = nest, .dependence = dependence, .reached = reached};
    note_uses(&uses);
    const bool recurs = g_hash_table_contains(reached, dependence->earlier);
    const bool folds = uses.fold.operation != OPERATION_NONE;
    /* The flags of a minimum may also choose what goes with it, such as its index. */
    const bool is_extreme =
        operation_is_extreme(uses.fold.operation) || uses.fold.operation >= OPERATION_FLOAT_MIN;
    const bool steers = uses.decides && !is_extreme;
    const bool resets = uses.replaces && folds;

    if (!uses.other && !folds && !uses.comparison && !uses.selects && !uses.updates &&
        dependence->is_scalar)
        return ROLE_NONE;
    const bool reduces = uses.comparison && !is_extreme
                             ? !folds &&
                                   keeps_compared_value(&uses, dependence->earlier, HOPS_TO_FORK) &&
                                   find_extreme(&uses, &uses.fold, &dependence->stood_still)
                             : recurs && !steers && !resets && (folds || uses.selects);
    if (!uses.other && reduces && !only_counts(&uses)) {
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
    undo_unrolling(nest);
}
