/* vm/analysis/nests/judgement.h - what a loop's dependences allow. docs/analysis.md defines the
 * terms. */
#ifndef ASCVM_VM_ANALYSIS_NESTS_JUDGEMENT_H
#define ASCVM_VM_ANALYSIS_NESTS_JUDGEMENT_H

#include "vm/analysis/nests/roles.h"

enum loop_class {
    CLASS_INDEPENDENT,
    CLASS_REDUCTION,
    CLASS_PREDICTABLE,
    CLASS_PIPELINE,
    CLASS_SERIAL,
};

/* The ways in which iterations can overlap in spite of a binding dependence. */
enum overlap { OVERLAP_NONE, OVERLAP_DISTANCE, OVERLAP_WAVEFRONT, OVERLAP_STAGES, OVERLAP_OUTPUT };

enum legality { NOT_APPLICABLE, NOT_KNOWN, ILLEGAL, LEGAL };

struct judgement {
    enum loop_class class;
    enum overlap overlap;
    /* All but fission are of this loop and the one inside it. */
    enum legality interchange, fission, skewing, tiling;
    int64_t skew; /* the least factor after which the two can be interchanged and tiled */
};

/* The roles must have been assigned. */
struct judgement judgement_of(const struct nest *nest);

#endif
