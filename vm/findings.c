#include "vm/findings.h"

#include <inttypes.h>

enum { MAX_LISTED_LOOPS = 32 };

static json_t *text_of(char *owned)
{
    g_autofree char *text = owned;
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

static json_t *address_of(guest_addr address)
{
    return json_sprintf("0x%" PRIx64, address);
}

static json_t *word_name(struct names *names, guest_addr address)
{
    if (is_register_address(address))
        return text_of(registers_name(address - REGISTER_PAGE));
    g_autofree char *place = names_place(names, address);
    return text_of(g_strdup_printf("0x%" PRIx64 " (%s)", address, place));
}

static json_t *loop_object(const struct speculation_options *options, struct names *names,
                           const struct loop *loop)
{
    struct model_summary summary = model_summarize(loop->model);
    json_t *learners = json_array();
    json_t *culprits = json_array();
    for (size_t i = 0; summary.learners[i]; i++)
        json_array_append_new(learners, json_string(summary.learners[i]));
    if (summary.sliced)
        json_array_append_new(learners, json_string("slice"));
    for (size_t i = 0; i < summary.culprit_count; i++)
        json_array_append_new(culprits, word_name(names, summary.culprits[i]));
    json_t *trained = options->trained && options->trained->head == loop->head
                          ? json_pack("{sI sI sb}", "hits", (json_int_t)loop->trained_hits,
                                      "misses", (json_int_t)loop->trained_misses, "abandoned",
                                      !model_is_trained(loop->model))
                          : NULL;
    json_t *speedup =
        options->simulates && loop->time_followed > 0
            ? json_real(options->costs.of[COST_INSTRUCTION] * (double)loop->instructions_followed /
                        (double)loop->time_followed)
            : NULL;
    return json_pack(
        "{so so sI sI sI sI sI sI so si si si so sI so* so*}", "address", address_of(loop->head),
        "symbol", text_of(names_describe(names, loop->head)), "period",
        (json_int_t)loop->record.period, "bits_changed", (json_int_t)summary.bits_changed,
        "bits_predicted", (json_int_t)summary.bits_predicted, "hits", (json_int_t)loop->hits,
        "misses", (json_int_t)loop->misses, "instructions_skipped",
        (json_int_t)loop->instructions_skipped, "learners", learners, "words_folded",
        (int)summary.words_folded, "words_replayed", (int)summary.words_replayed, "words_guarded",
        (int)summary.words_guarded, "mispredicted", culprits, "arrivals_before_first_job",
        (json_int_t)loop->arrivals_before_job, "model", trained, "simulated_speedup", speedup);
}

static bool is_more_useful(const struct loop *loop, const json_t *listed)
{
    const uint64_t skipped =
        (uint64_t)json_integer_value(json_object_get(listed, "instructions_skipped"));
    return loop->instructions_skipped != skipped
               ? loop->instructions_skipped > skipped
               : loop->misses > (uint64_t)json_integer_value(json_object_get(listed, "misses"));
}

static void list_loop(json_t *loops, const struct loop *loop,
                      const struct speculation_options *options, struct symbols *symbols)
{
    size_t place = 0;
    while (place < json_array_size(loops) && !is_more_useful(loop, json_array_get(loops, place)))
        place++;
    if (place < MAX_LISTED_LOOPS)
        json_array_insert_new(loops, place, loop_object(options, symbols_names(symbols), loop));
    json_array_remove(loops, MAX_LISTED_LOOPS);
}

static void add_counts(uint64_t *sums, const uint64_t *counts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += counts[i];
}

void findings_add(struct findings *findings, const struct speculator *speculator,
                  const struct speculation_options *options, struct symbols *symbols)
{
    const struct clock *clock = &speculator_main_run(speculator)->clock;
    const struct learner_scores *scores = speculator_scores(speculator);
    const GPtrArray *loops = speculator_loops(speculator);
    add_counts((uint64_t *)&findings->tally,
               (const uint64_t *)&speculator_main_run(speculator)->tally,
               sizeof(struct tally) / sizeof(uint64_t));
    add_counts(findings->scores.predictions, scores->predictions, LEARNER_COUNT);
    add_counts(findings->scores.right, scores->right, LEARNER_COUNT);
    add_counts(findings->clock.charged, clock->charged, COST_COUNT);
    add_counts(findings->clock.nanoseconds, clock->nanoseconds, COST_COUNT);
    add_counts(findings->clock.units, clock->units, COST_COUNT);
    findings->clock.virtual_now += clock->virtual_now;
    for (guint i = 0; findings->loops && i < loops->len; i++)
        if (((struct loop *)loops->pdata[i])->model)
            list_loop(findings->loops, loops->pdata[i], options, symbols);
}
