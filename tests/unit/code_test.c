#include "tests/unit/suites.h"
#include "vm/code/blocks.h"
#include "vm/code/flow.h"

#include <signal.h>
#include <string.h>

#define START UINT64_C(0x400000)
#define CODE(text) (const uint8_t *)(text), sizeof(text) - 1

static struct instruction decoded(const uint8_t *bytes, size_t size)
{
    struct instruction instruction;
    instruction_decode(&instruction, LINUX_MODE, START, bytes, size);
    return instruction;
}

START_TEST(junk_in_a_register_is_not_read)
{
    struct instruction set = decoded(CODE("\x0f\x94\xc4")); /* sete ah */
    ck_assert(set.use.read.gpr == 0 && set.use.written.gpr == 0x2 &&
              set.use.read.other == BIT(FLAG_ZF));
    struct instruction convert = decoded(CODE("\xf2\x0f\x2a\xc1")); /* cvtsi2sd xmm0, ecx */
    ck_assert(convert.use.read.vector == 0 && convert.use.written.vector == 0x3 &&
              convert.use.read.gpr == 0x70);
    struct instruction zero = decoded(CODE("\x31\xc0")); /* xor eax, eax */
    ck_assert(zero.use.read.gpr == 0 && zero.use.written.gpr == 0xf &&
              zero.use.written.other == LANE_FLAGS);
}

START_TEST(what_cannot_run_is_a_fault)
{
    ck_assert_int_eq(decoded(CODE("\x48\x8b")).signal, SIGSEGV);
    ck_assert_int_eq(decoded(CODE("\xcc")).signal, SIGTRAP);
    ck_assert(decoded(CODE("\x62\xf1\x7c\x48\x58\xc1")).unsupported); /* vaddps zmm0, zmm0, zmm1 */
}

/* The sources that escape when the code runs with rbx carried. */
static uint32_t escapes(const uint8_t *bytes, size_t size, enum relation *relation)
{
    struct flow_state state = {
        .gpr[RBX] = {make_tag(RELATION_EXACT, 0), make_tag(RELATION_EXACT, 1)}};
    struct memory_tags memory = NO_MEMORY_TAGS;
    uint32_t escaped = 0;
    for (size_t at = 0; at < size;) {
        struct instruction instruction = decoded(bytes + at, size - at);
        struct flow_effect effect =
            flow_step(&state, &instruction, flow_can_load(&instruction) ? memory : NO_MEMORY_TAGS);
        memory = any_tags(effect.stored) ? effect.stored : memory;
        escaped |= effect.escaped;
        at += instruction.length;
    }
    *relation = state.gpr[RBX].low == NO_TAG ? RELATION_COUNT : tag_relation(state.gpr[RBX].low);
    return escaped;
}

START_TEST(a_value_flows_until_it_is_examined)
{
    enum relation relation = RELATION_COUNT;
    /* push rbx; xor ebx, ebx; pop rbx */
    ck_assert(escapes(CODE("\x53\x31\xdb\x5b"), &relation) == 0 && relation == RELATION_EXACT);
    /* lea eax, [rbx + 1]; test ecx, ecx; cmove ebx, eax */
    ck_assert(escapes(CODE("\x8d\x43\x01\x85\xc9\x0f\x44\xd8"), &relation) == 0 &&
              relation == RELATION_SUM32);
    /* add rbx, rax; sete al */
    ck_assert_uint_eq(escapes(CODE("\x48\x01\xc3\x0f\x94\xc0"), &relation), 3);
    /* mov al, [rbx] */
    ck_assert_uint_eq(escapes(CODE("\x8a\x03"), &relation), 3);
    /* add ebx, ebx */
    ck_assert_uint_eq(escapes(CODE("\x01\xdb"), &relation), 1);
}

static const uint8_t *fetch_first_page(void *page, guest_addr address)
{
    return address == START ? page : NULL;
}

START_TEST(blocks_end_at_branches_boundaries_and_missing_pages)
{
    uint8_t page[PAGE_BYTES];
    memset(page, 0x90, sizeof page);
    page[8] = 0xc3;
    page[PAGE_BYTES - 1] = 0x48;
    struct code *code = code_create((struct code_source){page, fetch_first_page, NULL});

    ck_assert_uint_eq(code_block(code, START)->count, 9);
    code_add_boundary(code, START + 3);
    ck_assert_uint_eq(code_block(code, START)->count, 3);
    ck_assert_uint_eq(code_block(code, START + 9)->count, MAX_BLOCK_INSTRUCTIONS);
    ck_assert_uint_eq(code_block(code, START + PAGE_BYTES - 3)->count, 2);
    ck_assert_int_eq(code_block(code, START + PAGE_BYTES - 1)->instructions[0].signal, SIGSEGV);
    code_destroy(code);
}

SUITE(code, junk_in_a_register_is_not_read, what_cannot_run_is_a_fault,
      a_value_flows_until_it_is_examined, blocks_end_at_branches_boundaries_and_missing_pages)
