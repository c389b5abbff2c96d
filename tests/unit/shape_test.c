#include "tests/unit/suites.h"
#include "vm/speculate/recognize/shape.h"

#define START UINT64_C(0x400000)
#define CODE(text) (text), sizeof(text) - 1

static struct state state;
static struct cycles *cycles;

/* Of the loop whose head is so many bytes into the code. It lasts until the next call. */
static struct shape shape_of(const char *code, size_t size, unsigned head)
{
    if (cycles) {
        cycles_destroy(cycles);
        memory_destroy(state.memory);
    }
    state = (struct state){.memory = memory_create(false, NULL), .registers.mode_bits = 64};
    memory_map(state.memory, page_range(START), PAGE_READ | PAGE_WRITE | PAGE_EXECUTE);
    ck_assert(memory_write(state.memory, START, code, size));
    cycles = cycles_create(&state);
    return shape_read(cycles, START + head);
}

START_TEST(a_counted_loop_tells_how_far_its_end_is)
{
    const struct shape shape = shape_of(CODE("\xff\xc0" /* 0: inc eax */
                                             "\x39\xd0" /* 2: cmp eax, edx */
                                             "\x75\xfa" /* 4: jne 0 */
                                             "\xc3"),
                                        0);
    ck_assert(shape.exit_count == 1 && shape.exits[0] == START + 6 && !shape.recurses);
    state.registers.gpr[RAX] = UINT64_C(0xdead00000003);
    state.registers.gpr[RDX] = 10;
    ck_assert_int_eq(shape_distance(&shape, &state), -7);
}

START_TEST(a_break_is_not_the_usual_exit)
{
    const struct shape shape = shape_of(CODE("\x39\xd0" /* 0: cmp eax, edx */
                                             "\x74\x05" /* 2: je 9 */
                                             "\xff\xc9" /* 4: dec ecx */
                                             "\x75\xf8" /* 6: jne 0 */
                                             "\xc3\xc3"),
                                        0);
    ck_assert(shape.exit_count == 2 && shape.exits[0] == START + 8);
    ck_assert(shape_exits_at(&shape, START + 9) && !shape_exits_at(&shape, START + 4));
    state.registers.gpr[RCX] = 5;
    ck_assert_int_eq(shape_distance(&shape, &state), 5);
}

START_TEST(a_test_that_is_copied_makes_no_inner_loop)
{
    static const char code[] = "\xff\xc9" /* 0: dec ecx */
                               "\x74\x08" /* 2: je 12 */
                               "\x39\xd0" /* 4: cmp eax, edx */
                               "\x74\xf8" /* 6: je 0 */
                               "\xff\xc9" /* 8: dec ecx */
                               "\x75\xf8" /* 10: jne 4 */
                               "\xc3";
    const struct shape rare = shape_of(CODE(code), 0);
    const struct shape usual = shape_read(cycles, START + 4);
    ck_assert(rare.is_rare_path && !usual.is_rare_path && usual.cycle == rare.cycle);
    ck_assert(usual.exit_count == 1 && usual.exits[0] == START + 12);
}

START_TEST(the_way_to_a_switch_is_no_exit)
{
    const struct shape shape = shape_of(CODE("\x39\xd0" /* 0: cmp eax, edx */
                                             "\x74\x05" /* 2: je 9 */
                                             "\xff\xc9" /* 4: dec ecx */
                                             "\x75\xf8" /* 6: jne 0 */
                                             "\xc3"
                                             "\xff\xe0"), /* 9: jmp rax */
                                        0);
    ck_assert(shape.exit_count == 1 && shape.exits[0] == START + 8);
}

START_TEST(a_loop_may_call_its_own_function)
{
    ck_assert(shape_of(CODE("\x90"
                            "\xe8\xfa\xff\xff\xff" /* 1: call 0 */
                            "\xff\xc9"             /* 6: dec ecx */
                            "\x75\xf7"             /* 8: jne 1 */
                            "\xc3"),
                       1)
                  .recurses);
    ck_assert(!shape_of(CODE("\xc3\xe8\xfa\xff\xff\xff\xff\xc9\x75\xf7\xc3"), 1).recurses);
}

START_TEST(an_interpreter_has_no_cycle)
{
    const struct shape shape =
        shape_of(CODE("\x48\x8b\x07\xff\xe0"), 0); /* mov rax, [rdi]; jmp rax */
    ck_assert(!shape.cycle && shape.exit_count == 0 && !shape.test && !shape.is_no_loop);
    ck_assert(shape_of(CODE("\x48\x8b\x07\xc3"), 0).is_no_loop); /* mov rax, [rdi]; ret */
}

START_TEST(a_callee_that_ends_in_exit_does_not_lead_to_the_next_function)
{
    ck_assert(!shape_of(CODE("\xe8\x00\x01\x00\x00" /* 0: call exit */
                             "\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90"
                             "\x53"                 /* 16: push rbx */
                             "\xe8\xea\xff\xff\xff" /* 17: call 0 */
                             "\xff\xcb"             /* dec ebx */
                             "\x75\xf7"             /* jne 17 */
                             "\xc3"),
                        17)
                   .recurses);
}

SUITE(shape, a_counted_loop_tells_how_far_its_end_is, a_break_is_not_the_usual_exit,
      a_test_that_is_copied_makes_no_inner_loop, the_way_to_a_switch_is_no_exit,
      a_loop_may_call_its_own_function, an_interpreter_has_no_cycle,
      a_callee_that_ends_in_exit_does_not_lead_to_the_next_function)
