/* vm/code/flow.h - follows values that a segment carries along without needing to know them.
 *
 * A job names a few *sources*: 4-byte cells whose values cannot be predicted. Every cell of a
 * register or of memory that derives from one bears a *tag* that says how. An instruction that uses
 * a tagged cell in any other way makes its source *escape*, and the source is then an ordinary
 * read. Sources 2n and 2n+1 are the halves of one word.
 *
 * A source that is only compared, as it is or as part of a sum, gets a guard: the range of values
 * for which every comparison comes out the same.
 *
 * A *deferred* cell holds no value at all, but the handle of a logged operation, so its escape
 * ruins the segment. It may be the place of a store, as in `out[count++] = x`, and the store is
 * then logged too.
 */
#ifndef ASCVM_VM_CODE_FLOW_H
#define ASCVM_VM_CODE_FLOW_H

#include "vm/code/instruction.h"

enum { MAX_SOURCES = 20, NO_TAG = 0, FIRST_TAG = 2, CELL_BYTES = 4 };

enum relation {
    RELATION_EXACT,
    RELATION_SUM32, /* the source plus a known amount */
    RELATION_SUM64, /* the same for a pair of cells */
    RELATION_XOR,
    RELATION_DEFERRED32,
    RELATION_DEFERRED64,
    RELATION_COUNT,
};

static inline uint8_t make_tag(enum relation relation, unsigned source)
{
    return (uint8_t)(FIRST_TAG + relation * MAX_SOURCES + source);
}

static inline enum relation tag_relation(uint8_t tag)
{
    return (enum relation)((tag - FIRST_TAG) / MAX_SOURCES);
}

static inline unsigned tag_source(uint8_t tag)
{
    return (unsigned)(tag - FIRST_TAG) % MAX_SOURCES;
}

static inline bool tag_is_wide(uint8_t tag)
{
    return tag != NO_TAG &&
           (tag_relation(tag) == RELATION_SUM64 || tag_relation(tag) == RELATION_DEFERRED64);
}

static inline bool tag_is_deferred(uint8_t tag)
{
    return tag >= make_tag(RELATION_DEFERRED32, 0);
}

/* The sources that `tag` depends on, as a mask. */
uint32_t tag_sources(uint8_t tag);

/* The tags of an 8-byte word. */
struct tags {
    uint8_t low;
    uint8_t high;
};

static inline bool tags_present(struct tags tags)
{
    return (tags.low | tags.high) != NO_TAG;
}

/* Those of a memory operand, or of a vector register. */
enum { TAGGED_WORDS = VECTOR_BYTES / 8, TAGGED_CELLS = 2 * TAGGED_WORDS };

struct memory_tags {
    union {
        struct tags words[TAGGED_WORDS];
        uint8_t cells[TAGGED_CELLS];
        uint64_t all;
    };
};

#define NO_MEMORY_TAGS ((struct memory_tags){.cells = {NO_TAG}})

static inline bool any_tags(struct memory_tags tags)
{
    return tags.all != NO_TAG;
}

/* The sources of them all. */
uint32_t memory_tags_sources(struct memory_tags tags);

/* True for the two halves of one 64-bit sum or deferred value. */
bool tags_are_pair(struct tags tags);

/* The tags of all registers. Without padding, so that it can be hashed. */
struct flow_state {
    struct tags gpr[GPR_COUNT];
    struct tags vector[TAGGED_WORDS][VECTOR_COUNT];
    uint32_t flag_sources;
    uint16_t tagged_flags;
    uint16_t order_is_guarded; /* the flags are a guarded comparison's */
};

enum deferral {
    DEFER_NOTHING,
    DEFER_ARITHMETIC,
    DEFER_WIDENING, /* a sign extension to 8 bytes */
    DEFER_STORE,
    DEFER_CELLS, /* cell by cell, as its recipe says */
};

struct flow_effect {
    uint32_t escaped;          /* sources */
    struct memory_tags stored; /* for the memory that the instruction writes */
    uint8_t deferred;          /* enum deferral: the instruction must be logged, not run */
    bool guarded;              /* it compares `source` with a known value, which must be noted */
    bool compares_sum;         /* or `source` plus a known amount */
    uint8_t source;
    uint8_t form; /* in either case, an `enum step_form` */
    /* For DEFER_CELLS, masks of the sources' cells: those that are deferred, and among them the
     * high halves, whose handle is in the cell before. */
    uint16_t handles;
    uint16_t high_halves;
};

/* Advances `state` over an instruction whose memory operand has the tags `loaded`. */
struct flow_effect flow_step(struct flow_state *state, const struct instruction *instruction,
                             struct memory_tags loaded);

/* flow_cells.c: for a vector instruction that meets deferred values and does not treat all words
 * alike. False, with nothing changed, for any other. Leaves the memory operand's address to the
 * caller. */
bool flow_step_cells(struct flow_state *state, const struct instruction *instruction,
                     struct memory_tags loaded, struct flow_effect *effect);

static inline struct memory_tags flow_vector_tags(const struct flow_state *state, unsigned vector)
{
    struct memory_tags tags;
    for (size_t word = 0; word < TAGGED_WORDS; word++)
        tags.words[word] = state->vector[word][vector];
    return tags;
}

/* A source of no value, which stands for flags that were overwritten in the hope that they are
 * dead. */
#define LOST_FLAGS (UINT32_C(1) << 31)

/* Advances `state` past the instruction for an engine that hopes so at each indirect branch. */
void flow_lose_flags(struct flow_state *state, const struct instruction *instruction);

/* True if tags in the instruction's memory operand might pass through it. */
bool flow_can_load(const struct instruction *instruction);

/* For a store that can be logged, the register of its address that holds a handle. Else NO_GPR. */
unsigned flow_store_cursor(const struct flow_state *state, const struct instruction *instruction);

/* What a sign extension to 8 bytes reads. OPERAND_NONE for any other instruction. */
struct operand flow_widened(const struct instruction *instruction);

/* True if it adds to a counter in memory. */
bool flow_is_counter_update(const struct instruction *instruction);

/* The step to log for a deferred instruction, all but its operands. */
struct replay_step flow_replay_step(const struct instruction *instruction, uint8_t form);

#endif
