#include "vm/code/counted_loop.h"

#include "vm/code/assembler.h"

#include <Zydis/Mnemonic.h>
#include <string.h>

enum { MAX_LOOP_INSTRUCTIONS = 1024, MAX_WALKS = 256 };

#define LARGEST_STEP (INT64_C(1) << 30)

struct reading {
    GPtrArray *code; /* the loop's instructions */
    struct counted_loop *loop;
    struct linear_state *before; /* each instruction */
    bool *is_reached, *is_joined;
    struct linear_state again; /* at the head, after an iteration */
    bool repeats;
};

static const struct instruction *instruction_at(const struct reading *reading, guint index)
{
    return reading->code->pdata[index];
}

static bool is_local_branch(const struct instruction *instruction)
{
    return (instruction->kind == KIND_BRANCH || instruction->kind == KIND_JUMP) &&
           instruction_is_direct_branch(instruction);
}

/* Takes the instructions up to the first branch back to the head. */
static bool collect(struct reading *reading, struct code *code, guest_addr head)
{
    for (guest_addr at = head; reading->code->len < MAX_LOOP_INSTRUCTIONS;) {
        struct block *block = code_block(code, at);
        const struct instruction *last = block_last(block);
        const guest_addr target = (guest_addr)last->immediate;
        for (uint32_t i = 0; i < block->count; i++) {
            if (block->instructions[i].kind == KIND_IRREGULAR ||
                block->instructions[i].kind == KIND_EMULATED)
                return false;
            g_ptr_array_add(reading->code, &block->instructions[i]);
        }
        at = block->range.end;
        reading->loop->range = (struct range){head, at};
        if (!instruction_ends_block(last))
            continue;
        if (!is_local_branch(last) || (target > head && target <= last->address))
            return false;
        if (target == head)
            return true;
    }
    return false;
}

static void flow_into(struct linear_state *target, bool *is_reached,
                      const struct linear_state *state)
{
    if (*is_reached)
        linear_join(target, state);
    else
        *target = *state;
    *is_reached = true;
}

/* False if a branch lands within an instruction. */
static bool follow_values(struct reading *reading)
{
    const guint count = reading->code->len;
    reading->before[0] = linear_start;
    reading->is_reached[0] = true;
    for (guint i = 0; i < count; i++) {
        const struct instruction *instruction = instruction_at(reading, i);
        const guest_addr target = (guest_addr)instruction->immediate;
        if (!reading->is_reached[i])
            continue;
        struct linear_state state = reading->before[i];
        linear_step(&state, instruction);
        if (i + 1 == count)
            flow_into(&reading->again, &reading->repeats, &state);
        else if (instruction->kind != KIND_JUMP)
            flow_into(&reading->before[i + 1], &reading->is_reached[i + 1], &state);
        if (i + 1 == count || !is_local_branch(instruction) ||
            !counted_loop_continues(reading->loop, instruction->address, target))
            continue;
        guint next = i + 1;
        while (next < count && instruction_at(reading, next)->address != target)
            next++;
        if (next == count)
            return false;
        flow_into(&reading->before[next], &reading->is_reached[next], &state);
        reading->is_joined[next] = true;
    }
    return reading->repeats;
}

static bool holds_still(const struct reading *reading, uint16_t gprs)
{
    FOR_EACH_BIT(gpr, gprs)
        if (memcmp(&reading->again.gprs[gpr], &linear_start.gprs[gpr], sizeof(struct linear)) != 0)
            return false;
    return true;
}

/* What an iteration adds to a value of the head's registers. Unknown unless it is always the same.
 */
static struct linear step_of(const struct reading *reading, const struct linear *form)
{
    struct linear step = {.bits = form->bits};
    for (size_t i = 0; i < LINEAR_TERMS && form->factors[i] != 0; i++) {
        const unsigned gpr = form->gprs[i];
        const struct linear own =
            linear_add(reading->again.gprs[gpr], -1, reading->before[0].gprs[gpr]);
        if (!holds_still(reading, linear_gprs(&own)))
            return (struct linear){0};
        step = linear_add(step, form->factors[i], own);
    }
    return step;
}

static bool is_zero(struct linear form)
{
    return linear_gprs(&form) == 0 && form.constant == 0;
}

/* The load that gave a test its operand, if that is from the same place in each iteration. */
static struct linear_access load_of(const struct reading *reading, guint index,
                                    struct operand operand)
{
    const struct instruction *source = instruction_at(reading, index);
    while (operand.kind == OPERAND_GPR && index > 0 && !reading->is_joined[index]) {
        source = instruction_at(reading, --index);
        if (lanes_registers(source->use.written.gpr) & BIT(operand.number))
            operand = source->mnemonic == ZYDIS_MNEMONIC_MOV ? source->right : (struct operand){0};
    }
    const struct linear_access load =
        linear_access(&reading->before[index], source, OPERAND_ACCESS);
    return operand.kind == OPERAND_MEMORY && load.address.bits == 64 &&
                   load.segment == SEGMENT_NONE && holds_still(reading, linear_gprs(&load.address))
               ? load
               : (struct linear_access){0};
}

/* A side of a comparison. One that is loaded counts as 0. */
static struct linear side_of(struct reading *reading, guint index, struct operand operand)
{
    struct counted_loop *loop = reading->loop;
    const struct linear side =
        linear_operand(&reading->before[index], instruction_at(reading, index), operand);
    if (side.bits != 0 || loop->loaded_bound.width != 0)
        return side;
    loop->loaded_bound = load_of(reading, index, operand);
    return loop->loaded_bound.width != 0 ? linear_constant(0) : side;
}

/* `condition` is that under which the loop goes on. */
static bool read_test(struct reading *reading, guint index, unsigned condition)
{
    struct counted_loop *loop = reading->loop;
    const struct instruction *test = instruction_at(reading, index);
    const struct linear_state *state = &reading->before[index];
    const bool compares = test->mnemonic == ZYDIS_MNEMONIC_CMP && test->passage == PASSAGE_COMPARE;
    const bool counts =
        test->mnemonic == ZYDIS_MNEMONIC_ADD || test->mnemonic == ZYDIS_MNEMONIC_SUB ||
        test->mnemonic == ZYDIS_MNEMONIC_INC || test->mnemonic == ZYDIS_MNEMONIC_DEC;
    if (test->width < 4 || !(compares || (counts && condition == IF_DIFFERENT)))
        return false;
    loop->loaded_bound = (struct linear_access){0};
    const struct linear left = compares ? side_of(reading, index, test->left)
                                        : linear_operand(state + 1, test, test->target);
    const struct linear right =
        compares ? side_of(reading, index, test->right) : linear_constant(0);
    loop->width = test->width;
    loop->distance = linear_add(left, -1, right);
    loop->step = step_of(reading, &loop->distance);
    if (loop->step.bits < 8 * test->width || is_zero(loop->step))
        return false;
    const struct linear left_step = step_of(reading, &left);
    const struct linear right_step = step_of(reading, &right);
    loop->bound_is_right = is_zero(right_step);
    loop->relation = WHILE_DIFFERENT;
    if (condition == IF_DIFFERENT)
        return true;

    const unsigned below = BIT(IF_BELOW) | BIT(IF_NOT_ABOVE) | BIT(IF_LESS) | BIT(IF_NOT_GREATER);
    const unsigned above = BIT(IF_ABOVE) | BIT(IF_NOT_BELOW) | BIT(IF_GREATER) | BIT(IF_NOT_LESS);
    loop->relation = below & BIT(condition) ? WHILE_BELOW : WHILE_ABOVE;
    loop->is_signed = condition >= IF_LESS;
    loop->or_equal = BIT(condition) & (BIT(IF_NOT_ABOVE) | BIT(IF_NOT_GREATER) | BIT(IF_NOT_BELOW) |
                                       BIT(IF_NOT_LESS));
    loop->bound = loop->bound_is_right ? right : left;
    return ((below | above) & BIT(condition)) &&
           MIN(left_step.bits, right_step.bits) >= 8 * test->width &&
           (is_zero(left_step) || is_zero(right_step));
}

/* Returns the index of the last branch that bounds the loop, or 0. */
static guint find_test(struct reading *reading)
{
    const struct counted_loop *loop = reading->loop;
    guest_addr skipped_until = 0;
    guint found = 0;
    struct counted_loop best = *loop;
    for (guint i = 0; i < reading->code->len; i++) {
        const struct instruction *branch = instruction_at(reading, i);
        const bool stays =
            is_local_branch(branch) &&
            counted_loop_continues(loop, branch->address, (guest_addr)branch->immediate);
        const bool is_last = i + 1 == reading->code->len;
        guint test = i;
        while (test > 0 && !reading->is_joined[test] &&
               !(instruction_at(reading, test)->use.written.other & LANE_FLAGS) &&
               !(instruction_at(reading, test)->use.maybe_written.other & LANE_FLAGS))
            test--;
        if (branch->kind == KIND_BRANCH && (is_last || !stays) &&
            skipped_until <= branch->address && reading->is_reached[test] &&
            read_test(reading, test, instruction_condition(branch) ^ !stays) &&
            (found == 0 || loop->loaded_bound.width == 0 || best.loaded_bound.width != 0)) {
            found = i;
            best = *loop;
        }
        if (stays)
            skipped_until = MAX(skipped_until, (guest_addr)branch->immediate);
    }
    *reading->loop = best;
    return found;
}

static void add_walk(struct reading *reading, guint index, bool follows_test)
{
    struct counted_loop *loop = reading->loop;
    const struct instruction *instruction = instruction_at(reading, index);
    struct walk walk = {.first =
                            linear_access(&reading->before[index], instruction, OPERAND_ACCESS),
                        .follows_test = follows_test,
                        .site = instruction->address};
    walk.stride = step_of(reading, &walk.first.address);
    if (walk.first.width == 0 || walk.stride.bits != 64 || walk.first.segment != SEGMENT_NONE)
        return;
    guint place = 0;
    for (; place < loop->walks->len; place++) {
        struct walk *other = &g_array_index(loop->walks, struct walk, place);
        if (other->follows_test == follows_test &&
            other->first.is_on_stack == walk.first.is_on_stack &&
            linear_access_absorb(&other->first, &walk.first))
            break;
    }
    if (place == MAX_WALKS)
        return;
    if (place == loop->walks->len)
        g_array_append_val(loop->walks, walk);
    g_hash_table_insert(loop->walk_of, GSIZE_TO_POINTER(instruction->address),
                        GUINT_TO_POINTER(place + 1));
}

struct counted_loop *counted_loop_read(struct code *code, guest_addr head)
{
    g_autoptr(GPtrArray) instructions = g_ptr_array_new();
    g_autofree struct counted_loop *loop = g_new0(struct counted_loop, 1);
    struct reading reading = {.code = instructions, .loop = loop};
    if (!collect(&reading, code, head))
        return NULL;
    g_autofree struct linear_state *before = reading.before =
        g_new(struct linear_state, instructions->len);
    g_autofree bool *is_reached = reading.is_reached = g_new0(bool, instructions->len);
    g_autofree bool *is_joined = reading.is_joined = g_new0(bool, instructions->len);
    const guint test = follow_values(&reading) ? find_test(&reading) : 0;
    if (test == 0)
        return NULL;

    loop->walks = g_array_new(false, false, sizeof(struct walk));
    loop->walk_of = g_hash_table_new(NULL, NULL);
    /* Writes first, since they take in the reads of the same bytes. */
    for (int writes = 1; writes >= 0; writes--)
        for (guint i = 0; i < instructions->len; i++)
            if (is_reached[i] && instruction_at(&reading, i)->writes_memory == writes)
                add_walk(&reading, i, i > test);
    return g_steal_pointer(&loop);
}

void counted_loop_free(struct counted_loop *loop)
{
    g_array_unref(loop->walks);
    g_hash_table_unref(loop->walk_of);
    g_free(loop);
}

/* The other side passes the bound by up to `overshoot`, and must not wrap on the way. */
static struct span safe_bounds(const struct counted_loop *loop, bool distance_grows,
                               uint64_t overshoot)
{
    const uint64_t largest = low_bits(UINT64_C(8) * loop->width);
    const uint64_t least = loop->is_signed ? largest / 2 + 1 : 0;
    const bool passes_upward = distance_grows == loop->bound_is_right;
    /* A count of all values would not fit, so the largest is left out. */
    return (struct span){passes_upward ? least : least + overshoot, largest - overshoot};
}

bool counted_loop_trips(const struct counted_loop *loop, const uint64_t gprs[GPR_COUNT],
                        uint64_t loaded, struct trip_count *trips)
{
    const unsigned bits = 8 * loop->width;
    const int64_t step = sign_extend(linear_value(&loop->step, gprs), bits);
    const int64_t distance = sign_extend(
        linear_value(&loop->distance, gprs) + (loop->bound_is_right ? -loaded : loaded), bits);
    if (step == 0 || step > LARGEST_STEP || step < -LARGEST_STEP || distance == INT64_MIN)
        return false;
    const int64_t size = ABS(step);
    const int64_t left = step > 0 ? -distance : distance;
    const bool is_ordered = loop->relation != WHILE_DIFFERENT;
    const int64_t overshoot = is_ordered ? size - 1 + loop->or_equal : 0;
    if (left < -overshoot || left >= (int64_t)GUEST_LIMIT ||
        (is_ordered ? (loop->relation == WHILE_BELOW) != (step > 0) : left % size != 0))
        return false;

    const uint64_t count = (uint64_t)(left + overshoot) + 1;
    *trips = (struct trip_count){
        .most = (uint64_t)((left + overshoot) / size) + 1,
        .distances = {(uint64_t)(step > 0 ? distance : distance - (int64_t)count + 1), count},
        .bounds = safe_bounds(loop, step > 0, (uint64_t)overshoot)};
    return !is_ordered || ((linear_value(&loop->bound, gprs) + loaded - trips->bounds.low) &
                           low_bits(bits)) < trips->bounds.count;
}
