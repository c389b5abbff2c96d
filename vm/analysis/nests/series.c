#include "vm/analysis/nests/series.h"

#include "learners/registry.h"

enum { LEAST_HELD_OUT = 2 };

/* Keys are ordered as unsigned numbers. */
static uint64_t key_of(uint64_t value, unsigned bytes, enum ordering ordering)
{
    const uint64_t mask = low_bits(UINT64_C(8) * bytes);
    const uint64_t sign = BIT(8 * bytes - 1);
    if (ordering == AS_FLOAT && (value & sign))
        return ~value & mask;
    return (ordering == AS_UNSIGNED ? value : value ^ sign) & mask;
}

static enum course course_of(const struct sample *samples, size_t count, unsigned bytes,
                             enum ordering ordering)
{
    enum course course = COURSE_STILL;
    for (size_t i = 1; i < count; i++) {
        const uint64_t before = key_of(samples[i - 1].value, bytes, ordering);
        const uint64_t after = key_of(samples[i].value, bytes, ordering);
        if (samples[i - 1].visit == samples[i].visit && before != after)
            course |= after > before ? COURSE_RISES : COURSE_FALLS;
    }
    return course;
}

enum course series_course(const GArray *series, unsigned bytes, enum ordering ordering)
{
    return series ? course_of((const struct sample *)(void *)series->data, series->len, bytes,
                              ordering)
                  : COURSE_STILL;
}

unsigned series_even_steps(const GArray *series, unsigned bytes, int64_t *stride)
{
    unsigned steps = 0;
    const struct visit *visit = NULL;
    int64_t step = 0;
    for (guint i = 1; series && i < series->len; i++) {
        const struct sample *pair = &g_array_index(series, struct sample, i - 1);
        const int64_t distance = pair[1].iteration - pair[0].iteration;
        const uint64_t change = pair[1].value - pair[0].value;
        if (pair[0].visit != pair[1].visit)
            continue;
        if (visit != pair[0].visit)
            step = sign_extend(change, 8 * bytes) / distance;
        else
            steps++;
        if (((uint64_t)step * (uint64_t)distance - change) & low_bits(UINT64_C(8) * bytes))
            return 0;
        steps += !visit;
        visit = pair[0].visit;
        *stride = step;
    }
    return steps;
}

static bool predicts_field(const struct learner *learner, const struct row *rows, size_t count,
                           unsigned field)
{
    const size_t taught = count - MAX(count / 4, LEAST_HELD_OUT);
    const struct examples examples = {rows, taught, taught - 1, field_for(0, field), 1, NULL, 0};
    g_autofree void *model = g_malloc0(learner->model_bytes);
    bool right = taught >= learner->least_examples && learner->fit(model, &examples);
    for (size_t i = taught; right && i < count; i++) {
        const struct question question = {&rows[i - 1], i - 1, 1, examples.field};
        right = (learner->predict(model, &question) & low_bits(examples.field.bits)) ==
                field_of(&rows[i], examples.field);
    }
    return right;
}

const char *series_learner(const GArray *series, unsigned bytes)
{
    static const struct learner *const learners[] = {
        &stride_learner, &float_learner,   &polynomial_learner, &wrapping_learner,
        &affine_learner, &modular_learner, &binary_learner};
    const struct sample *best = NULL;
    size_t count = 0;
    for (guint i = 0, start = 0; series && i < series->len; i++) {
        const struct sample *sample = &g_array_index(series, struct sample, i);
        if (i > 0 &&
            (sample->visit != sample[-1].visit || sample->iteration != sample[-1].iteration + 1))
            start = i;
        if (i + 1 - start > count) {
            count = i + 1 - start;
            best = sample + 1 - count;
        }
    }
    if (count <= LEAST_HELD_OUT)
        return NULL;
    /* A slice in which it happened to rest says nothing of how it moves. */
    const struct sample *all = (const struct sample *)(void *)series->data;
    if (course_of(best, count, bytes, AS_UNSIGNED) == COURSE_STILL &&
        course_of(all, series->len, bytes, AS_UNSIGNED) != COURSE_STILL)
        return NULL;
    g_autofree struct row *rows = g_new0(struct row, count);
    for (size_t i = 0; i < count; i++)
        rows[i].words[0] = best[i].value & low_bits(UINT64_C(8) * bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(learners); i++)
        if (predicts_field(learners[i], rows, count, WHOLE) ||
            (predicts_field(learners[i], rows, count, LOW_HALF) &&
             predicts_field(&stride_learner, rows, count, HIGH_HALF)))
            return learners[i]->name;
    return NULL;
}
