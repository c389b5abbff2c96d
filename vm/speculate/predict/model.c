#include "vm/speculate/predict/model_internal.h"

#include <string.h>

/* How many units in a row the learners get: enough for an affine recurrence, or for xorshift. */
enum { BRIEF_UNITS = 16, PATIENT_UNITS = 200, MAX_DEFIANT_WORDS = 6, MAX_STUCK_WORDS = 2 };
enum { CALM_HITS = 16, LONG_RUN_IN_UNITS = 4 };

struct model *model_create(struct learner_set learners, enum effort effort,
                           struct learner_scores *scores)
{
    struct model *model = g_new0(struct model, 1);
    model->predictor = predictor_create(learners, effort, scores);
    model->kept_lines = sparse_create();
    model->restless = g_array_new(false, false, sizeof(guest_addr));
    return model;
}

void model_destroy(struct model *model)
{
    predictor_destroy(model->predictor);
    g_array_unref(model->kept_lines);
    g_array_unref(model->restless);
    g_free(model->slice);
    g_free(model);
}

struct watched *model_find_word(struct model *model, guest_addr address)
{
    for (size_t i = 0; i < ROW_WORDS; i++)
        if (model->words[i].address == address)
            return &model->words[i];
    return NULL;
}

struct watched *model_add_word(struct model *model, guest_addr address)
{
    struct watched *word = model_find_word(model, 0);
    if (word) {
        *word = (struct watched){.address = address};
        model->units_since_news = 0;
        predictor_add_word(model->predictor, word_index(model, word));
    }
    return word;
}

void model_use_trained(struct model *model, const struct trained_model *trained)
{
    model->trained = model->settled = true;
    model->first_count = FIRST_SNAPSHOTS;
    for (unsigned i = 0; i < trained->word_count; i++) {
        model_add_word(model, trained->words[i].address)->needed = BOTH_CELLS;
        predictor_attend(model->predictor, i, ATTENTION_FULL);
        if (trained->words[i].kind != TRAINED_ONLINE)
            predictor_use_trained(model->predictor, i, trained->words[i].fields);
    }
}

bool model_is_trained(const struct model *model)
{
    return model->trained;
}

void model_drop_word(struct model *model, struct watched *word)
{
    *word = (struct watched){0};
    predictor_attend(model->predictor, word_index(model, word), ATTENTION_NONE);
}

static void add_if_changed(struct model *model, guest_addr address)
{
    uint64_t now = 0;
    uint64_t before = 0;
    snapshot_word(&model->latest, address, &now);
    for (size_t i = 0; i < G_N_ELEMENTS(model->first); i++) {
        if (snapshot_word(&model->first[i], address, &before) && before != now) {
            model_add_word(model, address);
            return;
        }
    }
}

/* Likeliest first, since both the words and the plan have limited room. */
static void choose_words(struct model *model)
{
    static const uint8_t gprs[] = {RBX, RBP, R12, R13, R14, R15, R8,  R9,
                                   R10, R11, RSI, RDI, RCX, RDX, RAX, RSP};
    const struct snapshot *latest = &model->latest;
    for (size_t i = 0; i < GPR_COUNT; i++)
        add_if_changed(model, REGISTER_PAGE + gprs[i] * sizeof(uint64_t));
    for (size_t i = 0; i < VECTOR_COUNT; i++)
        add_if_changed(model, REGISTER_ADDRESS(vector) + i * VECTOR_BYTES);
    for (size_t i = 0; i < VECTOR_COUNT; i++)
        add_if_changed(model, REGISTER_ADDRESS(vector) + i * VECTOR_BYTES + sizeof(uint64_t));
    for (int above_rsp = 1; above_rsp >= 0; above_rsp--)
        for (size_t i = 0; i < latest->line_count; i++)
            for (guest_addr at = latest->lines[i].address;
                 at < latest->lines[i].address + LINE_BYTES; at += 8)
                if ((at >= latest->registers.gpr[RSP]) == above_rsp)
                    add_if_changed(model, at);
}

static uint64_t feed(struct model *model, uint64_t unit, const struct snapshot *snapshot,
                     const struct state *state)
{
    struct row row = {{0}};
    for (size_t i = 0; i < ROW_WORDS; i++) {
        guest_addr address = model->words[i].address;
        if (address != 0 && !snapshot_word(snapshot, address, &row.words[i]))
            row.words[i] = state_value(state, address, sizeof(uint64_t));
    }
    model->latest_row = row;
    if (!model->restarting)
        return predictor_observe(model->predictor, unit, &row);
    predictor_restart(model->predictor, unit, &row);
    model->restarting = false;
    return 0;
}

static bool moves_predictably(const struct model *model, unsigned index)
{
    const struct learner *champion = predictor_champion(model->predictor, index);
    return champion && champion->kind != LEARNER_CONSTANT;
}

bool model_uses_slice(const struct model *model)
{
    return model->slice && model->slice->code_size > 0;
}

bool model_slice_computes(const struct model *model, guest_addr cell)
{
    return model->slice && (slice_mask(model->slice, cell) >> cell % LINE_BYTES & 0xf);
}

static void keep_line(struct model *model, const struct state *state, guest_addr address)
{
    if (!page_is_private_data(memory_page_flags(state->memory, address)))
        return;
    sparse_set(model->kept_lines, address, 1, 0);
    struct line *line = (struct line *)sparse_find(sparse_of(model->kept_lines), address);
    line->mask = UINT64_MAX;
    memcpy(line->bytes, memory_host(state->memory, address), LINE_BYTES);
}

static void keep_lines(struct model *model, const struct state *state)
{
    g_array_set_size(model->kept_lines, 0);
    for (size_t i = 0; model->slice && i < model->slice->line_count; i++)
        keep_line(model, state, model->slice->lines[i].address);
    for (guint i = 0; i < model->restless->len; i++)
        if (!(memory_page_flags(state->memory, g_array_index(model->restless, guest_addr, i)) &
              PAGE_FROZEN))
            keep_line(model, state, g_array_index(model->restless, guest_addr, i));
}

void model_restart(struct model *model)
{
    model->restarting = true;
}

void model_move_frame(struct model *model, uint64_t distance)
{
    for (struct watched *word = model->words; word < model->words + ROW_WORDS; word++)
        if (!is_register_address(word->address) &&
            snapshot_word(&model->latest, word->address, &(uint64_t){0}))
            word->address += distance;
}

void model_note_hit(struct model *model)
{
    model->strays_in_a_row = 0;
    model->misses_on_new_memory = 0;
    /* A guard slows the worker, so a word that has come to rest is predicted again. */
    for (struct watched *word = model->words; word < model->words + ROW_WORDS; word++) {
        if (!word->guarded || word->treatment != TREAT_FOLD)
            continue;
        word->guard_streak = (int8_t)CLAMP(word->guard_streak + 1, 1, CALM_HITS);
        if (word->guard_streak == CALM_HITS && model_untrusted_cells(model, word) == 0)
            *word = (struct watched){.address = word->address, .needed = word->needed};
    }
}

bool model_observe(struct model *model, uint64_t unit, const struct snapshot *snapshot,
                   const struct state *state)
{
    if (model->first_count < FIRST_SNAPSHOTS &&
        (unit != model->latest_unit + 1 || model->restarting)) {
        model->first_count = 0;
        model->restarting = false;
    }
    model->latest = *snapshot;
    model->latest_unit = unit;
    model->units_since_news++;
    keep_lines(model, state);
    if (model->first_count < G_N_ELEMENTS(model->first)) {
        model->first[model->first_count++] = *snapshot;
        return false;
    }
    if (model->first_count < FIRST_SNAPSHOTS) {
        choose_words(model);
        for (unsigned i = 0; i < model->first_count; i++)
            feed(model, unit - model->first_count + i, &model->first[i], state);
        model->first_count = FIRST_SNAPSHOTS;
    }

    uint64_t counters = 0;
    for (unsigned i = 0; i < ROW_WORDS; i++)
        if (model->words[i].needed && model->words[i].treatment != TREAT_FOLD &&
            predictor_champion(model->predictor, i) == &stride_learner)
            counters |= BIT(i);
    return (feed(model, unit, snapshot, state) & counters) != 0;
}

unsigned model_untrusted_cells(const struct model *model, const struct watched *word)
{
    unsigned mattering = word->address == 0 ? 0 : model->settled ? word->needed : BOTH_CELLS;
    return mattering & ~predictor_trusted_halves(model->predictor, word_index(model, word));
}

bool model_word_is_at_rest(const struct model *model, const struct watched *word)
{
    return predictor_champion(model->predictor, word_index(model, word)) == &last_learner &&
           model_untrusted_cells(model, word) == 0;
}

static bool can_be_carried(guest_addr address)
{
    const guest_addr vectors = REGISTER_ADDRESS(vector);
    return address < REGISTER_ADDRESS(rip) ||
           (address >= vectors && address < REGISTER_ADDRESS(x87) &&
            (address - vectors) % VECTOR_BYTES < TAGGED_WORDS * sizeof(uint64_t));
}

void model_escalate(struct model *model, struct watched *word)
{
    word->treatment += word->treatment < TREAT_NOTHING_LEFT;
    if (word->treatment <= TREAT_RUN_IN)
        model->units_since_news = 0;
    if (word->treatment == TREAT_FOLD)
        word->folded = BOTH_CELLS;
    if (word->treatment == TREAT_DEFER)
        word->troublesome = (uint8_t)model_untrusted_cells(model, word);
    if (word->treatment < TREAT_RUN_IN && !can_be_carried(word->address))
        word->treatment = TREAT_RUN_IN;
}

void model_be_patient(struct model *model)
{
    model->patient = true;
}

static bool deserves_patience(const struct model *model, const struct watched *word)
{
    return model->patient && word->treatment == TREAT_PREDICT_AGAIN &&
           model->units_since_news < PATIENT_UNITS && model_untrusted_cells(model, word) != 0;
}

static bool may_escalate(const struct model *model, const struct watched *word)
{
    return word->treatment == TREAT_PREDICT ? model->settled || can_be_carried(word->address)
                                            : word->treatment == TREAT_PREDICT_AGAIN;
}

static enum readiness readiness_of(struct model *model, bool units_are_short)
{
    bool learning = model->first_count < FIRST_SNAPSHOTS;
    unsigned stuck = 0;
    bool moves = model_uses_slice(model);
    unsigned defiant = 0; /* words that would not fold */

    for (unsigned i = 0; i < ROW_WORDS; i++) {
        struct watched *word = &model->words[i];
        if (word->address == 0)
            continue;
        moves |= moves_predictably(model, i);
        if (!predictor_has_verdict(model->predictor, i) ||
            (units_are_short && deserves_patience(model, word))) {
            learning = true;
        } else if (model_untrusted_cells(model, word) != 0) {
            if (may_escalate(model, word))
                model_escalate(model, word);
            stuck += word->treatment == TREAT_NOTHING_LEFT;
            defiant += word->treatment > TREAT_FOLD;
        }
    }
    /* A first job is worth trying even if nothing here counts: its miss will show what does. */
    stuck = MAX(stuck, model->settled && !moves);
    /* The algebraic learners get their chance first, since they cost a worker nothing. */
    model->hopeless |= model->strays_in_a_row >= 2;
    if (!model->slice &&
        (model->hopeless || defiant > MAX_DEFIANT_WORDS || stuck > MAX_STUCK_WORDS ||
         (stuck && model->units_since_news > (units_are_short ? PATIENT_UNITS : FIRST_SNAPSHOTS))))
        return MODEL_NEEDS_STUDY;
    return model->hopeless ? MODEL_HOPELESS
           : learning      ? MODEL_LEARNING
           : stuck         ? MODEL_STUCK
                           : MODEL_READY;
}

static bool is_treated(const struct model *model, const struct watched *word,
                       enum treatment treatment)
{
    return word->treatment == treatment && model_untrusted_cells(model, word) != 0;
}

static unsigned run_in_units(const struct model *model)
{
    for (size_t i = 0; i < ROW_WORDS && !model_uses_slice(model); i++)
        if (model->always_runs_in || is_treated(model, &model->words[i], TREAT_RUN_IN))
            return model->runs_in_longer ? LONG_RUN_IN_UNITS : 1;
    return 0;
}

bool model_has_doubts(const struct model *model)
{
    for (size_t i = 0; i < ROW_WORDS && model->settled; i++) {
        const struct watched *word = &model->words[i];
        uint64_t patience = word->treatment >= TREAT_RUN_IN ? PATIENT_UNITS : BRIEF_UNITS;
        if (word->treatment != TREAT_FOLD && model_untrusted_cells(model, word) != 0 &&
            model->units_since_news < patience)
            return true;
    }
    return false;
}

struct demands model_demands(struct model *model, bool units_are_short)
{
    const enum readiness readiness = readiness_of(model, units_are_short);
    return (struct demands){readiness, run_in_units(model), predictor_is_stepwise(model->predictor),
                            model_uses_slice(model), model->trained};
}

static void carry(struct carry_plan *plan, guest_addr address, unsigned halves, bool deferred)
{
    if (plan->word_count == MAX_CARRIED_WORDS)
        return;
    struct carried_word *word = &plan->words[plan->word_count++];
    word->address = address;
    word->halves = halves;
    word->deferred = deferred;
}

/* A word may be one 8-byte value or two 4-byte ones, and only trying tells which. */
static void carry_deferred(struct carry_plan *plan, const struct watched *word)
{
    bool in_register = is_register_address(word->address);
    bool looks_wide =
        word->troublesome == BOTH_CELLS || (in_register && word->troublesome == HIGH_CELL);
    if (looks_wide == (word->treatment == TREAT_DEFER)) {
        carry(plan, word->address, BOTH_CELLS, true);
        return;
    }
    FOR_EACH_BIT(cell, in_register ? LOW_CELL : word->troublesome)
        carry(plan, word->address + cell * CELL_BYTES, LOW_CELL, true);
}

static void fill_plan(const struct model *model, struct carry_plan *plan)
{
    memset(plan, 0, sizeof *plan);
    plan->fold_counters = model->fold_counters;
    for (size_t i = 0; i < ROW_WORDS; i++) {
        const struct watched *word = &model->words[i];
        if (word->address != 0 && word->treatment == TREAT_FOLD)
            carry(plan, word->address, word->folded, false);
        else if (is_treated(model, word, TREAT_DEFER) ||
                 is_treated(model, word, TREAT_DEFER_OTHER_WIDTH))
            carry_deferred(plan, word);
    }
}

/* The latest state, from which a worker predicts the one at `unit`. */
static void fill_origin(const struct model *model, uint64_t unit, struct origin *origin)
{
    G_STATIC_ASSERT(SNAPSHOT_LINES + MAX_RESTLESS_LINES + MAX_SLICE_LINES + 2 * ROW_WORDS <=
                    MAX_GUESS_LINES);
    const struct snapshot *latest = &model->latest;
    g_autoptr(GArray) lines = sparse_overlay((struct sparse){latest->lines, latest->line_count},
                                             sparse_of(model->kept_lines));
    for (size_t i = 0; i < ROW_WORDS; i++) {
        const guest_addr address = origin->words[i] = model->words[i].address;
        if (address != 0 && !is_register_address(address) && model_uses_slice(model))
            sparse_set(lines, address, sizeof(uint64_t), model->latest_row.words[i]);
    }
    origin->known.line_count = lines->len;
    if (lines->len > 0)
        memcpy(origin->known.lines, lines->data, lines->len * sizeof(struct line));
    origin->unit = unit;
    origin->is_predicted = true;
    predictor_forecast(model->predictor, unit, &origin->forecast);
}

/* A record, say, which a run-in would break with the stale values that it starts from. */
static void list_resting(const struct model *model, struct lead_up *lead_up)
{
    size_t count = 0;
    for (unsigned i = 0; i < ROW_WORDS && count < G_N_ELEMENTS(lead_up->resting); i++)
        if (model->words[i].spoilt_by_run_in && model_word_is_at_rest(model, &model->words[i]))
            lead_up->resting[count++] = model->words[i].address;
}

void model_fill_job(const struct model *model, uint64_t unit, uint64_t period, struct job *job)
{
    struct segment_job *segment = job_begin(job, &model->latest.registers);
    const uint64_t run_in = run_in_units(model);
    segment->lead_up.run_in = run_in * period;
    list_resting(model, &segment->lead_up);
    fill_origin(model, unit - run_in, &segment->origin);
    fill_plan(model, &segment->plan);
    if (model_uses_slice(model)) {
        segment->lead_up.slice_arrivals = (unit - model->latest_unit) * period;
        memcpy(&segment->slice, model->slice,
               offsetof(struct slice, code) + model->slice->code_size);
    }
}

void model_fill_study(const struct model *model, struct job *job)
{
    fill_origin(model, model->latest_unit, &job_begin(job, &model->latest.registers)->origin);
    job->kind = JOB_STUDY;
}

/* Words that it computes are settled. The others start over, now that the plan has room. */
void model_adopt_slice(struct model *model, const struct slice *slice)
{
    model->slice = slice ? g_memdup2(slice, sizeof *slice) : g_new0(struct slice, 1);
    if (!model_uses_slice(model)) {
        model->slice->line_count = 0;
        return;
    }
    model->hopeless = model->fold_counters = model->trained = false;
    model->stray_culprit = 0;
    model_note_hit(model);
    for (unsigned i = 0; i < ROW_WORDS; i++) {
        struct watched *word = &model->words[i];
        bool low = word->address != 0 && model_slice_computes(model, word->address);
        bool high = word->address != 0 && model_slice_computes(model, word->address + CELL_BYTES);
        word->mispredicted = false;
        word->needed &= (uint8_t) ~((low ? LOW_CELL : 0) | (high ? HIGH_CELL : 0));
        if ((low || high) && !word->needed)
            model_drop_word(model, word);
        else if (word->treatment > TREAT_DEFER_OTHER_WIDTH)
            word->treatment = TREAT_PREDICT;
    }
}

size_t model_key_cells(const struct model *model, guest_addr *cells)
{
    size_t count = 0;
    for (size_t i = 0; i < ROW_WORDS; i++)
        if (!is_register_address(model->words[i].address))
            FOR_EACH_BIT(cell, model->words[i].needed)
                cells[count++] = model->words[i].address + cell * CELL_BYTES;
    return count;
}

static void list_learner(struct model_summary *summary, const char *name)
{
    size_t i = 0;
    while (summary->learners[i] && summary->learners[i] != name)
        i++;
    summary->learners[i] = name;
}

struct model_summary model_summarize(const struct model *model)
{
    struct model_summary summary = {.sliced = model_uses_slice(model)};
    if (model->stray_culprit != 0)
        summary.culprits[summary.culprit_count++] = model->stray_culprit;
    for (unsigned i = 0; i < ROW_WORDS; i++) {
        const struct watched *word = &model->words[i];
        uint64_t changed = word->address == 0 ? 0 : predictor_changed_bits(model->predictor, i);
        bool folded = word->needed && word->treatment == TREAT_FOLD;
        bool replayed = is_treated(model, word, TREAT_DEFER) ||
                        is_treated(model, word, TREAT_DEFER_OTHER_WIDTH);
        const struct learner *champion = predictor_champion(model->predictor, i);

        summary.bits_changed += (uint64_t)__builtin_popcountll(changed);
        summary.words_guarded += folded && word->guarded;
        summary.words_folded += folded && !word->guarded;
        summary.words_replayed += replayed;
        if (!word->needed || folded || replayed)
            continue;
        if (champion && changed != 0) {
            summary.bits_predicted += (uint64_t)__builtin_popcountll(changed);
            list_learner(&summary, champion->name);
        }
        if (word->mispredicted && summary.culprit_count < MAX_CULPRITS)
            summary.culprits[summary.culprit_count++] = word->address;
    }
    return summary;
}
