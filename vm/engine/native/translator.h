/* vm/engine/native/translator.h - turns guest blocks into host code. */
#ifndef ASCVM_VM_ENGINE_NATIVE_TRANSLATOR_H
#define ASCVM_VM_ENGINE_NATIVE_TRANSLATOR_H

#include "vm/engine/backend.h"
#include "vm/engine/native/translations.h"

enum { MAX_KNOWN_ACCESSES = 32 };

struct known_access {
    struct memory_operand operand;
    unsigned size;
};

struct translator {
    struct engine *engine;
    struct translations *translations;
    GHashTable *checked_loads; /* instructions that have read a private page */
    bool polls;                /* see first_runs.h */
    bool exact;                /* every version checks the budget */

    /* The instruction being translated. */
    struct version *version;
    uint32_t index;
    const struct instruction *instruction;
    struct place place;        /* before it */
    struct memory_tags loaded; /* what its memory operand is assumed to hold */
    struct flow_effect effect;
    uint16_t scratch;
    bool unchecked_load;

    /* Accesses of this block whose shadow is known to be SHADOW_TOUCHED. */
    struct known_access known[MAX_KNOWN_ACCESSES];
    unsigned known_count;

    /* In checked code: the accesses of this block that a permit has been checked for. */
    bool is_checked[MAX_BLOCK_INSTRUCTIONS][ACCESSES];
    bool is_in_place; /* the instruction's memory operand is at the guest's own address */
};

/* From BY_GUESS on, the way there may close a cycle. */
enum arrival { BY_DISPATCH, BY_FORWARD_EDGE, BY_GUESS, BY_BACKWARD_EDGE, BY_INDIRECT_BRANCH };

/* Each returns the first version of a new trace. */
struct version *translate_trace(struct translator *translator, struct place place,
                                enum arrival arrival);
struct version *translate_continuation(struct translator *translator, const struct exit *exit,
                                       struct memory_tags loaded);

/* For EXIT_GUESS: the branch has gone to `target`, which none of its guesses is. */
void translator_add_guess(struct translator *translator, uint32_t index, guest_addr target);

/* The rest is for the translator's own files. */

/* An exit before the current instruction. */
struct exit translator_exit(const struct translator *translator, enum exit_kind kind);

/* Emits an instruction, or for a branch all but the jump; an indirect one leaves its target in rcx.
 * False, with nothing emitted, if it is for the stepper. */
bool lower_instruction(struct translator *translator);

/* A free register, whose guest value is put back after the instruction. */
unsigned lower_borrow(struct translator *translator);
/* The instruction's memory operand, as translated code can name it. */
struct memory_operand lower_operand(struct translator *translator);

/* carried.c: logs the instruction in place of running it. */
void lower_deferred(struct translator *translator);
/* Runs a comparison, and notes the value that its source meets. */
void lower_guarded(struct translator *translator);

enum access { ACCESS_LOAD, ACCESS_STORE, ACCESS_UPDATE, ACCESS_COUNT };

/* Emits what tracking needs before an access, and returns the operand through which to make it. */
struct memory_operand check_access(struct translator *translator, struct memory_operand operand,
                                   unsigned size, enum access access);
/* Forgets the known accesses whose addresses the current instruction changes. */
void check_after_instruction(struct translator *translator);

/* first_runs.c: for the current version, once it is certain to run. */
void first_runs_emit_poll(struct translator *translator);

/* permit_checks.c: for the current instruction. False if it is for the stepper. */
bool permit_checks_emit(struct translator *translator);
/* For the counted loop at the current place. */
void permit_checks_emit_hoisted(struct translator *translator);
/* At the start of a version, which may be the head of a loop with a loaded bound. */
void permit_checks_count_trip(struct translator *translator);
void spare_give_back(struct translator *translator);

/* Picks the register that can stay lent longest from the current instruction on, none of `taken`.
 */
unsigned choose_unused(const struct translator *translator, uint64_t taken);

#endif
