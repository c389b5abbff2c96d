/* vm/speculate/predict/diagnosis.c - what a model learns from the entries made with it. */
#include "vm/speculate/predict/model_internal.h"

/* More wrong cells than this mean that iterations depend on each other through an array. */
enum { MAX_WRONG_CELLS = 48, MAX_FLOWS_EXAMINED = 64, MAX_GUARD_MISSES = 3 };

static guest_addr word_of(guest_addr address)
{
    return address - address % sizeof(uint64_t);
}

static uint8_t cells_of(guest_addr address, unsigned width)
{
    return width == 8 ? BOTH_CELLS : address == word_of(address) ? LOW_CELL : HIGH_CELL;
}

static void need(struct model *model, struct watched *word, unsigned cells)
{
    FOR_EACH_BIT(cell, cells)
        if (!model_slice_computes(model, word->address + cell * CELL_BYTES))
            word->needed |= (uint8_t)BIT(cell);
    if (word->needed)
        predictor_attend(model->predictor, word_index(model, word), ATTENTION_FULL);
}

static void note_needs(struct model *model, const struct entry *entry)
{
    struct entry_parts parts = entry_parts(entry);
    for (size_t i = 0; i < ROW_WORDS; i++) {
        uint64_t unused = 0;
        struct watched *word = &model->words[i];
        unsigned bytes =
            word->address == 0 ? 0 : sparse_get(parts.equal, word->address, 8, &unused);
        need(model, word, (bytes & 0x0f ? LOW_CELL : 0) | (bytes & 0xf0 ? HIGH_CELL : 0));
    }
    for (size_t i = 0; i < parts.guard_count; i++) {
        struct watched *word = model_find_word(model, word_of(parts.guards[i].address));
        if (!word)
            continue;
        need(model, word, cells_of(parts.guards[i].address, (unsigned)parts.guards[i].width));
        word->guarded = true;
    }
    for (size_t i = 0; i < MIN(parts.flow_count, MAX_FLOWS_EXAMINED); i++) {
        struct watched *word = model_find_word(model, word_of(parts.flows[i].source));
        if (word)
            need(model, word, cells_of(parts.flows[i].source, parts.flows[i].width));
    }
}

/* An entry that read few lines by value shows where the loop keeps its own books, as malloc does.
 */
static void note_restless(struct model *model, const struct entry *entry)
{
    struct sparse equal = entry_parts(entry).equal;
    GArray *restless = model->restless;
    for (size_t i = 0; i < equal.count && equal.count <= MAX_RESTLESS_LINES; i++) {
        guest_addr address = equal.lines[i].address;
        guint known = 0;
        while (known < restless->len && g_array_index(restless, guest_addr, known) != address)
            known++;
        if (is_register_address(address) || snapshot_word(&model->latest, address, &(uint64_t){0}))
            continue;
        if (known < restless->len || restless->len == MAX_RESTLESS_LINES)
            g_array_remove_index(restless, known < restless->len ? known : 0);
        g_array_append_val(restless, address);
    }
}

/* Most words that change are scratch, written before they are read. */
static void settle(struct model *model)
{
    model->settled = true;
    for (unsigned i = 0; i < ROW_WORDS; i++) {
        if (!model->words[i].needed)
            model_drop_word(model, &model->words[i]);
    }
}

/* A fold that escaped is an ordinary read. Its other cell may be another variable, and still fold.
 */
static bool learn_escape(struct model *model, const struct carried_word *carried, unsigned escaped)
{
    struct watched *word = model_find_word(model, word_of(carried->address));
    if (!word || escaped == 0)
        return false;
    if (carried->deferred &&
        (word->treatment == TREAT_DEFER || word->treatment == TREAT_DEFER_OTHER_WIDTH)) {
        model_escalate(model, word);
        return true;
    }
    if (carried->deferred || word->treatment != TREAT_FOLD)
        return false;
    need(model, word, escaped);
    word->folded &= (uint8_t)~escaped;
    bool other_cell_folds = word->folded != 0 && !(model_untrusted_cells(model, word) & escaped);
    if (!other_cell_folds)
        model_escalate(model, word);
    return true;
}

bool model_learn_from_result(struct model *model, const struct carry_plan *plan,
                             struct segment_result result, const struct entry *entry)
{
    bool changed = false;
    if (entry) {
        note_needs(model, entry);
        note_restless(model, entry);
    }
    for (unsigned i = 0; i < plan->word_count && (entry || result.outcome == SEGMENT_RUINED); i++)
        changed |= learn_escape(model, &plan->words[i], result.escaped >> 2 * i & BOTH_CELLS);
    if (entry && !model->settled &&
        (entry->header.arrivals > 1 || entry->header.end_rip == entry->header.start_rip)) {
        settle(model);
        changed = true;
    }
    return changed;
}

bool model_insist_on_run_in(struct model *model)
{
    bool is_news = !model->always_runs_in && !model_uses_slice(model);
    model->always_runs_in = true;
    return is_news;
}

static bool learn_wrong_word(struct model *model, guest_addr address, unsigned cells,
                             bool had_run_in)
{
    struct watched *word = model_find_word(model, address);
    bool is_new = !word;
    word = is_new ? model_add_word(model, address) : word;
    if (!word) {
        model->hopeless = true;
        return false;
    }
    need(model, word, cells);
    word->mispredicted = !is_new;
    if (word->treatment == TREAT_RUN_IN && !had_run_in)
        return model_insist_on_run_in(model);
    if (had_run_in && !is_new && word->treatment != TREAT_RUN_IN && !word->spoilt_by_run_in &&
        model_word_is_at_rest(model, word)) {
        word->spoilt_by_run_in = true;
        return true;
    }
    /* A word that only some iterations set may need more of them. */
    if (word->treatment == TREAT_RUN_IN && !model->runs_in_longer) {
        model->runs_in_longer = true;
        return true;
    }
    if (word->guarded && word->treatment == TREAT_FOLD) {
        word->guard_streak = (int8_t)(MIN(word->guard_streak, 0) - 1);
        if (word->guard_streak > -MAX_GUARD_MISSES)
            return false;
        model_escalate(model, word);
        return true;
    }
    /* A counter that seldom moves looks predictable, and still spoils every long segment. */
    bool escalates =
        !is_new && (word->treatment == TREAT_PREDICT ||
                    (word->treatment == TREAT_RUN_IN && model_untrusted_cells(model, word)));
    if (escalates)
        model_escalate(model, word);
    return is_new || escalates;
}

/* Wrong cells in ever new places may be an array of counters. */
static bool try_counters(struct model *model)
{
    if (model->fold_counters)
        return false;
    model->fold_counters = true;
    for (unsigned i = 0; i < ROW_WORDS; i++) {
        if (model->words[i].address != 0 && !is_register_address(model->words[i].address) &&
            !snapshot_word(&model->latest, model->words[i].address, &(uint64_t){0}))
            model_drop_word(model, &model->words[i]);
    }
    return true;
}

bool model_learn_from_miss(struct model *model, const struct entry *entry, bool had_run_in,
                           const struct state *state)
{
    guest_addr cells[MAX_WRONG_CELLS + 1];
    size_t count = entry_differing_cells(entry, state, cells, G_N_ELEMENTS(cells));
    size_t new_in_memory = 0;
    bool changed = false;

    /* A slice that went wrong spoils the rest, which then says nothing. */
    for (size_t i = 0; i < count; i++)
        if (model_slice_computes(model, cells[i]))
            return false;
    for (size_t i = 0; i < count; i++)
        new_in_memory +=
            !is_register_address(cells[i]) && !model_find_word(model, word_of(cells[i]));
    model->misses_on_new_memory += new_in_memory > 0;
    if ((new_in_memory > MAX_CARRIED_WORDS ||
         (new_in_memory > 0 && model->misses_on_new_memory > 2)) &&
        try_counters(model))
        return true;
    if (count > MAX_WRONG_CELLS) {
        model->stray_culprit = cells[MAX_WRONG_CELLS];
        model->strays_in_a_row++;
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        bool with_next = i + 1 < count && word_of(cells[i + 1]) == word_of(cells[i]);
        changed |= learn_wrong_word(model, word_of(cells[i]), cells_of(cells[i], with_next ? 8 : 4),
                                    had_run_in);
        i += with_next;
    }
    return changed;
}
