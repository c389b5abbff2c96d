#include "tools/stats.h"

#include "vm/manifest.h"

#include <Zydis/Zydis.h>
#include <string.h>
#include <sys/resource.h>
#include <unicorn/unicorn.h>

enum { STATS_FORMAT = 1 };

static json_t *causes_object(const struct tally *tally)
{
    static const char *const names[MISS_CAUSES] = {
        "mispredicted",   "page_changed",       "no_access", "past_horizon",
        "replay_refused", "carried_value_used", "no_entry"};
    json_t *causes = json_object();
    for (size_t i = 0; i < MISS_CAUSES; i++)
        json_object_set_new(causes, names[i], json_integer((json_int_t)tally->misses_by_cause[i]));
    return causes;
}

static json_t *learners_object(const struct vm *vm)
{
    const struct learner_scores *scores = vm ? &vm->findings.scores : NULL;
    json_t *learners = json_object();
    for (size_t i = 0; i < LEARNER_COUNT && scores; i++)
        if (scores->predictions[i] > 0)
            json_object_set_new(
                learners, learner_at(i)->name,
                json_pack("{sI sI sf}", "predictions", (json_int_t)scores->predictions[i], "right",
                          (json_int_t)scores->right[i], "accuracy",
                          (double)scores->right[i] / (double)scores->predictions[i]));
    return learners;
}

static json_t *speculation_object(const struct vm_options *options, const struct vm *vm,
                                  const struct tally *tally)
{
    return json_pack(
        "{si sI sI so sI sI s{sI sI sI} sI sI so so}", "workers",
        options->plain ? 0 : (int)options->speculation.workers, "hits", (json_int_t)tally->hits,
        "misses", (json_int_t)tally->misses, "misses_by_cause", causes_object(tally),
        "jobs_dropped", (json_int_t)tally->dropped, "stitched", (json_int_t)tally->stitched,
        "in_place", "kept", (json_int_t)tally->kept_in_place, "undone", (json_int_t)tally->undone,
        "bytes_logged", (json_int_t)tally->bytes_logged, "instructions_skipped",
        (json_int_t)tally->instructions_skipped, "instructions_wasted",
        (json_int_t)tally_instructions_wasted(tally), "learners", learners_object(vm), "loops",
        vm ? json_incref(vm->findings.loops) : json_array());
}

static json_t *options_object(const struct vm_options *options, const struct vm *vm)
{
    const struct speculation_options *speculation = &options->speculation;
    json_t *learners = json_array();
    char hash[STATE_HASH_DIGITS + 1] = "";
    FOR_EACH_BIT(index, speculation->learners.members)
        json_array_append_new(learners, json_string(learner_at(index)->name));
    if (speculation->learners.garbage)
        json_array_append_new(learners, json_string("garbage"));
    if (vm && vm->trained) {
        g_autoptr(json_t) model = trained_model_to_json(vm->trained);
        g_autofree char *text = json_dumps(model, JSON_COMPACT);
        hash_to_text(XXH3_128bits(text, strlen(text)), hash);
    }
    json_t *tuning = json_object();
    for (size_t i = 0; i < TUNING_COUNT; i++)
        json_object_set_new(tuning, tuning_table[i].name, json_real(speculation->tuning.values[i]));
    return json_pack("{sb sb sb sb sb sb sb sI so? sI so ss? ss so}", "plain", options->plain,
                     "tracked", options->tracked, "verify", speculation->verify, "lockstep",
                     speculation->lockstep, "masks", !speculation->unmasked, "stitching",
                     !speculation->unstitched, "in_place", !speculation->never_in_place,
                     "cache_limit", (json_int_t)speculation->cache_bytes, "at",
                     options->at ? text_to_json(options->at) : NULL, "period",
                     (json_int_t)speculation->period, "learners", learners, "model_hash",
                     *hash ? hash : NULL, "policy", speculation->policy->name, "tuning", tuning);
}

/* The environment may hold secrets, so only its hash is given. */
static json_t *manifest_object(const struct vm_options *options, const struct vm *vm)
{
    json_t *manifest = manifest_create(options);
    g_autofree char *environment =
        json_dumps(json_object_get(manifest, "environment"), JSON_COMPACT);
    char environment_hash[STATE_HASH_DIGITS + 1];
    char input_hash[STATE_HASH_DIGITS + 1] = "";
    hash_to_text(XXH3_128bits(environment, strlen(environment)), environment_hash);
    if (vm)
        kernel_input_hash(vm->kernel, input_hash);
    json_object_del(manifest, "environment");
    json_object_update_new(
        manifest,
        json_pack("{ss ss ss so s{so so}}", "program_hash", vm ? vm->program_hash : "",
                  "input_hash", input_hash, "environment_hash", environment_hash, "options",
                  options_object(options, vm), "libraries", "unicorn",
                  json_sprintf("%d.%d.%d", UC_API_MAJOR, UC_API_MINOR, UC_API_PATCH), "zydis",
                  json_sprintf("%d.%d", ZYDIS_VERSION_MAJOR(ZydisGetVersion()),
                               ZYDIS_VERSION_MINOR(ZydisGetVersion()))));
    return manifest;
}

/* NULL unless the run was simulated. */
static json_t *simulation_object(const struct speculation_options *options,
                                 const struct tally *tally, const struct clock *clock)
{
    if (!options->simulates)
        return NULL;
    double alone = options->costs.of[COST_INSTRUCTION] *
                   (double)(tally->main_instructions + tally->instructions_skipped);
    json_t *costs = json_object();
    json_t *spent = json_object();
    uint64_t waiting = clock->virtual_now;
    for (size_t i = 0; i < COST_COUNT; i++) {
        json_object_set_new(costs, cost_table[i].name, json_real(options->costs.of[i]));
        if (clock->charged[i] > 0)
            json_object_set_new(spent, cost_table[i].name,
                                json_real((double)clock->charged[i] / 1e9));
        waiting -= clock->charged[i];
    }
    json_object_set_new(spent, "waiting", json_real((double)waiting / 1e9));
    return json_pack("{si sf sf so sf so}", "cores", (int)options->workers + 1, "speedup",
                     clock->virtual_now > 0 ? alone / (double)clock->virtual_now : 1, "seconds",
                     (double)clock->virtual_now / 1e9, "seconds_by_cost", spent,
                     "worker_efficiency", tally_worker_efficiency(tally), "costs", costs);
}

static json_t *host_object(const struct tally *tally, const struct clock *clock,
                           double wall_seconds)
{
    struct rusage usage = {0};
    json_t *costs = json_object();
    getrusage(RUSAGE_SELF, &usage);
    for (size_t i = 0; i < COST_COUNT; i++)
        if (clock->units[i] > 0)
            json_object_set_new(costs, cost_table[i].name,
                                json_real((double)clock->nanoseconds[i] / (double)clock->units[i]));
    return json_pack("{sf sf sI so}", "wall_seconds", wall_seconds, "worker_efficiency",
                     tally_worker_efficiency(tally), "peak_rss_bytes",
                     (json_int_t)usage.ru_maxrss * 1024, "costs", costs);
}

json_t *stats_create(const struct vm_options *options, const struct vm *vm,
                     const struct vm_outcome *outcome, double wall_seconds)
{
    options = vm ? &vm->options : options;
    const struct tally tally = vm ? vm->findings.tally : (struct tally){0};
    const struct clock clock = vm ? vm->findings.clock : (struct clock){0};
    return json_pack("{si so so so so* so}", "format", STATS_FORMAT, "manifest",
                     manifest_object(options, vm), "run", run_summary(options, vm, outcome),
                     "speculation", speculation_object(options, vm, &tally), "simulation",
                     simulation_object(&options->speculation, &tally, &clock), "host",
                     host_object(&tally, &clock, wall_seconds));
}
