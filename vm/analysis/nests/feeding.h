/* vm/analysis/nests/feeding.h - which of a nest's sites feed which, however indirectly. */
#ifndef ASCVM_VM_ANALYSIS_NESTS_FEEDING_H
#define ASCVM_VM_ANALYSIS_NESTS_FEEDING_H

#include "vm/analysis/nests/nest.h"

enum direction {
    FORWARD,  /* to the sites that it feeds */
    BACKWARD, /* to those that feed it */
    FORWARD_IN_ITERATION,
};

/* True if both ends lie in the nest, and have run in one visit of it. */
bool link_is_inside(const struct nest *nest, const struct link *link);
/* What it has taken from one iteration of the nest's own loop to a later one, or NULL. */
const struct carry *link_carry(const struct nest *nest, const struct link *link);

/* A set that holds `start` too, and is the caller's. */
GHashTable *sites_reached(const struct nest *nest, const struct site *start,
                          enum direction direction);
/* Adds to a set that was made in the same direction. */
void sites_reach_more(const struct nest *nest, const struct site *start, enum direction direction,
                      GHashTable *reached);

#endif
