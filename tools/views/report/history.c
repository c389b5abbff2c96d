#include "tools/views/report/history.h"

static struct samples samples_create(guint item_bytes)
{
    return (struct samples){g_array_new(false, true, item_bytes), 0, 1};
}

static void *sample_at(const struct samples *samples, size_t index)
{
    return samples->kept->data + index * g_array_get_element_size(samples->kept);
}

/* Room for the next item, or NULL if it is not to be kept. `absorb` may be NULL. */
static void *samples_offer(struct samples *samples, void (*absorb)(void *kept, const void *lost))
{
    GArray *kept = samples->kept;
    if (samples->offered++ % samples->stride != 0)
        return NULL;
    if (kept->len == MAX_SAMPLES) {
        for (size_t i = 0; i < MAX_SAMPLES / 2; i++) {
            memmove(sample_at(samples, i), sample_at(samples, 2 * i),
                    g_array_get_element_size(kept));
            if (absorb)
                absorb(sample_at(samples, i), sample_at(samples, 2 * i + 1));
        }
        g_array_set_size(kept, MAX_SAMPLES / 2);
        samples->stride *= 2;
    }
    g_array_set_size(kept, kept->len + 1);
    return sample_at(samples, kept->len - 1);
}

static GArray *spans_create(void)
{
    return g_array_new(false, false, sizeof(struct span));
}

struct history *history_create(unsigned workers)
{
    struct history *history = g_new0(struct history, 1);
    history->workers_per_lane = MAX((workers + MAX_WORKER_LANES - 1) / MAX_WORKER_LANES, 1);

    for (unsigned lane = 0; lane < LANES; lane++)
        for (size_t fate = 0; fate < FATES; fate++)
            history->spans[lane][fate] = spans_create();
    history->stretches = spans_create();
    history->checkpoints = samples_create(sizeof(struct checkpoint));
    history->headlines = g_array_new(false, false, sizeof(struct moment));
    return history;
}

void history_destroy(struct history *history)
{
    for (unsigned lane = 0; lane < LANES; lane++)
        for (size_t fate = 0; fate < FATES; fate++)
            g_array_unref(history->spans[lane][fate]);
    for (size_t i = 0; i < MAX_SUBJECTS; i++)
        if (history->loops[i].subject)
            g_array_unref(history->loops[i].sightings.kept);
    g_array_unref(history->stretches);
    g_array_unref(history->checkpoints.kept);
    g_array_unref(history->headlines);
    g_free(history);
}

static bool merge(struct span *into, struct span next, uint64_t grain)
{
    if (next.start >= into->end + grain)
        return false;
    *into = (struct span){MIN(into->start, next.start), MAX(into->end, next.end)};
    return true;
}

/* Returns how many are left. */
static size_t coarsen(GArray *array, uint64_t grain)
{
    struct span *spans = (struct span *)(void *)array->data;
    guint count = 0;
    for (guint i = 0; i < array->len; i++)
        if (count == 0 || !merge(&spans[count - 1], spans[i], grain))
            spans[count++] = spans[i];
    g_array_set_size(array, count);
    return count;
}

static void add_span(struct history *history, GArray *spans, uint64_t start, uint64_t duration)
{
    const struct span span = {start, start + duration};
    if (spans->len > 0 &&
        merge(&g_array_index(spans, struct span, spans->len - 1), span, history->grain))
        return;
    g_array_append_val(spans, span);
    if (++history->span_count <= MAX_SPANS)
        return;
    while (history->span_count > MAX_SPANS * 3 / 4) {
        history->grain += history->grain / 2 + MICROSECONDS(1);
        history->span_count = coarsen(history->stretches, history->grain);
        for (unsigned lane = 0; lane < LANES; lane++)
            for (size_t fate = 0; fate < FATES; fate++)
                history->span_count += coarsen(history->spans[lane][fate], history->grain);
    }
}

static void absorb_errors(void *kept, const void *lost)
{
    for (size_t i = 0; i < SUBJECT_WORDS; i++)
        ((struct sighting *)kept)->wrong[i] |= ((const struct sighting *)lost)->wrong[i];
}

static void add_sighting(struct loop_history *loop, const struct moment *moment)
{
    struct sighting *sighting = samples_offer(&loop->sightings, absorb_errors);
    loop->observations++;
    if (!sighting)
        return;
    sighting->time = moment->totals.time;
    sighting->word_count = moment->word_count;
    for (unsigned i = 0; i < moment->word_count; i++)
        sighting->values[i] = moment->words[i].actual;
}

static void add_miss(struct loop_history *loop, const struct moment *moment)
{
    const guint count = loop->sightings.kept->len;
    loop->misses++;
    if (moment->culprit < SUBJECT_WORDS)
        loop->misses_by_word[moment->culprit]++;
    for (unsigned i = 0; i < moment->word_count && count > 0; i++)
        ((struct sighting *)sample_at(&loop->sightings, count - 1))->wrong[i] |=
            wrong_bits(&moment->words[i]);
}

static void add_to_loop(struct loop_history *loop, const struct moment *moment)
{
    if (!loop->subject)
        *loop = (struct loop_history){.subject = moment->subject,
                                      .sightings = samples_create(sizeof(struct sighting))};
    if (moment->kind == MOMENT_OBSERVED)
        add_sighting(loop, moment);
    if (moment->kind == MOMENT_MISS)
        add_miss(loop, moment);
    if (moment->kind == MOMENT_HIT) {
        loop->hits++;
        loop->instructions_skipped += moment->instructions;
    }
}

void history_add(struct history *history, const struct moment *moment)
{
    const bool is_outcome = moment->kind == MOMENT_HIT || moment->kind == MOMENT_MISS;
    if (news_takes(&history->news, moment))
        g_array_append_vals(history->headlines, moment, 1);
    if (moment->subject)
        add_to_loop(&history->loops[moment->subject->index], moment);
    if (moment->kind == MOMENT_RAN)
        add_span(history, history->stretches, moment->start, moment->duration);
    if (moment->kind == MOMENT_JOB_ENDS && moment->duration > 0)
        add_span(history,
                 history->spans[MIN(1 + moment->worker / history->workers_per_lane, LANES - 1)]
                               [moment->fate],
                 moment->start, moment->duration);
    if (is_outcome)
        add_span(history, history->spans[0][moment->kind == MOMENT_HIT ? FATE_HIT : FATE_MISS],
                 moment->totals.time, 0);

    struct checkpoint *checkpoint =
        is_outcome || moment->kind == MOMENT_OBSERVED || moment->kind == MOMENT_RAN
            ? samples_offer(&history->checkpoints, NULL)
            : NULL;
    if (moment->kind == MOMENT_END) {
        GArray *kept =
            g_array_set_size(history->checkpoints.kept, history->checkpoints.kept->len + 1);
        checkpoint = sample_at(&history->checkpoints, kept->len - 1);
    }
    if (checkpoint)
        *checkpoint = (struct checkpoint){moment->totals, *moment->scores};
}
