/* vm/engine/native/context.h - the memory that translated code shares with C, and the way in and
 * out of that code.
 *
 * Guest registers live in the host's own, except one that is lent to the *counter*: the
 * instructions left, shifted up by COUNTER_SHIFT, over the arrivals left. Untracked code reaches
 * the guest's fs through gs. Tracked code reaches private pages through gs and their shadows
 * through fs.
 */
#ifndef ASCVM_VM_ENGINE_NATIVE_CONTEXT_H
#define ASCVM_VM_ENGINE_NATIVE_CONTEXT_H

#include "vm/code/assembler.h"

enum { COUNTER_SHIFT = 16, MAX_COUNTED_ARRIVALS = 0xfffe };

/* Where the counter is at the target of an indirect branch. */
#define USUAL_COUNTER R11

#define FAULT_EXIT UINT32_MAX

struct logged_read {
    uint64_t base : 48;
    uint64_t offset : 8;
    uint64_t size : 8;
};

struct context {
    uint64_t live[GPR_COUNT];    /* the host's registers, while C runs */
    uint64_t lent[GPR_COUNT];    /* the guest's value of the counter's register */
    uint64_t scratch[GPR_COUNT]; /* the guest's values of registers borrowed for an instruction */
    uint64_t check_rax, check_rcx, check_flags; /* the same, for the length of a check */
    uint64_t check_value;
    uint64_t spilled[2][VECTOR_BYTES / 8]; /* the operands of a deferred 32-byte instruction */
    guest_addr target;                     /* of an indirect branch */
    guest_addr guest_fs;
    guest_addr floor, minus_floor;
    struct logged_read *read_log; /* its end; each record is a `struct logged_read` */
    uint8_t *replay_log;          /* its end */
    uintptr_t minus_replay_log;   /* of its start */
    uint32_t *poll_log;           /* its end; each record is the index of a poll */
    struct registers *registers;  /* vectors and MXCSR go straight there */
    const uint8_t *resume_at;
    uint64_t host_fs, shadow_fs;
    void *host_stack;
    uint32_t exit; /* the index of the exit taken */
    uint16_t flags;
    bool uses_avx; /* set once any such instruction has been translated */
    bool uses_x87;
    bool upper_halves_set;
    const uint8_t *fault_code;
    uintptr_t fault_address; /* or that of a failed check */
};

struct gateway {
    void (*enter)(void);
    const uint8_t *leave;
};

struct gateway gateway_build(struct assembler *assembler, struct context *context, bool tracked);

/* Runs translated code from `code` until it takes an exit. */
void gateway_run(struct gateway gateway, struct context *context, const uint8_t *code);

#endif
