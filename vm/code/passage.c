/* vm/code/passage.c - finds the instructions that move or combine whole 4- and 8-byte values. */
#include "vm/code/decoding.h"

static const struct operand immediate_operand = {OPERAND_IMMEDIATE, 0};
static const struct operand memory_operand = {OPERAND_MEMORY, 0};

static void set_move(struct instruction *instruction, unsigned width)
{
    instruction->passage = PASSAGE_MOVE;
    instruction->width = (uint8_t)width;
    instruction->right = instruction->left;
    instruction->left = (struct operand){OPERAND_NONE, 0};
}

/* Brings two-operand forms into line with three-operand ones. */
static void set_binary(struct instruction *instruction, enum passage passage,
                       enum operation operation)
{
    instruction->passage = (uint8_t)passage;
    instruction->operation = (uint8_t)operation;
    if (instruction->right.kind == OPERAND_NONE) {
        instruction->right = instruction->left;
        instruction->left = instruction->target;
    }
}

static void set_compare(struct instruction *instruction, unsigned width)
{
    set_binary(instruction, PASSAGE_COMPARE, OPERATION_NONE);
    instruction->width = (uint8_t)width;
}

static void set_unary(struct instruction *instruction, enum operation operation, int64_t constant)
{
    instruction->left = immediate_operand;
    instruction->immediate = constant;
    set_binary(instruction, PASSAGE_COMPUTE, operation);
}

static void set_lea(struct instruction *instruction)
{
    const struct memory_operand *address = &instruction->memory;
    instruction->passage = PASSAGE_COMPUTE;
    instruction->operation = OPERATION_ADD;
    instruction->left =
        address->base == NO_GPR ? immediate_operand : (struct operand){OPERAND_GPR, address->base};
    instruction->right = address->index == NO_GPR ? immediate_operand
                                                  : (struct operand){OPERAND_GPR, address->index};
}

static enum operation integer_operation(const struct instruction *instruction)
{
    switch (instruction->mnemonic) {
    case M(ADD):
    case M(ADC):
        return OPERATION_ADD;
    case M(SUB):
    case M(SBB):
        return OPERATION_SUBTRACT;
    case M(XOR):
        return OPERATION_XOR;
    case M(AND):
        return OPERATION_AND;
    case M(OR):
        return OPERATION_OR;
    case M(IMUL):
        return instruction->left.kind == OPERAND_NONE ? OPERATION_NONE : OPERATION_MULTIPLY;
    case M(SHL):
    case M(SHLX):
        return OPERATION_SHIFT_LEFT;
    case M(SHR):
    case M(SHRX):
        return OPERATION_SHIFT_RIGHT;
    case M(SAR):
    case M(SARX):
        return OPERATION_SHIFT_SIGNED;
    case M(ROL):
        return OPERATION_ROTATE_LEFT;
    case M(ROR):
    case M(RORX):
        return OPERATION_ROTATE_RIGHT;
    default:
        return OPERATION_NONE;
    }
}

static void decode_integer(struct instruction *instruction, const struct decoding *decoding)
{
    enum operation operation = integer_operation(instruction);
    bool by_register = operation >= OPERATION_SHIFT_LEFT && instruction->left.kind == OPERAND_GPR &&
                       instruction->right.kind == OPERAND_NONE;
    bool zeroing = instruction->use.read.gpr == 0 && instruction->access_bytes == 0;

    instruction->uses_carry = instruction->mnemonic == M(ADC) || instruction->mnemonic == M(SBB);
    if (instruction->mnemonic == M(MOV) && instruction->left.kind != OPERAND_NONE)
        set_move(instruction, instruction->width);
    else if (instruction->mnemonic == M(INC) || instruction->mnemonic == M(DEC))
        set_unary(instruction, OPERATION_ADD, instruction->mnemonic == M(INC) ? 1 : -1);
    else if (instruction->mnemonic == M(CMP))
        set_compare(instruction, instruction->width);
    else if (instruction->mnemonic == M(NOT))
        set_unary(instruction, OPERATION_XOR, -1);
    else if (decoding->info.meta.category == ZYDIS_CATEGORY_CMOV)
        set_binary(instruction, PASSAGE_SELECT, OPERATION_NONE);
    else if (operation != OPERATION_NONE && !by_register && !zeroing)
        set_binary(instruction, PASSAGE_COMPUTE, operation);
}

static void set_packed(struct instruction *instruction, enum operation operation, bool halves_apart)
{
    /* pxor of a register with itself reads nothing. */
    if (instruction->use.read.vector == 0)
        return;
    instruction->width = 8;
    instruction->packed = true;
    instruction->halves_apart = halves_apart;
    set_binary(instruction, PASSAGE_COMPUTE, operation);
}

static bool decode_float(struct instruction *instruction)
{
#define FORMS(name)                                                                                \
    {                                                                                              \
        M(name##SS), M(name##SD), M(name##PS), M(name##PD), M(V##name##SS), M(V##name##SD),        \
            M(V##name##PS), M(V##name##PD)                                                         \
    }
    enum { DOUBLE = 1, PACKED = 2, FORM_COUNT = 8 };
    static const struct {
        ZydisMnemonic forms[FORM_COUNT];
        enum operation operation;
    } table[] = {
        {FORMS(ADD), OPERATION_FLOAT_ADD},      {FORMS(SUB), OPERATION_FLOAT_SUBTRACT},
        {FORMS(MUL), OPERATION_FLOAT_MULTIPLY}, {FORMS(DIV), OPERATION_FLOAT_DIVIDE},
        {FORMS(MIN), OPERATION_FLOAT_MIN},      {FORMS(MAX), OPERATION_FLOAT_MAX},
    };
#undef FORMS
    for (size_t row = 0; row < sizeof table / sizeof *table; row++) {
        for (size_t form = 0; form < FORM_COUNT; form++) {
            if (table[row].forms[form] != instruction->mnemonic)
                continue;
            if (form & PACKED) {
                set_packed(instruction, table[row].operation, !(form & DOUBLE));
            } else {
                instruction->width = form & DOUBLE ? 8 : 4;
                set_binary(instruction, PASSAGE_COMPUTE, table[row].operation);
            }
            return true;
        }
    }
    return false;
}

static void decode_vector(struct instruction *instruction, const struct decoding *decoding)
{
    const bool merging =
        instruction->right.kind != OPERAND_NONE && instruction->right.kind != OPERAND_IMMEDIATE;
    instruction->sources[0] = merging ? instruction->left : instruction->target;
    instruction->sources[1] = merging ? instruction->right : instruction->left;
    instruction->fills_ymm = decoding->operands[0].size == 8 * VECTOR_BYTES;
    if (instruction_uses_x87(instruction) || decode_float(instruction))
        return;
    switch (instruction->mnemonic) {
    case M(MOVD):
    case M(VMOVD):
    case M(MOVSS):
    case M(VMOVSS):
        if (!merging)
            set_move(instruction, 4);
        break;
    case M(PADDD):
    case M(VPADDD):
        set_packed(instruction, OPERATION_ADD, true);
        break;
    case M(PADDQ):
    case M(VPADDQ):
        set_packed(instruction, OPERATION_ADD, false);
        break;
    case M(PSUBD):
    case M(VPSUBD):
        set_packed(instruction, OPERATION_SUBTRACT, true);
        break;
    case M(PSUBQ):
    case M(VPSUBQ):
        set_packed(instruction, OPERATION_SUBTRACT, false);
        break;
    case M(PXOR):
    case M(VPXOR):
        set_packed(instruction, OPERATION_XOR, false);
        break;
    case M(COMISS):
    case M(VCOMISS):
    case M(UCOMISS):
    case M(VUCOMISS):
        set_compare(instruction, 4);
        break;
    case M(COMISD):
    case M(VCOMISD):
    case M(UCOMISD):
    case M(VUCOMISD):
        set_compare(instruction, 8);
        break;
    case M(VMOVSD):
        if (merging)
            instruction->left = instruction->right;
        set_move(instruction, 8);
        break;
    case M(MOVQ):
    case M(VMOVQ):
    case M(MOVSD):
        set_move(instruction, 8);
        break;
    case M(MOVAPS):
    case M(MOVAPD):
    case M(MOVUPS):
    case M(MOVUPD):
    case M(MOVDQA):
    case M(MOVDQU):
    case M(VMOVAPS):
    case M(VMOVAPD):
    case M(VMOVUPS):
    case M(VMOVUPD):
    case M(VMOVDQA):
    case M(VMOVDQU):
        set_move(instruction, decoding->operands[0].size / 8);
        break;
    default:
        break;
    }
}

void decode_passage(struct instruction *instruction, const struct decoding *decoding)
{
    bool whole = instruction->width >= 4;
    if (instruction->kind == KIND_PUSH) {
        instruction->right = instruction->target;
        instruction->target = memory_operand;
        instruction->passage = instruction->access_bytes ? PASSAGE_NONE : PASSAGE_MOVE;
    } else if (instruction->kind == KIND_POP || instruction->kind == KIND_LEAVE) {
        if (instruction->kind == KIND_LEAVE)
            instruction->target = (struct operand){OPERAND_GPR, RBP};
        instruction->right = memory_operand;
        instruction->passage = PASSAGE_MOVE;
    } else if (instruction->kind == KIND_LEA && whole &&
               (!instruction->memory.short_address || instruction->word == 4)) {
        set_lea(instruction);
    } else if (instruction->kind == KIND_PLAIN && instruction->vectors != 0) {
        decode_vector(instruction, decoding);
    } else if (instruction->kind == KIND_PLAIN && whole) {
        decode_integer(instruction, decoding);
    }
}

static bool is_same(const struct instruction *one, struct operand of_one,
                    const struct instruction *other, struct operand of_other)
{
    return of_one.kind == of_other.kind &&
           (of_one.kind == OPERAND_MEMORY
                ? same_operand(one->memory, other->memory)
                : of_one.kind == OPERAND_GPR && of_one.number == of_other.number);
}

static void join_extreme(struct instruction *compare, struct instruction *select)
{
    /* By pairs of condition codes: what the cmov takes if its target is the left operand. */
    static const uint8_t operations[8] = {[1] = OPERATION_MAX_UNSIGNED,
                                          [3] = OPERATION_MAX_UNSIGNED,
                                          [6] = OPERATION_MAX,
                                          [7] = OPERATION_MAX};
    unsigned condition = instruction_condition(select);
    bool straight = is_same(compare, compare->left, select, select->left) &&
                    is_same(compare, compare->right, select, select->right);
    bool crossed = is_same(compare, compare->left, select, select->right) &&
                   is_same(compare, compare->right, select, select->left);
    if (straight == crossed || compare->width != select->width ||
        operations[condition / 2] == OPERATION_NONE)
        return;
    bool is_minimum = crossed != (condition % 2 == 1);
    select->passage = PASSAGE_COMPUTE;
    select->operation = (uint8_t)(operations[condition / 2] - is_minimum);
    compare->finds_extreme = select->finds_extreme = true;
}

static bool leaves_alone(const struct instruction *instruction, const struct instruction *compare)
{
    const struct lane_use *use = &instruction->use;
    return instruction->kind <= KIND_LEA && !instruction->writes_memory &&
           !((use->written.other | use->maybe_written.other) & LANE_FLAGS) &&
           !(lanes_registers(use->written.gpr | use->maybe_written.gpr) & compare->gprs);
}

void instructions_find_extremes(struct instruction *instructions, uint32_t count)
{
    struct instruction *compare = NULL;
    for (struct instruction *at = instructions; at < instructions + count; at++) {
        if (compare && at->passage == PASSAGE_SELECT)
            join_extreme(compare, at);
        if (at->mnemonic == M(CMP) && at->passage == PASSAGE_COMPARE)
            compare = at;
        else if (compare && !leaves_alone(at, compare))
            compare = NULL;
    }
}
