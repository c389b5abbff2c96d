/* vm/analysis/infer/trial.h - runs a program in a process apart, to see what it would do. Every
 * trial gets the same standard input, and none changes a file. */
#ifndef ASCVM_VM_ANALYSIS_INFER_TRIAL_H
#define ASCVM_VM_ANALYSIS_INFER_TRIAL_H

#include "vm/relax/relaxation.h"

struct trial_request {
    struct vm_options options;
    bool relaxes; /* else the run is exact, and is analyzed */
    enum relaxed_model model;
    double timeout_seconds; /* 0 for none */
};

struct trial_outcome {
    bool timed_out;
    enum vm_stop stop;
    int exit_status;
    uint64_t instructions;
    double seconds;
    char *message;  /* may be NULL */
    GBytes *output; /* standard output, then the files that it wrote */
    json_t *report; /* the analysis, or what was relaxed; NULL if the run did not end by itself */
};

/* As much of ascvm's standard input as trials have asked for. A terminal counts as empty. */
struct trial_input {
    GByteArray *bytes;
    bool has_ended;
};

/* False if the trial could not be started. Else `trial_outcome_clear` is due. */
bool trial_run(const struct trial_request *request, struct trial_input *input,
               struct trial_outcome *outcome, GError **error);
void trial_outcome_clear(struct trial_outcome *outcome);

#endif
