#include "vm/speculate/words.h"

#include <string.h>

/* A word that is carried some other way may still turn out predictable within this many. */
enum { PATIENT_UNITS = 48 };

struct model *model_create(struct learner_set learners, enum effort effort)
{
    struct model *model = g_new0(struct model, 1);
    model->predictor = predictor_create(learners, effort);
    return model;
}

void model_destroy(struct model *model)
{
    predictor_destroy(model->predictor);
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
        predictor_add_word(model->predictor, word_index(model, word));
    }
    return word;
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
    return predictor_observe(model->predictor, unit, &row);
}

static bool moves_predictably(const struct model *model, unsigned index)
{
    const struct learner *champion = predictor_champion(model->predictor, index);
    return champion && champion != &last_learner && champion != &mean_learner;
}

bool model_observe(struct model *model, uint64_t unit, const struct snapshot *snapshot,
                   const struct state *state)
{
    if (model->first_count < FIRST_SNAPSHOTS && unit != model->latest_unit + 1)
        model->first_count = 0;
    model->latest = *snapshot;
    model->latest_unit = unit;
    model->units_seen++;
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

static bool can_be_carried(guest_addr address)
{
    const guest_addr vectors = REGISTER_ADDRESS(vector);
    return address < REGISTER_ADDRESS(rip) ||
           (address >= vectors && address < REGISTER_ADDRESS(x87) &&
            (address - vectors) % VECTOR_BYTES == 0);
}

void model_escalate(struct model *model, struct watched *word)
{
    word->treatment = MIN(word->treatment + 1, TREAT_NOTHING_LEFT);
    if (word->treatment == TREAT_FOLD)
        word->folded = BOTH_CELLS;
    if (word->treatment == TREAT_DEFER)
        word->troublesome = (uint8_t)model_untrusted_cells(model, word);
    if (word->treatment < TREAT_RUN_IN && !can_be_carried(word->address))
        word->treatment = TREAT_RUN_IN;
}

enum readiness model_readiness(struct model *model)
{
    bool learning = model->first_count < FIRST_SNAPSHOTS;
    bool stuck = false;
    bool moves = false;

    for (unsigned i = 0; i < ROW_WORDS; i++) {
        struct watched *word = &model->words[i];
        if (word->address == 0)
            continue;
        moves |= moves_predictably(model, i);
        if (!predictor_has_verdict(model->predictor, i)) {
            learning = true;
        } else if (model_untrusted_cells(model, word) != 0) {
            if (word->treatment == TREAT_PREDICT ? model->settled || can_be_carried(word->address)
                                                 : word->treatment == TREAT_PREDICT_AGAIN)
                model_escalate(model, word);
            stuck |= word->treatment == TREAT_NOTHING_LEFT;
        }
    }
    /* A first job is worth trying even if nothing here counts: its miss will show what does. */
    stuck |= model->settled && !moves;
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

bool model_needs_run_in(const struct model *model)
{
    for (size_t i = 0; i < ROW_WORDS; i++)
        if (is_treated(model, &model->words[i], TREAT_RUN_IN))
            return true;
    return false;
}

bool model_has_doubts(const struct model *model)
{
    for (size_t i = 0; i < ROW_WORDS; i++)
        if (model->words[i].treatment != TREAT_FOLD &&
            model_untrusted_cells(model, &model->words[i]) != 0)
            return model->settled && model->units_seen < PATIENT_UNITS;
    return false;
}

bool model_is_stepwise(const struct model *model)
{
    return predictor_is_stepwise(model->predictor);
}

static void carry(struct carry_plan *plan, guest_addr address, unsigned halves, bool deferred)
{
    if (plan->word_count == MAX_CARRIED_WORDS)
        return;
    struct carried_word *word = &plan->words[plan->word_count++];
    word->address = address;
    word->halves = (uint8_t)halves;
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

void model_fill_job(struct model *model, uint64_t unit, struct job *job)
{
    g_autoptr(GArray) guesses = sparse_create();
    struct row row;

    job->registers = model->latest.registers;
    g_array_append_vals(guesses, model->latest.lines, (guint)model->latest.line_count);
    predictor_predict(model->predictor, unit, &row);
    for (size_t i = 0; i < ROW_WORDS; i++) {
        guest_addr address = model->words[i].address;
        if (is_register_address(address))
            memcpy((uint8_t *)&job->registers + (address - REGISTER_PAGE), &row.words[i],
                   sizeof(uint64_t));
        else if (address != 0)
            sparse_set(guesses, address, sizeof(uint64_t), row.words[i]);
    }
    /* Whatever was predicted, these must be values that a processor can hold. */
    job->registers.rip = model->latest.registers.rip;
    job->registers.mxcsr &= UINT16_MAX;
    registers_set_rflags(&job->registers, registers_rflags(&job->registers));

    G_STATIC_ASSERT(SNAPSHOT_LINES + ROW_WORDS <= MAX_GUESS_LINES);
    job->guess_count = guesses->len;
    if (guesses->len > 0)
        memcpy(job->guesses, guesses->data, guesses->len * sizeof(struct line));
    fill_plan(model, &job->plan);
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
    struct model_summary summary = {0};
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
        summary.words_folded += folded;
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
