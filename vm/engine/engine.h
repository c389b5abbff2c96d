/* vm/engine/engine.h - runs guest instructions until something needs attention.
 *
 * Counts, stops and faults are precise. Between runs the state is the only authority, so callers
 * may change registers and memory freely. A thread runs one engine at a time.
 */
#ifndef ASCVM_VM_ENGINE_ENGINE_H
#define ASCVM_VM_ENGINE_ENGINE_H

#include "vm/code/blocks.h"
#include "vm/code/dependences.h"
#include "vm/engine/cpu_model.h"
#include "vm/engine/in_place/claims.h"
#include "vm/engine/paging.h"
#include "vm/engine/segment.h"

enum engine_kind { ENGINE_UNICORN, ENGINE_NATIVE };

struct engine_config {
    enum engine_kind kind;
    enum cpu_model model;
    /* A tracked engine belongs to a worker process. It never changes the state's memory. */
    bool tracked;
    /* Unicorn takes longer to start than a short program takes to step, so by default the stepper
     * runs the first instructions. */
    bool skip_warm_up;
    /* For version 1 recordings: the default engine departs from the processor as it did then, in
     * undefined flags, NaNs, the denormal flag and alignment. */
    bool unicorn_quirks;
};

#define UNLIMITED UINT64_MAX

/* An entry must end this many instructions before an exact limit: the flags it leaves may be
 * ones that no instruction reads, and those are overwritten within this distance. */
enum { EXACT_MARGIN = 2048 };

struct run_limits {
    uint64_t budget;   /* stop at a block boundary soon after this many instructions */
    uint64_t exact;    /* stop after exactly this many */
    uint64_t arrivals; /* stop at the watched address once it has been passed this often */
};

enum stop_reason {
    STOP_BUDGET,
    STOP_EXACT,
    STOP_ARRIVAL,
    STOP_PROBE,
    STOP_INTERRUPT,
    STOP_SYSTEM, /* before a KIND_SYSTEM instruction */
    STOP_FAULT,
};

struct stop {
    enum stop_reason reason;
    guest_addr address; /* rip */
    uint64_t instructions;
    uint64_t arrivals; /* how often the watched address was passed */
    int signal;
    int code; /* for SIGFPE, the si_code */
    guest_addr fault_address;
};

struct engine;

/* The native engine needs memory at its own addresses, and Unicorn needs it elsewhere. */
struct engine *engine_create(struct state *state, struct engine_config config, GError **error);
void engine_destroy(struct engine *engine);

struct stop engine_run(struct engine *engine, struct run_limits limits);

/* Makes this run, or else the next, stop soon. Safe in a signal handler. */
void engine_interrupt(struct engine *engine);
bool engine_is_interrupted(const struct engine *engine);

/* While `*request` is not zero, runs end as if their budget had, at the next chance. */
void engine_heed(struct engine *engine, const _Atomic uint32_t *request);

/* The address whose arrivals are counted; 0 for none. */
void engine_watch(struct engine *engine, guest_addr address);
/* For a watched loop in a recursive function: arrivals with rsp below `floor` pass uncounted. One
 * above it stops the run like a probe, and so does reaching `exit` unless below. 0 for no floor. */
void engine_set_floor(struct engine *engine, guest_addr floor, guest_addr exit);
/* For the native engine: has `claims` decide on every access, and watches `head` meanwhile. That
 * code is kept apart for each head, so turning to it again costs nothing. NULL ends it. */
void engine_check_accesses(struct engine *engine, guest_addr head, struct claims *claims);
/* Stops a run, once, when a block next starts at `address`, other than the run's first. */
void engine_probe(struct engine *engine, guest_addr address);
void engine_remove_probe(struct engine *engine, guest_addr address);
/* `found` is told of each direct call and backward branch, as the code is first reached. */
void engine_report_branches(struct engine *engine,
                            void (*found)(void *context, const struct instruction *branch),
                            void *context);

/* Steps every instruction, and tells `observe` of each; NULL ends that. */
void engine_observe(struct engine *engine,
                    void (*observe)(void *context, const struct execution *execution),
                    void *context);
/* Lets a tracked engine run a slice: a copy of `code`, at SLICE_ADDRESS. */
void engine_lend_code(struct engine *engine, const uint8_t *code, size_t size);

/* Code is stepped while paging is on, and stays decoded until it is written or this forgets it. */
void engine_set_paging(struct engine *engine, struct paging paging);
void engine_forget_code(struct engine *engine);

/* The decoded code, valid until the next run. */
struct code *engine_code(struct engine *engine);

/* For a tracked engine: every run between these two adds to one segment. */
bool engine_begin_segment(struct engine *engine, const struct segment_start *start);
struct segment_result engine_end_segment(struct engine *engine);
/* For a segment in place whose iterations have shown which scratch bytes they write first. It takes
 * the others to be read, and so need not track any of them further. */
void engine_settle_scratch(struct engine *engine);
/* True when the segment has `pages` private pages or a long log, or can no longer succeed. */
bool engine_segment_is_full(const struct engine *engine, uint32_t pages);
/* How many pieces of code it has translated so far. */
uint64_t engine_translations(const struct engine *engine);
/* Forgets what it has learnt about which memory changes. For when another loop begins. */
void engine_reset_tracking(struct engine *engine);

#endif
