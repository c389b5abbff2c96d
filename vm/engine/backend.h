/* vm/engine/backend.h - what the two engines share, and what each must supply. */
#ifndef ASCVM_VM_ENGINE_BACKEND_H
#define ASCVM_VM_ENGINE_BACKEND_H

#include "vm/engine/engine.h"
#include "vm/engine/stepper/stepper.h"

#include <signal.h>

/* A backend runs whole blocks quickly and leaves the rest to the stepper. Optional members may be
 * NULL. */
struct backend {
    bool loses_flags; /* it would rather be `hopeful` */
    void *(*create)(struct engine *engine, GError **error);
    void (*destroy)(void *self);
    /* Runs until `engine_should_stop`, or until the stepper is needed. It then sets `step_next`,
     * or `owed` if it stopped inside a block. */
    void (*run)(void *self);
    /* The instructions decoded from this page are about to be freed. */
    void (*forget_code)(void *self, guest_addr page);
    /* The watch or a probe at this address was set or cleared. */
    void (*attend)(void *self, guest_addr address, bool watch_changed);
    void (*remapped)(void *self, struct range range);                  /* optional */
    void (*closed)(void *self, struct range range, enum openness was); /* of the view */
    void (*begin_segment)(void *self, bool plan_changed, bool resets_tracking);
    /* Optional, for signal handlers. `catch_signal` returns true if the backend's code raised it.
     */
    bool (*catch_signal)(void *self, const siginfo_t *info, ucontext_t *context);
    void (*interrupt)(void *self);
};

extern const struct backend unicorn_backend;
extern const struct backend native_backend;

struct engine {
    const struct backend *backend;
    void *self;
    struct state *state;
    struct code *code;
    struct tracker *tracker; /* NULL unless tracked */
    struct stepper stepper;
    GHashTable *flow_states;
    uint64_t epoch;      /* of the change log, as far as it has been acted on */
    int64_t warm_up;     /* instructions left to the stepper before the backend first runs */
    uint64_t translated; /* traces, in all */
    guest_addr watch;
    struct claims *claims;      /* NULL unless accesses are checked */
    uint32_t region;            /* then, a number for the watched address; else 0 */
    GHashTable *regions;        /* address -> its number */
    guest_addr unchecked_watch; /* the one that returns afterwards */
    guest_addr floor;
    guest_addr floor_exit;
    GHashTable *probes;
    void (*found_branch)(void *context, const struct instruction *branch);
    void *found_branch_context;
    void (*observe)(void *context, const struct execution *execution);
    void *observe_context;
    uint8_t *lent_code; /* SLICE_CODE_BYTES of it, or NULL */
    const _Atomic uint32_t *request;
    volatile sig_atomic_t interrupted;
    volatile guest_addr bus_error;
    volatile int trap_code;
    bool unicorn_quirks;
    unsigned mode; /* in which the code was decoded */

    /* The current run. */
    int64_t budget;
    uint64_t arrivals_left;
    bool exact;     /* the budget must not be overrun by more than two blocks */
    bool step_next; /* the block at rip is for the stepper */
    uint32_t owed;  /* instructions of a begun block that must run before any stop */
    bool leaving_probe;
    bool stopped;
    struct stop stop;

    /* The current segment. */
    struct entry_header segment;
    struct carry_plan plan;
    bool runs_slice;
    bool segment_failed;
    bool resets_tracking;
    uint32_t misrouted_region; /* whose accesses must be sorted anew; or 0 */
};

/* Forgets the code that a new mode, or a change of memory, has made stale. */
void engine_catch_up(struct engine *engine);

bool engine_has_probe(const struct engine *engine, guest_addr address);

/* True if a backend must leave the block at `address` to the stepper unless rsp is below the floor.
 */
static inline bool engine_is_floored(const struct engine *engine, guest_addr address)
{
    return engine->floor != 0 && (address == engine->watch || address == engine->floor_exit);
}

/* True if a backend counts an arrival when it runs the block at `address`. */
static inline bool engine_counts_at(const struct engine *engine, guest_addr address)
{
    return address == engine->watch && engine->floor == 0;
}

/* True if the state, with rip at `address`, is an arrival. */
static inline bool engine_is_arrival(const struct engine *engine, guest_addr address)
{
    return address == engine->watch && engine->state->registers.gpr[RSP] >= engine->floor;
}

/* True if a block may not start at `address` without the engine's attention. */
bool engine_should_stop(const struct engine *engine, guest_addr address);

/* Notes that a block runs. A guest that jumps to where a slice lies would really have faulted. */
static inline void engine_note_block(struct engine *engine, guest_addr address)
{
    engine->segment_failed |= address < GUEST_FLOOR && !engine->runs_slice;
}

/* Steps at most `most` instructions of the block at rip, and charges them. Arrivals are the
 * caller's to count. */
void engine_step(struct engine *engine, uint32_t most);

/* Equal states give equal pointers, which last as long as the engine. */
const struct flow_state *engine_intern_flow(struct engine *engine, const struct flow_state *state);

/* traps.c: sends the host's faults to `engine`, or no longer. */
void traps_route_to(struct engine *engine);
void traps_forget(const struct engine *engine);

#endif
