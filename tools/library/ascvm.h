/* ascvm.h - runs guests, reads traces and adds learners. Link with `pkg-config --libs ascvm`. */
#ifndef ASCVM_H
#define ASCVM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Does what `ascvm run ARGUMENTS...` does, in a child process, and returns its exit status. The
 * list ends with NULL. Unless `stats` is NULL, it gets the JSON of --stats, or NULL if the
 * arguments were refused; the caller frees it. The native engine needs a position-independent
 * program. */
int ascvm_run(const char *const *arguments, char **stats);

/* Predicts one word of a loop's state, or half of one, from its own past. */
struct ascvm_learner {
    const char *name; /* for --learner and the statistics: letters, digits, - and _ */
    size_t model_bytes;
    size_t least_values;
    /* `values` are those at the last `count` units, oldest first, and have `bits` bits: 32 or 64.
     * The model is zeroed, or as an earlier call left it. False if they are not of its kind. */
    bool (*fit)(void *model, const uint64_t *values, size_t count, unsigned bits);
    /* The value `distance` units after `latest`. A wrong one costs time only. */
    uint64_t (*predict)(const void *model, uint64_t latest, uint64_t distance);
};

/* For all later runs, which try it after ascvm's own. It must last as long. False if its name is
 * taken or not allowed, a function is missing, or four have been added already. Not thread-safe. */
bool ascvm_add_learner(const struct ascvm_learner *learner);

/* A trace, played from its initial state. */
struct ascvm_trace;

struct ascvm_record {
    uint64_t instructions; /* in it */
    uint64_t arrivals;     /* at its loop's head, if it is a unit; else 0 */
    uint64_t rip;          /* after it, as are these: */
    uint64_t gpr[16];      /* rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15 */
};

/* Never NULL: ask `ascvm_trace_error`. */
struct ascvm_trace *ascvm_trace_open(const char *path);
/* Accepts NULL. */
void ascvm_trace_close(struct ascvm_trace *trace);
/* Applies the next record. False at the end, and on an error. */
bool ascvm_trace_next(struct ascvm_trace *trace, struct ascvm_record *record);
/* Reads the guest's memory as it is after the last record. False if it is not readable. */
bool ascvm_trace_read(const struct ascvm_trace *trace, uint64_t address, void *bytes, size_t size);
/* What went wrong, or NULL. It lasts until the trace is closed. */
const char *ascvm_trace_error(const struct ascvm_trace *trace);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
