#include "learners/forecast.h"

#include "learners/registry.h"

#include <string.h>

/* Its model follows, padded to whole words. */
struct stored_term {
    uint32_t learner;
    uint16_t word;
    uint16_t field;
};

bool terms_are_stepwise(const struct terms *terms)
{
    for (size_t i = 0; i < terms->count; i++)
        if (learner_is_stepwise(terms->of[i].learner))
            return true;
    return false;
}

void terms_advance(const struct terms *terms, uint64_t from, uint64_t to, struct row *row)
{
    const uint64_t step = terms_are_stepwise(terms) ? 1 : to - from;
    for (uint64_t at = from; at < to; at += step) {
        const struct row before = *row;
        for (const struct term *term = terms->of; term < terms->of + terms->count; term++) {
            const struct question question = {&before, at, step, term->field};
            uint64_t *word = &row->words[term->field.word];
            *word = with_field(*word, term->field, term->learner->predict(term->model, &question));
        }
    }
}

static bool can_travel(const struct learner *learner)
{
    return !learner_is_stepwise(learner) && !learner->is_added;
}

static size_t stored_bytes(const struct learner *learner)
{
    return sizeof(struct stored_term) + (learner->model_bytes + 7) / 8 * 8;
}

bool forecast_store_terms(struct forecast *forecast, const struct terms *terms)
{
    size_t size = 0;
    forecast->size = 0;
    for (const struct term *term = terms->of; term < terms->of + terms->count; term++) {
        const size_t bytes = stored_bytes(term->learner);
        if (!can_travel(term->learner) || size + bytes > sizeof forecast->terms)
            return false;
        const struct stored_term head = {
            (uint32_t)learner_index(term->learner), (uint16_t)term->field.word,
            term->field.bits == 64 ? WHOLE : (term->field.shift == 0 ? LOW_HALF : HIGH_HALF)};
        uint8_t *model =
            mempcpy(memset((uint8_t *)forecast->terms + size, 0, bytes), &head, sizeof head);
        if (term->model)
            memcpy(model, term->model, term->learner->model_bytes);
        size += bytes;
    }
    forecast->size = (uint32_t)size;
    return true;
}

/* The models stay in the forecast. False if it is malformed. */
static bool load_terms(const struct forecast *forecast, struct terms *terms)
{
    const uint8_t *bytes = (const uint8_t *)forecast->terms;
    size_t at = 0;
    terms->count = 0;
    while (forecast->size <= sizeof forecast->terms &&
           at + sizeof(struct stored_term) <= forecast->size) {
        struct stored_term head;
        memcpy(&head, bytes + at, sizeof head);
        const struct learner *learner = learner_at(head.learner);
        if (!learner || !can_travel(learner) || head.word >= ROW_WORDS || head.field >= FIELDS ||
            terms->count == G_N_ELEMENTS(terms->of))
            return false;
        terms->of[terms->count++] =
            (struct term){learner, bytes + at + sizeof head, field_for(head.word, head.field)};
        at += stored_bytes(learner);
    }
    return at == forecast->size;
}

void forecast_row(const struct forecast *forecast, uint64_t position, struct row *row)
{
    struct terms terms;
    load_terms(forecast, &terms);
    *row = forecast->row;
    terms_advance(&terms, forecast->position, position, row);
}

bool forecast_is_sound(const struct forecast *forecast)
{
    struct terms terms;
    if (!load_terms(forecast, &terms))
        return false;
    for (const struct term *term = terms.of; term < terms.of + terms.count; term++)
        if (term->learner->flaw && term->learner->flaw(term->model))
            return false;
    return true;
}
