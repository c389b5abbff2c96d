#include "vm/code/flow.h"

#include <Zydis/Mnemonic.h>

static const struct tags untagged = {NO_TAG, NO_TAG};

/* The lanes of a register that make up its two cells. */
enum {
    GPR_LOW = 0x7,
    GPR_HIGH = 0x8,
    VECTOR_LOW = 0x1,
    VECTOR_HIGH = 0x2,
    VECTOR_UPPER = 0x4,
    VECTOR_YMM = 0x8
};

static const uint8_t lanes_of_cells[TAGGED_CELLS] = {VECTOR_LOW,   VECTOR_HIGH, VECTOR_UPPER,
                                                     VECTOR_UPPER, VECTOR_YMM,  VECTOR_YMM,
                                                     VECTOR_YMM,   VECTOR_YMM};

uint32_t tag_sources(uint8_t tag)
{
    if (tag == NO_TAG)
        return 0;
    return tag_is_wide(tag) ? 3U << (tag_source(tag) & ~1U) : 1U << tag_source(tag);
}

static uint32_t sources_of(struct tags tags)
{
    return tag_sources(tags.low) | tag_sources(tags.high);
}

uint32_t memory_tags_sources(struct memory_tags tags)
{
    uint32_t sources = 0;
    for (size_t word = 0; word < TAGGED_WORDS && any_tags(tags); word++)
        sources |= sources_of(tags.words[word]);
    return sources;
}

static bool are_halves(struct tags tags)
{
    return tags.low != NO_TAG && tag_source(tags.low) % 2 == 0 && tags.high == tags.low + 1;
}

bool tags_are_pair(struct tags tags)
{
    return are_halves(tags) && tag_is_wide(tags.low);
}

/* One instruction on its way through the flow. */
struct step {
    struct flow_state *state;
    const struct instruction *instruction;
    struct memory_tags loaded;
    struct memory_tags result;
    struct flow_effect effect;
};

static struct tags *register_tags(struct flow_state *state, struct operand operand, unsigned word)
{
    return operand.kind == OPERAND_GPR      ? &state->gpr[operand.number]
           : operand.kind == OPERAND_VECTOR ? &state->vector[word][operand.number]
                                            : NULL;
}

/* An operand's tags at the instruction's width. Half of a wide value escapes, except that the low
 * half of a sum is a sum, and that of a deferred value is its handle. */
static struct tags input_tags(struct step *step, struct operand operand, unsigned word)
{
    const struct tags *in_register = register_tags(step->state, operand, word);
    struct tags tags = in_register                      ? *in_register
                       : operand.kind == OPERAND_MEMORY ? step->loaded.words[word]
                                                        : untagged;
    if (step->instruction->width < 8) {
        tags.high = NO_TAG;
        if (tag_is_wide(tags.low) && tag_source(tags.low) % 2 == 0)
            tags.low = make_tag(tag_is_deferred(tags.low) ? RELATION_DEFERRED32 : RELATION_SUM32,
                                tag_source(tags.low));
    }
    if ((tag_is_wide(tags.low) || tag_is_wide(tags.high)) && !tags_are_pair(tags)) {
        step->effect.escaped |= sources_of(tags);
        return untagged;
    }
    return tags;
}

/* What `tags` become when a known amount is added. */
static bool as_sum(struct tags tags, unsigned width, struct tags *result)
{
    if (tags.low == NO_TAG)
        return false;
    enum relation relation = tag_relation(tags.low);
    unsigned source = tag_source(tags.low);
    if (width == 4) {
        *result = (struct tags){make_tag(RELATION_SUM32, source), NO_TAG};
        return relation == RELATION_EXACT || relation == RELATION_SUM32;
    }
    *result = (struct tags){make_tag(RELATION_SUM64, source), make_tag(RELATION_SUM64, source + 1)};
    return are_halves(tags) && (relation == RELATION_EXACT || relation == RELATION_SUM64);
}

static bool cell_as_sum(uint8_t *tag)
{
    struct tags result = {NO_TAG, NO_TAG};
    bool is_sum = *tag == NO_TAG || as_sum((struct tags){*tag, NO_TAG}, CELL_BYTES, &result);
    *tag = result.low;
    return is_sum;
}

static bool as_xor(uint8_t *tag)
{
    if (*tag == NO_TAG)
        return true;
    enum relation relation = tag_relation(*tag);
    *tag = make_tag(RELATION_XOR, tag_source(*tag));
    return relation == RELATION_EXACT || relation == RELATION_XOR;
}

static bool same_tags(struct tags a, struct tags b)
{
    return a.low == b.low && a.high == b.high;
}

static bool fold(const struct instruction *instruction, struct tags left, struct tags right,
                 struct tags *result)
{
    if ((tags_present(left) && tags_present(right)) ||
        instruction->operation >= OPERATION_FLOAT_ADD)
        return false;
    bool scaled = instruction->kind == KIND_LEA && instruction->memory.scale != 0;
    struct tags input = tags_present(left) ? left : right;
    if (instruction->halves_apart) {
        *result = input;
        return (instruction->operation == OPERATION_ADD || tags_present(left)) &&
               cell_as_sum(&result->low) && cell_as_sum(&result->high);
    }
    switch (instruction->operation) {
    case OPERATION_ADD:
        return !(scaled && tags_present(right)) && as_sum(input, instruction->width, result);
    case OPERATION_SUBTRACT:
        return as_sum(left, instruction->width, result);
    case OPERATION_XOR:
        *result = input;
        return as_xor(&result->low) && as_xor(&result->high);
    default:
        return false;
    }
}

static bool holds_handle(struct tags tags, unsigned width)
{
    return tag_is_deferred(tags.low) && tag_is_wide(tags.low) == (width == 8);
}

static bool defer(const struct instruction *instruction, struct tags left, struct tags right,
                  struct tags *result, struct flow_effect *effect)
{
    int64_t displacement = instruction->kind == KIND_LEA ? instruction->memory.displacement : 0;
    if ((tags_present(left) && !holds_handle(left, instruction->width)) ||
        (tags_present(right) && !holds_handle(right, instruction->width)) ||
        instruction->uses_carry || displacement != (int16_t)displacement)
        return false;
    /* The whole instruction is replaced, so it may do nothing but what is logged. */
    if (instruction->packed && instruction->operation < OPERATION_FLOAT_ADD)
        return false;
    /* A VEX scalar takes the rest of its result from the left operand. */
    if (instruction->vex && instruction->vectors && instruction->width == 4 &&
        instruction->left.number != instruction->target.number)
        return false;
    *result = tags_present(left) ? left : right;
    effect->deferred = DEFER_ARITHMETIC;
    effect->form = !tags_present(left) ? STEP_SWAPPED : tags_present(right) ? STEP_BOTH : 0;
    return true;
}

static bool choose(const struct instruction *instruction, struct tags left, struct tags right,
                   struct tags *result)
{
    struct tags other;
    *result = left;
    return same_tags(left, right) ||
           (as_sum(left, instruction->width, result) && as_sum(right, instruction->width, &other) &&
            same_tags(*result, other));
}

static bool compare(struct step *step, struct tags left, struct tags right)
{
    const struct instruction *instruction = step->instruction;
    struct tags tags = tags_present(left) ? left : right;
    step->result = (struct memory_tags){.words = {left, right}};
    if (instruction->finds_extreme)
        return true;
    if ((tags_present(left) && tags_present(right)) ||
        !as_sum(tags, instruction->width, &(struct tags){0}))
        return false;
    const bool is_sum = tag_relation(tags.low) != RELATION_EXACT;
    if (is_sum && instruction->vectors != 0)
        return false;
    step->effect.guarded = true;
    step->effect.compares_sum = is_sum;
    step->effect.source = (uint8_t)tag_source(tags.low);
    step->effect.form = tags_present(left) ? 0 : STEP_SWAPPED;
    return true;
}

/* Escapes the cells with a lane in `used`, and clears those with a lane in `used` or `written`. */
static uint32_t use_cell(uint8_t *tag, unsigned cell, unsigned used, unsigned written)
{
    bool partly_written = (written & cell) != 0 && (written & cell) != cell;
    uint32_t escaped = (used & cell) || partly_written ? tag_sources(*tag) : 0;
    if ((used | written) & cell)
        *tag = NO_TAG;
    return escaped;
}

static uint32_t use_registers(struct tags *registers, unsigned low, unsigned high, uint64_t used,
                              uint64_t written)
{
    uint32_t escaped = 0;
    FOR_EACH_BIT(number, lanes_registers(used | written)) {
        unsigned used_lanes = used >> 4 * number & 0xf;
        unsigned written_lanes = written >> 4 * number & 0xf;
        escaped |= use_cell(&registers[number].low, low, used_lanes, written_lanes);
        escaped |= use_cell(&registers[number].high, high, used_lanes, written_lanes);
    }
    return escaped;
}

/* Removes from `lanes` the cells that the passage takes care of. */
static void exempt(struct lanes *lanes, const struct instruction *instruction,
                   struct operand operand)
{
    bool wide = instruction->width >= 8;
    if (operand.kind == OPERAND_GPR)
        lanes->gpr &= ~((uint64_t)(GPR_LOW | GPR_HIGH) << 4 * operand.number);
    if (operand.kind == OPERAND_VECTOR)
        lanes->vector &= ~((uint64_t)(VECTOR_LOW | (wide ? VECTOR_HIGH : 0) |
                                      (instruction_words(instruction) > 1 ? VECTOR_UPPER : 0) |
                                      (instruction_words(instruction) > 2 ? VECTOR_YMM : 0))
                           << 4 * operand.number);
}

/* Registers that form an address are examined, even if they are operands too. */
static uint32_t use_address(struct flow_state *state, const struct instruction *instruction)
{
    uint64_t lanes = 0;
    if (instruction->kind == KIND_LEA)
        return 0;
    if (instruction->kind != KIND_PLAIN)
        lanes = (uint64_t)0xf << 4 * (instruction->kind == KIND_LEAVE ? RBP : RSP);
    if (instruction->memory.base != NO_GPR)
        lanes |= (uint64_t)0xf << 4 * instruction->memory.base;
    if (instruction->memory.index != NO_GPR)
        lanes |= (uint64_t)0xf << 4 * instruction->memory.index;
    return use_registers(state->gpr, GPR_LOW, GPR_HIGH, lanes, 0);
}

/* False if the instruction examines its inputs after all. */
static bool pass_word(struct step *step, unsigned word)
{
    const struct instruction *instruction = step->instruction;
    struct tags left = input_tags(step, instruction->left, word);
    struct tags right = input_tags(step, instruction->right, word);
    struct tags *result = &step->result.words[word];
    *result = right;
    if (instruction->passage == PASSAGE_MOVE || (!tags_present(left) && !tags_present(right)))
        return true;
    if (instruction->passage == PASSAGE_COMPARE)
        return compare(step, left, right);
    if (instruction->passage == PASSAGE_SELECT)
        return choose(instruction, left, right, result);
    return tag_is_deferred(left.low) || tag_is_deferred(right.low)
               ? defer(instruction, left, right, result, &step->effect)
               : fold(instruction, left, right, result);
}

static bool pass(struct step *step)
{
    struct flow_effect *effect = &step->effect;
    effect->escaped |= use_address(step->state, step->instruction);
    if (!pass_word(step, 0))
        return false;
    /* All words are logged, in the same form, or none is. */
    const struct flow_effect first = *effect;
    for (unsigned word = 1; word < instruction_words(step->instruction); word++) {
        effect->deferred = DEFER_NOTHING;
        if (!pass_word(step, word) || effect->deferred != first.deferred ||
            effect->form != first.form)
            return false;
    }
    return true;
}

/* A guard fixes the order of two integers: CF, ZF, and whether SF equals OF. */
static bool reads_only_order(const struct flow_state *state, const struct lane_use *use)
{
    return state->order_is_guarded &&
           (use->read.other & LANE_FLAGS & ~BIT(FLAG_ZF)) == (BIT(FLAG_SF) | BIT(FLAG_OF));
}

static void step_flags(struct step *step, bool passed)
{
    struct flow_state *state = step->state;
    const struct instruction *instruction = step->instruction;
    const struct lane_use *use = &instruction->use;
    bool excused = (passed && instruction->finds_extreme) || reads_only_order(state, use);
    if ((use->read.other & state->tagged_flags) && !excused) {
        step->effect.escaped |= state->flag_sources;
        state->tagged_flags = 0;
    }
    state->tagged_flags &= (uint16_t)~use->written.other;
    if (state->tagged_flags == 0)
        state->flag_sources = 0;

    uint32_t sources = memory_tags_sources(step->result);
    uint64_t changed = (use->written.other | use->maybe_written.other) & LANE_FLAGS;
    if (changed != 0)
        state->order_is_guarded = step->effect.guarded;
    if (step->effect.guarded)
        changed &= instruction->vectors != 0 ? 0 : ~(BIT(FLAG_CF) | BIT(FLAG_ZF));
    if (sources != 0 && changed != 0) {
        state->tagged_flags |= (uint16_t)changed;
        state->flag_sources |= sources;
    }
}

static void deliver(struct step *step)
{
    const struct instruction *instruction = step->instruction;
    for (unsigned word = 0; word < instruction_words(instruction); word++) {
        struct tags *target = register_tags(step->state, instruction->target, word);
        if (!target)
            step->effect.stored.words[word] = step->result.words[word];
        else if (instruction->width < 8 && instruction->target.kind == OPERAND_VECTOR)
            target->low = step->result.words[word].low;
        else
            *target = step->result.words[word];
    }
}

static struct tags address_tags(const struct flow_state *state, unsigned gpr)
{
    return gpr == NO_GPR ? untagged : state->gpr[gpr];
}

unsigned flow_store_cursor(const struct flow_state *state, const struct instruction *instruction)
{
    const struct memory_operand *place = &instruction->memory;
    const struct operand value = instruction->right;
    if (instruction->kind != KIND_PLAIN || instruction->passage != PASSAGE_MOVE ||
        instruction->target.kind != OPERAND_MEMORY || instruction->needs_alignment ||
        instruction->access_bytes > sizeof(uint64_t[TAGGED_WORDS]) || place->short_address ||
        place->segment != SEGMENT_NONE ||
        (value.kind == OPERAND_GPR && tags_present(state->gpr[value.number])) ||
        (value.kind == OPERAND_VECTOR && any_tags(flow_vector_tags(state, value.number))))
        return NO_GPR;
    const bool in_base = tags_present(address_tags(state, place->base));
    const unsigned cursor = in_base ? place->base : place->index;
    const struct tags tags = address_tags(state, cursor);
    const bool is_whole = tag_is_wide(tags.low) ? tags_are_pair(tags) : tags.high == NO_TAG;
    return tag_is_deferred(tags.low) && is_whole &&
                   !(in_base && tags_present(address_tags(state, place->index)))
               ? cursor
               : NO_GPR;
}

struct operand flow_widened(const struct instruction *instruction)
{
    if (instruction->mnemonic == ZYDIS_MNEMONIC_CDQE)
        return (struct operand){OPERAND_GPR, RAX};
    return instruction->mnemonic == ZYDIS_MNEMONIC_MOVSXD && instruction->width == 8 &&
                   instruction->kind == KIND_PLAIN
               ? instruction->left
               : (struct operand){OPERAND_NONE, 0};
}

/* False, with nothing changed, unless the instruction widens a handle. */
static bool widen(struct step *step)
{
    const struct instruction *instruction = step->instruction;
    const struct operand input = flow_widened(instruction);
    const struct tags tags = input.kind == OPERAND_GPR      ? step->state->gpr[input.number]
                             : input.kind == OPERAND_MEMORY ? step->loaded.words[0]
                                                            : untagged;
    if (!holds_handle(tags, CELL_BYTES))
        return false;
    const unsigned source = tag_source(tags.low);
    step->effect.escaped = use_address(step->state, instruction);
    step->effect.deferred = DEFER_WIDENING;
    step->state
        ->gpr[instruction->mnemonic == ZYDIS_MNEMONIC_CDQE ? RAX : instruction->target.number] =
        (struct tags){make_tag(RELATION_DEFERRED64, source),
                      make_tag(RELATION_DEFERRED64, source + 1)};
    return true;
}

struct flow_effect flow_step(struct flow_state *state, const struct instruction *instruction,
                             struct memory_tags loaded)
{
    const struct lane_use *use = &instruction->use;
    struct step step = {.state = state, .instruction = instruction, .loaded = loaded};
    struct lanes used = {use->read.gpr | use->maybe_written.gpr,
                         use->read.vector | use->maybe_written.vector, 0};

    if (flow_store_cursor(state, instruction) != NO_GPR)
        return (struct flow_effect){.deferred = DEFER_STORE};
    if (widen(&step))
        return step.effect;
    if (instruction->vectors != 0 && flow_step_cells(state, instruction, loaded, &step.effect)) {
        step.effect.escaped |= use_address(state, instruction);
        return step.effect;
    }
    bool passed = instruction->passage != PASSAGE_NONE && pass(&step);
    if (passed) {
        exempt(&used, instruction, instruction->left);
        exempt(&used, instruction, instruction->right);
    } else {
        step.effect =
            (struct flow_effect){.escaped = step.effect.escaped | memory_tags_sources(loaded)};
        step.result = NO_MEMORY_TAGS;
    }
    step.effect.escaped |= use_registers(state->gpr, GPR_LOW, GPR_HIGH, used.gpr, use->written.gpr);
    for (size_t word = 0; word < TAGGED_WORDS && instruction->vectors != 0; word++)
        step.effect.escaped |=
            use_registers(state->vector[word], lanes_of_cells[2 * word],
                          lanes_of_cells[2 * word + 1], used.vector, use->written.vector);
    step_flags(&step, passed);
    if (passed && instruction->passage != PASSAGE_COMPARE)
        deliver(&step);
    return step.effect;
}

void flow_lose_flags(struct flow_state *state, const struct instruction *instruction)
{
    if (instruction_ends_block(instruction) && !instruction_is_direct_branch(instruction)) {
        state->tagged_flags = LANE_FLAGS;
        state->flag_sources |= LOST_FLAGS;
        state->order_is_guarded = false;
    }
}

bool flow_can_load(const struct instruction *instruction)
{
    return flow_widened(instruction).kind == OPERAND_MEMORY ||
           (instruction->passage != PASSAGE_NONE && (instruction->left.kind == OPERAND_MEMORY ||
                                                     instruction->right.kind == OPERAND_MEMORY));
}

bool flow_is_counter_update(const struct instruction *instruction)
{
    return instruction->passage == PASSAGE_COMPUTE && instruction->target.kind == OPERAND_MEMORY &&
           (instruction->operation == OPERATION_ADD ||
            instruction->operation == OPERATION_SUBTRACT);
}

struct replay_step flow_replay_step(const struct instruction *instruction, uint8_t form)
{
    bool lea = instruction->kind == KIND_LEA;
    return (struct replay_step){
        .operation = instruction->operation,
        .form = (uint8_t)(form | (instruction->width == 8 ? STEP_WIDE : 0) |
                          (instruction->halves_apart ? STEP_PAIR : 0) |
                          (lea ? instruction->memory.scale : 0)),
        .displacement = (int16_t)(lea ? instruction->memory.displacement : 0),
    };
}
