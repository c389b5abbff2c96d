/* vm/engine/native/counter.c - finds a register that the guest will not need for a while. */
#include "vm/engine/native/translator.h"

enum { LOOKAHEAD_BLOCKS = 12 };

/* Indirect branches and checks borrow rax and rcx. */
#define CANDIDATES (UINT16_MAX & ~(BIT(RAX) | BIT(RCX) | BIT(RSP)))

unsigned choose_unused(const struct translator *translator, uint64_t taken)
{
    const struct block *block = translator->version->block;
    uint32_t index = translator->index;
    uint64_t unused = CANDIDATES & ~taken;
    uint64_t unused_in_loop = 0;

    for (int depth = 0; depth < LOOKAHEAD_BLOCKS; depth++, index = 0) {
        for (; index < block->count; index++) {
            uint64_t left = unused & ~(uint64_t)block->instructions[index].gprs;
            if (left == 0)
                return (unsigned)(63 - __builtin_clzll(unused));
            unused = left;
        }
        /* Loops are taken, and other branches are not. */
        const struct instruction *last = block_last(block);
        bool direct = instruction_is_direct_branch(last);
        if (instruction_ends_block(last) && !direct)
            break;
        bool backward = direct && (guest_addr)last->immediate <= last->address;
        bool is_taken = last->kind == KIND_JUMP || last->kind == KIND_CALL ||
                        (backward && unused != unused_in_loop);
        if (backward)
            unused_in_loop = unused;
        block = code_block(translator->engine->code,
                           is_taken ? (guest_addr)last->immediate : block->range.end);
    }
    return unused & BIT(USUAL_COUNTER) ? USUAL_COUNTER : (unsigned)(63 - __builtin_clzll(unused));
}
