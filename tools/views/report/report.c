/* tools/views/report/report.c - --report: turns a run's history into the data that report.js draws.
 */
#include "tools/views/report/history.h"
#include "tools/views/report/page.h"
#include "tools/views/view.h"
#include "tools/views/wording.h"
#include "traces/output.h"

#include <inttypes.h>

enum { SHOWN_LOOPS = 6, KEPT_OUTPUT_BYTES = 8192 };

struct report {
    const struct vm_options *options;
    struct output *file;
    struct history *history;
    GByteArray *output; /* the start of the guest's */
    uint64_t output_size;
};

static json_t *number(uint64_t value)
{
    return json_integer((json_int_t)value);
}

/* JavaScript's numbers have too few bits for a word. */
static json_t *hexadecimal(uint64_t value)
{
    return json_sprintf("%" PRIx64, value);
}

static json_t *text_of(char *owned)
{
    g_autofree char *text = owned;
    return json_string(text);
}

/* Start and length, one span after another. */
static json_t *spans_json(const GArray *spans)
{
    json_t *numbers = json_array();
    for (guint i = 0; i < spans->len; i++) {
        const struct span *span = &g_array_index(spans, struct span, i);
        json_array_append_new(numbers, number(span->start));
        json_array_append_new(numbers, number(span->end - span->start));
    }
    return numbers;
}

static json_t *lanes_json(const struct history *history, unsigned workers)
{
    const unsigned count =
        1 + (workers + history->workers_per_lane - 1) / history->workers_per_lane;
    json_t *lanes = json_array();
    for (unsigned i = 0; i < MIN(count, LANES); i++) {
        json_t *lane =
            json_pack("{so*}", "executing", i == 0 ? spans_json(history->stretches) : NULL);
        for (size_t fate = 0; fate < FATES; fate++)
            json_object_set_new(lane, fate_names[fate], spans_json(history->spans[i][fate]));
        json_array_append_new(lanes, lane);
    }
    return lanes;
}

static json_t *checkpoint_json(const struct checkpoint *checkpoint)
{
    const struct totals *totals = &checkpoint->totals;
    json_t *scores =
        json_pack("{s[oo]}", "workers", number(totals->bits_right), number(totals->bits_checked));
    for (size_t i = 0; i < LEARNER_COUNT; i++)
        if (checkpoint->scores.predictions[i] > 0)
            json_object_set_new(scores, learner_at(i)->name,
                                json_pack("[oo]", number(checkpoint->scores.right[i]),
                                          number(checkpoint->scores.predictions[i])));
    return json_pack("{so so so so so sf so}", "time", number(totals->time), "hits",
                     number(totals->tally.hits), "misses", number(totals->tally.misses), "executed",
                     number(totals->tally.main_instructions), "skipped",
                     number(totals->tally.instructions_skipped), "speedup", totals->speedup,
                     "scores", scores);
}

static json_t *word_json(const struct loop_history *loop, unsigned index)
{
    const struct inspected_word *word = &loop->subject->words[index];
    json_t *values = json_array();
    json_t *wrong = json_object();
    for (guint i = 0; i < loop->sightings.kept->len; i++) {
        const struct sighting *sighting = &g_array_index(loop->sightings.kept, struct sighting, i);
        json_array_append_new(values,
                              index < sighting->word_count
                                  ? hexadecimal(inspected_part(word, sighting->values[index]))
                                  : json_null());
        g_autofree char *key = sighting->wrong[index] ? g_strdup_printf("%u", i) : NULL;
        if (key)
            json_object_set_new(wrong, key,
                                hexadecimal(inspected_part(word, sighting->wrong[index])));
    }
    return json_pack("{ss ss so so so}", "name", subject_variable(loop->subject, word->address),
                     "role", phrase_role(word).text, "misses", number(loop->misses_by_word[index]),
                     "values", values, "wrong", wrong);
}

static json_t *loop_json(const struct loop_history *loop)
{
    const GArray *listing = subject_listing(loop->subject, true);
    json_t *lines = json_array();
    json_t *times = json_array();
    json_t *words = json_array();
    for (guint i = 0; i < listing->len; i++) {
        const struct listing_line *line = &g_array_index(listing, struct listing_line, i);
        json_array_append_new(lines, json_pack("{so* ss ss}", "address",
                                               line->address ? hexadecimal(line->address) : NULL,
                                               "text", line->text, "note", line->note));
    }
    for (guint i = 0; i < loop->sightings.kept->len; i++)
        json_array_append_new(times,
                              number(g_array_index(loop->sightings.kept, struct sighting, i).time));
    for (unsigned i = 0; i < loop->subject->word_count; i++)
        if (loop->subject->words[i].role != ROLE_SCRATCH || loop->misses_by_word[i] > 0)
            json_array_append_new(words, word_json(loop, i));
    return json_pack("{ss so so so so so so so}", "place", subject_place(loop->subject), "hits",
                     number(loop->hits), "misses", number(loop->misses), "skipped",
                     number(loop->instructions_skipped), "stride", number(loop->sightings.stride),
                     "times", times, "words", words, "listing", lines);
}

static gint most_useful_first(gconstpointer a, gconstpointer b)
{
    const struct loop_history *left = *(struct loop_history *const *)a;
    const struct loop_history *right = *(struct loop_history *const *)b;
    const uint64_t left_weight = left->instructions_skipped + left->observations;
    const uint64_t right_weight = right->instructions_skipped + right->observations;
    return (left_weight < right_weight) - (left_weight > right_weight);
}

static json_t *loops_json(struct history *history)
{
    g_autoptr(GPtrArray) ranked = g_ptr_array_new();
    json_t *loops = json_array();
    for (size_t i = 0; i < MAX_SUBJECTS && history->loops[i].subject; i++)
        g_ptr_array_add(ranked, &history->loops[i]);
    g_ptr_array_sort(ranked, most_useful_first);
    for (guint i = 0; i < MIN(ranked->len, SHOWN_LOOPS); i++)
        json_array_append_new(loops, loop_json(ranked->pdata[i]));
    return loops;
}

static json_t *causes_json(const struct tally *tally)
{
    json_t *causes = json_array();
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++)
        if (tally->misses_by_cause[cause] > 0)
            json_array_append_new(causes, json_pack("{ss ss so}", "name", cause_name(cause),
                                                    "meaning", cause_meaning(cause), "count",
                                                    number(tally->misses_by_cause[cause])));
    return causes;
}

static json_t *report_json(const struct report *report, const json_t *stats)
{
    const struct speculation_options *options = &report->options->speculation;
    struct history *history = report->history;
    const struct moment *moment = NULL;
    json_t *news = json_array();
    json_t *checkpoints = json_array();
    g_autoptr(GString) output = g_string_new(NULL);
    append_output(output, report->output->data, report->output->len);
    for (guint i = 0; i < history->headlines->len; i++) {
        moment = &g_array_index(history->headlines, struct moment, i);
        json_array_append_new(news, json_pack("{so so}", "time", number(moment->totals.time),
                                              "text", text_of(sentence_for(moment, options))));
    }
    g_assert(moment && moment->kind == MOMENT_END);
    for (guint i = 0; i < history->checkpoints.kept->len; i++)
        json_array_append_new(checkpoints, checkpoint_json(&g_array_index(history->checkpoints.kept,
                                                                          struct checkpoint, i)));
    return json_pack("{so sO sb si si so so so so so so so ss so}", "command",
                     text_of(command_text(report->options)), "run", json_object_get(stats, "run"),
                     "simulated", options->simulates, "workers", moment->totals.workers,
                     "workersPerLane", history->workers_per_lane, "jobs",
                     number(moment->totals.jobs), "grain", number(history->grain), "news", news,
                     "checkpoints", checkpoints, "lanes",
                     lanes_json(history, moment->totals.workers), "loops", loops_json(history),
                     "causes", causes_json(&moment->totals.tally), "output", output->str,
                     "outputLeftOut", number(report->output_size - report->output->len));
}

static void *open_report(const struct options *options, GError **error)
{
    struct output *file =
        options->report_path ? output_open(options->report_path, OUTPUT_REPORT, error) : NULL;
    if (!file)
        return NULL;
    const struct report report = {
        &options->vm, file, history_create(options->vm.speculation.workers), g_byte_array_new(), 0};
    return g_memdup2(&report, sizeof report);
}

static void show(void *self, const struct moment *moment)
{
    struct report *report = self;
    history_add(report->history, moment);
    if (moment->kind != MOMENT_OUTPUT)
        return;
    report->output_size += moment->output_size;
    g_byte_array_append(report->output, moment->output,
                        (guint)MIN(moment->output_size, KEPT_OUTPUT_BYTES - report->output->len));
}

static bool close_report(void *self, const json_t *stats, GError **error)
{
    g_autofree struct report *report = self;
    g_autoptr(json_t) data = stats ? report_json(report, stats) : NULL;
    g_autoptr(GString) page = stats ? page_create(data) : NULL;
    history_destroy(report->history);
    g_byte_array_unref(report->output);
    if (stats && output_write(report->file, page->str, page->len, error))
        return output_commit(report->file, error);
    output_abandon(report->file);
    return !stats;
}

const struct view_methods report_view = {open_report, NULL, show, close_report};
