/* vm/findings.h - what speculation did, summed over the programs of a run. */
#ifndef ASCVM_VM_FINDINGS_H
#define ASCVM_VM_FINDINGS_H

#include "vm/linux/kernel.h"
#include "vm/speculate/schedule/speculator.h"

struct findings {
    struct tally tally;
    struct clock clock;
    struct learner_scores scores;
    json_t *loops; /* an array, most useful first; NULL if nobody will read it */
};

/* For a speculator whose program is ending. */
void findings_add(struct findings *findings, const struct speculator *speculator,
                  const struct speculation_options *options, struct symbols *symbols);

#endif
