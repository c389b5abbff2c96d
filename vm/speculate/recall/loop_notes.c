#include "vm/speculate/recall/loop_notes.h"

#include "cache/store/store.h"
#include "vm/speculate/predict/model_internal.h"

/* A loop that skipped a smaller part of the run is found again as quickly as it is restored. */
enum { LEAST_SHARE = 16 };

struct word_note {
    guest_addr address;
    uint16_t treatment, folded, needed, troublesome;
};

/* The learners' coefficients are left out. They depend on the arguments, and are fitted again from
 * a few units. */
struct loop_note {
    guest_addr head;
    uint64_t gap, period;
    uint16_t settled, fold_counters, always_runs_in, unused;
    struct word_note words[ROW_WORDS];
};

static bool is_sound(const struct loop_note *note)
{
    for (const struct word_note *word = note->words; word < note->words + ROW_WORDS; word++)
        if (word->address % sizeof(uint64_t) != 0 ||
            word->address >= REGISTER_PAGE + sizeof(struct registers) ||
            word->treatment > TREAT_NOTHING_LEFT ||
            (word->folded | word->needed | word->troublesome) > BOTH_CELLS)
            return false;
    return note->head >= GUEST_FLOOR && note->head < GUEST_LIMIT && note->gap - 1 < BIT(40) &&
           note->period - 1 < UINT32_MAX;
}

static void restore_model(struct model *model, const struct loop_note *note)
{
    model->settled = true;
    model->first_count = FIRST_SNAPSHOTS;
    model->fold_counters = note->fold_counters;
    model->always_runs_in = note->always_runs_in;
    for (const struct word_note *known = note->words; known < note->words + ROW_WORDS; known++) {
        if (known->address == 0)
            continue;
        struct watched *word = model_add_word(model, known->address);
        word->treatment = known->treatment;
        word->folded = (uint8_t)known->folded;
        word->needed = (uint8_t)known->needed;
        word->troublesome = (uint8_t)known->troublesome;
        predictor_attend(model->predictor, word_index(model, word), ATTENTION_FULL);
    }
}

void loop_notes_restore(struct store *store,
                        struct loop *(*expect)(void *context, guest_addr head, uint64_t gap,
                                               uint64_t period),
                        void *context)
{
    const GPtrArray *notes = store_notes(store);
    for (guint i = 0; i < notes->len; i++) {
        struct loop_note note;
        if (!unpack_into(notes->pdata[i], NULL, &note, sizeof note) || !is_sound(&note))
            continue;
        struct loop *loop = expect(context, note.head, note.gap, note.period);
        if (loop && note.settled)
            restore_model(loop->model, &note);
    }
}

static struct loop_note note_of(const struct loop *loop)
{
    const struct model *model = loop->model;
    struct loop_note note = {.head = loop->head,
                             .gap = (uint64_t)record_gap(&loop->record),
                             .period = loop->record.period,
                             /* A slice is host code, which is never taken from a store. */
                             .settled = model->settled && !model_uses_slice(model),
                             .fold_counters = model->fold_counters,
                             .always_runs_in = model->always_runs_in};
    for (size_t i = 0; i < ROW_WORDS; i++) {
        const struct watched *word = &model->words[i];
        note.words[i] = (struct word_note){word->address, (uint16_t)word->treatment, word->folded,
                                           word->needed, word->troublesome};
    }
    return note;
}

void loop_notes_save(const struct main_run *run, const GPtrArray *loops)
{
    for (guint i = 0; i < loops->len; i++) {
        const struct loop *loop = loops->pdata[i];
        if (!loop->model || loop->record.recursive || run->options->period != 0 ||
            loop->instructions_skipped <= run->tally.main_instructions / LEAST_SHARE)
            continue;
        const struct loop_note note = note_of(loop);
        store_put_note(run->options->store, loop->head, &note, sizeof note);
    }
}
