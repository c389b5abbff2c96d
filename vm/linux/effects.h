/* vm/linux/effects.h - the entries of a recording: what the kernel did to the guest.
 *
 * They come in groups, from an EFFECT_STOP to an EFFECT_RESUME. docs/formats.md specifies them.
 * Recordings outlive builds, so nothing here may change its number or its meaning.
 */
#ifndef ASCVM_VM_LINUX_EFFECTS_H
#define ASCVM_VM_LINUX_EFFECTS_H

#include "vm/linux/kernel.h"

/* Each has two numbers, and then bytes or further numbers. Spaces and files count from 1. */
enum effect {
    EFFECT_STOP = 2000,  /* the registers' digest, and an `enum cause` */
    EFFECT_RESUME,       /* 0, 0; a `struct run_status` if that has changed */
    EFFECT_SELECT,       /* the space that the effects after it are about */
    EFFECT_NEW_SPACE,    /* the space, and the one that it is a copy of or 0 */
    EFFECT_PROGRAM,      /* 0, 0; a `struct program_facts`, then the program's path */
    EFFECT_PROGRAM_ENDS, /* whether the space goes too */
    EFFECT_REGISTERS,    /* a mask of 128 bits; those words of the registers */
    EFFECT_READ,         /* a range */
    EFFECT_WRITE,        /* a range; its first bytes, after which it stays as it was */
    EFFECT_FILL,         /* an address; bytes for pages that were zero */
    EFFECT_PROTECT,      /* a range, which is mapped if it was not; its page flags */
    EFFECT_UNMAP,        /* a range */
    EFFECT_ZERO,         /* a range */
    EFFECT_MOVE,         /* a range; the address that its contents go to */
    EFFECT_SHARE,        /* a range; a file, and the offset in it */
    EFFECT_SHARE_AGAIN,  /* a range; the address of the pages that it shows as well */
    EFFECT_FILE_SIZE,    /* a file, which is made if it is new, and its size */
    EFFECT_FILE_BYTES,   /* a file and an offset; the bytes */
    EFFECT_FILE_ENDS,    /* a file that no later effect names */
    EFFECT_PRINT,        /* a standard stream; the bytes */
    EFFECT_PRINT_MEMORY, /* a range; a standard stream, and the digest of the bytes */
    EFFECT_RETURN,       /* a task, and the result of its call */
    EFFECT_NO_RETURN,    /* a task that ended in its call */
    EFFECT_UNKNOWN_CALL, /* its number */
    EFFECT_TASK_ENDS,    /* the task */
};

enum cause {
    CAUSE_DUE, /* the start, a count that was reached, or the rest of the group before */
    CAUSE_SYSTEM,
    CAUSE_OUTPUT, /* a system call that is given a standard stream to write to */
    CAUSE_FAULT,
};

#define EFFECT_PIECE_BYTES MIB(1)
enum { REGISTER_WORDS = sizeof(struct registers) / sizeof(uint64_t) };

struct run_status {
    uint64_t space, process, task; /* that run next */
    uint64_t due;                  /* the count at which the kernel wants the processor */
    uint64_t first_ending, first_code, first_ended_at;
    uint64_t ending, code; /* of the run */
    uint64_t last_outside_signal;
    uint64_t depends_on_timing;
    uint64_t task_has_exited;
};

struct program_facts {
    guest_addr entry;
    struct range interpreter;
    struct range stack;
    char hash[STATE_HASH_DIGITS];
};

static inline uint64_t registers_digest(const struct registers *registers)
{
    return XXH3_64bits(registers, offsetof(struct registers, fs_base));
}

#endif
