#include "vm/analysis/infer/inference.h"

#include "state/failure.h"
#include "traces/tolerance.h"
#include "vm/analysis/infer/trial.h"

#include <math.h>
#include <unistd.h>

enum { INFERENCE_FORMAT = 1, MOST_LOOPS = 8, TIMEOUT_FACTOR = 10, LEAST_TIMEOUT_SECONDS = 5 };

#define LEAST_SHARE 0.05

struct inference {
    const struct inference_options *options;
    struct trial_request request;
    struct trial_input input;
    struct trial_outcome exact;
    json_t *trials;
    json_t *best; /* borrowed from them, or NULL */
};

static double total(const struct trial_outcome *outcome, const char *key)
{
    const json_t *loops = json_object_get(outcome->report, "loops");
    double sum = 0;
    for (size_t i = 0; i < json_array_size(loops); i++)
        sum += json_number_value(json_object_get(json_array_get(loops, i), key));
    return sum;
}

/* Rounds that fail are tried ever more rarely, so what tells is how much was left to run alone. */
static const char *judge(const struct inference *inference, const struct trial_outcome *outcome,
                         double share, double difference)
{
    const double crashes = total(outcome, "crashes");
    const double conflicts = total(outcome, "conflicts") + total(outcome, "refusals");
    if (outcome->timed_out)
        return "timeout";
    if (outcome->stop != inference->exact.stop)
        return "crash";
    if (outcome->exit_status != inference->exact.exit_status ||
        difference > inference->options->tolerance)
        return "mismatch";
    if (crashes + conflicts > 0 &&
        total(outcome, "instructions") < share * (double)outcome->instructions / 2)
        return crashes > conflicts ? "crash" : "contention";
    return total(outcome, "commits") > 0 ? "success" : "unused";
}

static double estimate_of(const json_t *trial)
{
    return json_number_value(json_object_get(trial, "estimated_speedup"));
}

/* With no `loop`, the run chooses its own, as it does without --at. */
static bool try_model(struct inference *inference, json_t *loop, enum relaxed_model model,
                      GError **error)
{
    const double margin = 1.02; /* by which a trial must beat the exact run, and earlier trials */
    struct trial_outcome outcome;
    inference->request.options.at = json_string_value(json_object_get(loop, "address"));
    inference->request.model = model;
    if (!trial_run(&inference->request, &inference->input, &outcome, error))
        return false;
    const double share = loop ? json_number_value(json_object_get(loop, "share")) : 1;
    const double difference = output_difference(inference->exact.output, outcome.output);
    const char *result = judge(inference, &outcome, share, difference);
    const double work = (double)outcome.instructions - total(&outcome, "estimated_saving");
    json_t *trial = json_pack(
        "{sO? sO? sO? sO? ss ss so? sI sI sf sf}", "address", json_object_get(loop, "address"),
        "symbol", json_object_get(loop, "symbol"), "file", json_object_get(loop, "file"), "line",
        json_object_get(loop, "line"), "model", relaxed_model_names[model], "result", result,
        "difference", json_real(difference), "commits", (json_int_t)total(&outcome, "commits"),
        "conflicts", (json_int_t)total(&outcome, "conflicts"), "estimated_speedup",
        work > 0 ? (double)inference->exact.instructions / work : 0, "seconds", outcome.seconds);
    json_array_append_new(inference->trials, trial);
    if (g_str_equal(result, "success") &&
        estimate_of(trial) > margin * MAX(estimate_of(inference->best), 1))
        inference->best = trial;
    inference->options->tried(trial);
    trial_outcome_clear(&outcome);
    return true;
}

static bool try_models(struct inference *inference, json_t *loop, GError **error)
{
    return try_model(inference, loop, MODEL_STALE_READS, error) &&
           try_model(inference, loop, MODEL_OUT_OF_ORDER, error);
}

static bool try_loops(struct inference *inference, GError **error)
{
    const json_t *loops = json_object_get(inference->exact.report, "loops");
    const double timeout = inference->options->timeout_seconds;
    inference->request.relaxes = true;
    inference->request.timeout_seconds =
        timeout > 0 ? timeout : LEAST_TIMEOUT_SECONDS + TIMEOUT_FACTOR * inference->exact.seconds;
    for (size_t i = 0; i < MIN(json_array_size(loops), MOST_LOOPS); i++) {
        json_t *loop = json_array_get(loops, i);
        if (json_number_value(json_object_get(loop, "share")) >= LEAST_SHARE &&
            !try_models(inference, loop, error))
            return false;
    }
    return !inference->best || try_models(inference, NULL, error);
}

json_t *infer(const struct vm_options *run, const struct inference_options *options, GError **error)
{
    g_autoptr(GByteArray) input = g_byte_array_new();
    g_autoptr(json_t) trials = json_array();
    struct inference inference = {.options = options,
                                  .request = {.options = *run},
                                  .input = {input, isatty(STDIN_FILENO)},
                                  .trials = trials};
    const struct trial_outcome *exact = &inference.exact;
    json_t *report = NULL;
    if (!trial_run(&inference.request, &inference.input, &inference.exact, error))
        return NULL;
    if (exact->stop == VM_FAILED)
        fail(error, (enum failure_status)exact->exit_status, "%s", exact->message);
    else if (exact->stop != VM_EXITED)
        fail(
            error, STATUS_FAILED,
            "the exact run did not finish (status %d), so there is nothing to compare with; try it "
            "with `ascvm run`",
            exact->exit_status);
    else if (try_loops(&inference, error))
        report = json_pack("{si sf s{si sI sf} sO sO?}", "format", INFERENCE_FORMAT, "tolerance",
                           options->tolerance, "exact", "exit_status", exact->exit_status,
                           "output_bytes", (json_int_t)g_bytes_get_size(exact->output), "seconds",
                           exact->seconds, "trials", trials, "best", inference.best);
    trial_outcome_clear(&inference.exact);
    return report;
}
