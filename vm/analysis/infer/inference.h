/* vm/analysis/infer/inference.h - finds by trial which relaxed model a program's output can stand,
 * after ALTER. */
#ifndef ASCVM_VM_ANALYSIS_INFER_INFERENCE_H
#define ASCVM_VM_ANALYSIS_INFER_INFERENCE_H

#include "vm/vm.h"

struct inference_options {
    double tolerance;       /* relative */
    double timeout_seconds; /* for one trial; 0 to go by the exact run's time */
    /* Is told of each trial as it ends. */
    void (*tried)(const json_t *trial);
};

/* The report of docs/analysis.md, for the caller to release. NULL if the exact run fails. */
json_t *infer(const struct vm_options *run, const struct inference_options *options,
              GError **error);

#endif
