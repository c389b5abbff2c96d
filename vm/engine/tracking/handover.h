/* vm/engine/tracking/handover.h - lets a tracked engine stand in for the main run's, and stop where
 * that one would. */
#ifndef ASCVM_VM_ENGINE_TRACKING_HANDOVER_H
#define ASCVM_VM_ENGINE_TRACKING_HANDOVER_H

#include "vm/engine/engine.h"

enum { MAX_HANDED_PROBES = 2048 };

struct stop_points {
    guest_addr watch, floor, floor_exit;
    uint32_t probe_count;
    guest_addr probes[MAX_HANDED_PROBES]; /* any beyond these are passed by */
};

void handover_export(const struct engine *engine, struct stop_points *points);
/* Replaces the engine's own. */
void handover_import(struct engine *engine, const struct stop_points *points);
void handover_clear_probes(struct engine *engine);

#endif
