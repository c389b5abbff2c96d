/* vm/debug/breakpoints.h - a debugger's breakpoints and watchpoints in one address space.
 *
 * A planted breakpoint is an int3 in the guest's memory. That changes its page, so no entry made
 * before can be taken, and a worker that reaches it makes none. Speculation goes on elsewhere. The
 * other two kinds leave memory alone, and need the run to go one instruction at a time. So does the
 * first kind in code that is writable or shared.
 */
#ifndef ASCVM_VM_DEBUG_BREAKPOINTS_H
#define ASCVM_VM_DEBUG_BREAKPOINTS_H

#include "vm/engine/engine.h"

enum breakpoint_kind { BREAK_PLANTED, BREAK_STEPPED, BREAK_ON_CHANGE };

struct breakpoint {
    enum breakpoint_kind kind;
    guest_addr address;
    unsigned size; /* of what is watched: up to 8 bytes */
};

struct breakpoints;

struct breakpoints *breakpoints_create(struct state *state);
/* Puts memory back as it was. */
void breakpoints_destroy(struct breakpoints *breakpoints);

/* False if it cannot be there. Neither touches memory. */
bool breakpoints_add(struct breakpoints *breakpoints, struct breakpoint breakpoint);
void breakpoints_remove(struct breakpoints *breakpoints, struct breakpoint breakpoint);

/* Before a run of the engine. */
void breakpoints_plant(struct breakpoints *breakpoints, struct engine *engine);
/* Before anything that must not meet them, such as a fork. */
void breakpoints_lift(struct breakpoints *breakpoints);
/* After planting. */
bool breakpoints_need_steps(const struct breakpoints *breakpoints);

/* The one at rip, or NULL. */
const struct breakpoint *breakpoints_reached(const struct breakpoints *breakpoints);
/* One whose bytes have changed since the last call, or NULL. */
const struct breakpoint *breakpoints_changed(struct breakpoints *breakpoints);

/* Reads memory as it is without them, up to the first page that is not mapped or not readable. */
size_t breakpoints_read(const struct breakpoints *breakpoints, guest_addr address, uint8_t *bytes,
                        size_t size);

#endif
